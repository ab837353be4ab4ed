"""The dispatcher in steps large enough for a GPU or TPU: 1,024 environments, batches of 2,048."""

from ml_collections import ConfigDict

from jaxmarl.configs import rail


def get_config() -> ConfigDict:
    config = rail.get_config()
    config.num_envs, config.replay.capacity = 1024, 2_000_000
    config.total_steps = config.algo.lr_decay_steps = 16_000_000
    config.algo.batch_size, config.algo.update_every = 2048, 1024
    config.algo.warmup_steps, config.algo.epsilon_steps = 200_000, 5_000_000
    config.algo.lr, config.algo.tau = 2e-3, 0.03
    config.log_every, config.eval_every, config.checkpoint_every = 1_000_000, 2_000_000, 4_000_000
    return config
