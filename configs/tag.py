"""Three predators hunt a faster prey."""

from ml_collections import ConfigDict

from jaxmarl.configs._particles import tuned


def get_config() -> ConfigDict:
    return tuned("simple_tag", 800_000, gamma=0.9, lr=2e-3, logit_penalty=1e-2)
