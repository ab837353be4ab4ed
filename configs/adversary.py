"""Two agents reach a goal without showing an adversary which it is."""

from ml_collections import ConfigDict

from jaxmarl.configs._particles import tuned


def get_config() -> ConfigDict:
    return tuned("simple_adversary", 600_000, n_step=3, gamma=0.9, lr=2e-3)
