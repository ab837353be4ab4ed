"""A dispatcher for crowded maps: up to 32 trains, a wider network and more steps."""

from ml_collections import ConfigDict

from jaxmarl.configs import rail


def get_config() -> ConfigDict:
    config = rail.get_config()
    config.env.preset = ("Test_0", "Test_1", "Test_2", "Test_2", "Test_3")
    config.env.num_trains = (7, 10, 20, 20, 32)
    config.env.num_maps = 2500
    config.total_steps = config.algo.lr_decay_steps = 12_000_000
    config.algo.epsilon_steps = 3_000_000
    config.algo.hidden, config.algo.lr = (192, 128), 7e-4
    config.eval_every = config.checkpoint_every = 2_000_000
    config.eval_episodes = 1024
    config.replay.capacity = 500_000
    return config
