"""Spread with one shared Q-network, and a learned mixer for the team's value."""

from ml_collections import ConfigDict

from jaxmarl.configs._particles import DQN, tuned


def get_config() -> ConfigDict:
    return tuned("simple_spread", 2_000_000, DQN, mixer="qmix")
