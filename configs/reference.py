"""Two agents tell each other where to go, while they move."""

from ml_collections import ConfigDict

from jaxmarl.configs._particles import tuned


def get_config() -> ConfigDict:
    return tuned("simple_reference", 1_000_000, n_step=3, gamma=0.9, logit_penalty=1e-3)
