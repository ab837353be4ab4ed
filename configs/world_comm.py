"""Tag with food, forests and a leader who speaks."""

from ml_collections import ConfigDict

from jaxmarl.configs._particles import tuned


def get_config() -> ConfigDict:
    return tuned("simple_world_comm", 600_000, gamma=0.9, lr=2e-3, logit_penalty=1e-2)
