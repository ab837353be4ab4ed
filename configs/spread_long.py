"""Spread with wider networks and more steps, to beat the scripted controller."""

from ml_collections import ConfigDict

from jaxmarl.configs._particles import tuned


def get_config() -> ConfigDict:
    config = tuned("simple_spread", 3_000_000, hidden=(128, 128), lr=3e-3)
    config.eval_every = 250_000
    config.eval_episodes = 1024
    return config
