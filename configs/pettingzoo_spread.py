"""The `spread` recipe on the real mpe2, as an example of a PettingZoo parallel environment."""

from ml_collections import ConfigDict

from jaxmarl.configs import spread


def get_config() -> ConfigDict:
    config = spread.get_config()
    config.env.name, config.env.id = "pettingzoo", "mpe2.simple_spread_v4"
    config.env.kwargs = {"N": 3, "max_cycles": 25}
    config.total_steps = config.algo.lr_decay_steps = 400_000
    config.algo.warmup_steps = 5_000
    config.log_every, config.eval_every, config.eval_episodes = 50_000, 100_000, 64
    return config
