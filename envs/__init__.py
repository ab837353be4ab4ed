"""The worlds, as pure JAX functions. Nothing here imports from the trainer."""

from .base import AgentGroup, Environment, Observation, Spec, StepOutput
from .checks import check
from .options import InputError
from .registry import make

__all__ = [
    "AgentGroup",
    "Environment",
    "InputError",
    "Observation",
    "Spec",
    "StepOutput",
    "check",
    "make",
]
