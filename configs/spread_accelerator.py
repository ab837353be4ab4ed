"""Spread in steps large enough for a GPU or TPU: 1,024 environments and batches of 4,096."""

from ml_collections import ConfigDict

from jaxmarl.configs._particles import tuned


def get_config() -> ConfigDict:
    sizes = {"batch_size": 4096, "update_every": 1024, "warmup_steps": 51_200}
    config = tuned("simple_spread", 10_000_000, **sizes)
    config.num_envs, config.replay.capacity = 1024, 1_000_000
    config.log_every, config.eval_every, config.checkpoint_every = 500_000, 1_000_000, 5_000_000
    return config
