"""One agent walks to a landmark: the smallest check of an installation."""

from ml_collections import ConfigDict

from jaxmarl.configs._particles import tuned


def get_config() -> ConfigDict:
    return tuned("simple", 200_000)
