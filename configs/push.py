"""An agent makes for its goal, and an adversary shoves it away."""

from ml_collections import ConfigDict

from jaxmarl.configs._particles import tuned


def get_config() -> ConfigDict:
    return tuned("simple_push", 600_000, n_step=3, gamma=0.9, lr=2e-3)
