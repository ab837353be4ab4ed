"""Multi-agent reinforcement learning in one compiled JAX loop."""

import importlib
from typing import TYPE_CHECKING, Any

from .installation import mixed_installation

if TYPE_CHECKING:
    from . import envs
    from .config_files import load_config
    from .launch import Result, train
    from .policy import Policy, load_policy
    from .rollouts import Trajectory, rollout

__all__ = [
    "Policy",
    "Result",
    "Trajectory",
    "envs",
    "load_config",
    "load_policy",
    "rollout",
    "train",
]

_HOMES = {
    "load_config": "config_files",
    "Policy": "policy",
    "load_policy": "policy",
    "Trajectory": "rollouts",
    "rollout": "rollouts",
    "Result": "launch",
    "train": "launch",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `--help` and the worlds do not wait for Orbax and Flax."""
    if problem := mixed_installation():
        raise ImportError(problem)
    if name == "envs":
        return importlib.import_module(".envs", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
