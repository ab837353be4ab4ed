"""The `spread` recipe on the real mpe2, as an example of a PettingZoo parallel environment."""

from ml_collections import ConfigDict

from jaxmarl.configs._particles import tuned


def get_config() -> ConfigDict:
    config = tuned("pettingzoo", 400_000)
    config.env.id = "mpe2.simple_spread_v4"
    config.env.kwargs = {"N": 3, "max_cycles": 25}
    config.eval_episodes = 64
    return config
