"""Spread with one shared Q-network, whose values add up to the team's."""

from ml_collections import ConfigDict

from jaxmarl.configs._particles import DQN, tuned


def get_config() -> ConfigDict:
    return tuned("simple_spread", 2_000_000, DQN, mixer="vdn")
