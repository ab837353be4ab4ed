"""One agent holds a switch while the other captures hills."""

from ml_collections import ConfigDict

from jaxmarl.configs._particles import tuned


def get_config() -> ConfigDict:
    config = tuned("simple_switch", 4_000_000, gamma=0.9, lr=3e-3, logit_penalty=1e-3)
    config.replay.prioritised = True  # Random play is rarely paid.
    config.replay.capacity = 500_000
    return config
