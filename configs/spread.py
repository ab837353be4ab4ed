"""Three agents cover three landmarks: one shared actor and one team critic."""

from typing import Any

from ml_collections import ConfigDict

from jaxmarl.configs._particles import tuned


def get_config() -> ConfigDict:
    changes: dict[str, Any] = {"gamma": 0.8, "n_step": 3, "tau": 0.1, "noise": 0.6, "lr": 4e-3}
    changes["critic_activation"] = "abs"  # Rewards are distances, which it fits sooner than ReLU.
    config = tuned("simple_spread", 1_500_000, max_grad_norm=None, **changes)
    config.eval_every = 50_000
    return config
