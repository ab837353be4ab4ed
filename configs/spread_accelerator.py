"""Spread in steps large enough for a GPU or TPU: 1,024 environments and batches of 4,096."""

from ml_collections import ConfigDict

from jaxmarl.configs import spread


def get_config() -> ConfigDict:
    config = spread.get_config()
    config.total_steps = config.algo.lr_decay_steps = 10_000_000
    config.algo.batch_size, config.algo.update_every, config.algo.warmup_steps = 4096, 1024, 51_200
    config.num_envs, config.replay.capacity = 1024, 1_000_000
    config.log_every, config.eval_every, config.checkpoint_every = 500_000, 1_000_000, 5_000_000
    return config
