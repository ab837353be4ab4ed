"""A speaker learns to name the goal, and a listener to walk to it."""

from typing import Any

from ml_collections import ConfigDict

from jaxmarl.configs._particles import tuned


def get_config() -> ConfigDict:
    # A quick actor settles on one word before the critic has seen that words matter.
    slow_actor: dict[str, Any] = {
        "lr": 1e-3,
        "critic_lr": 5e-3,
        "logit_penalty": 1e-2,
        "layer_norm": True,
    }
    return tuned("simple_speaker_listener", 1_000_000, n_step=3, gamma=0.9, **slow_actor)
