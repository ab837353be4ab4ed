"""The learners. Each sees a spec and batches, never a world."""

from typing import TYPE_CHECKING

from ..envs import Spec
from .options import DQNOptions, LearnerOptions, MADDPGOptions

if TYPE_CHECKING:
    from .base import Algorithm


def build(options: LearnerOptions, spec: Spec) -> "Algorithm":
    """The algorithm that these options describe. Their rates may be tracers."""
    from .dqn import DQN  # Flax and Optax take a second to import.
    from .maddpg import MADDPG

    if isinstance(options, DQNOptions):
        return DQN(options, spec)
    assert isinstance(options, MADDPGOptions)
    return MADDPG(options, spec)
