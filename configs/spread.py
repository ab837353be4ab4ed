"""Three agents cover three landmarks: one shared actor and one team critic."""

from ml_collections import ConfigDict

from jaxmarl.configs._particles import tuned


def get_config() -> ConfigDict:
    return tuned("simple_spread", 1_500_000)
