"""Five trains on the small start-goal networks of 2019, from the normalised tree observation."""

from ml_collections import ConfigDict

from jaxmarl.configs import rail


def get_config() -> ConfigDict:
    config = rail.get_config()
    config.env = ConfigDict(
        {"name": "rail", "preset": "start_goal", "num_maps": 500}, type_safe=False
    )
    config.total_steps = config.algo.lr_decay_steps = 800_000
    config.algo.epsilon_steps = 300_000
    config.algo.hidden, config.algo.gamma = (64, 64), 0.99
    config.log_every, config.eval_every, config.eval_episodes = 100_000, 200_000, 256
    config.replay.capacity = 100_000
    return config
