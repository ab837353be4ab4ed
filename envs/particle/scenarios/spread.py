"""Cooperative navigation: N agents cover N landmarks without bumping into each other."""

import dataclasses
from typing import Annotated

import jax
import jax.numpy as jnp

from ...options import Range, Share
from .. import Agents, Landmarks, PartiallyObservable, Scenario, State, View
from ..bodies import Count

COVERED_WITHIN = 0.1


@dataclasses.dataclass(frozen=True)
class Spread(PartiallyObservable, Scenario):
    N: Count = 3
    local_ratio: Share = 0.5
    terminate_on_success: bool = False
    curriculum: bool = False
    curriculum_stage: Annotated[int, Range(0, 1)] = 0  # Collisions are free in stage 0.

    words = 2  # Nobody speaks, but the observation has room for it.

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_unless(self.rules == "mpe2", "local_ratio", "under the original rules")
        self.refuse_unless(self.curriculum, "curriculum_stage", "without curriculum")

    def agents(self) -> list[Agents]:
        return [Agents("agent", self.N, size=0.15)]

    def landmarks(self) -> list[Landmarks]:
        return [Landmarks("landmark", self.N)]

    def observe(self, me: View) -> list[jax.Array]:
        others = self.seen_agents(me)
        offsets = [me.offsets(self.seen_landmarks(me)), me.offsets(others)]
        return [me.velocity, me.position, *offsets, jnp.zeros((len(others.entities), self.words))]

    def reward(self, state: State) -> jax.Array:
        distance = self._gaps(state).sum()
        charged = not self.curriculum or self.curriculum_stage == 1
        touches = self.touching(state, "agent", "agent").sum(1)
        if self.rules == "original":  # An agent also pays for touching itself.
            return jnp.full(self.N, (-distance - charged * touches).sum())
        return -(1 - self.local_ratio) * distance - self.local_ratio * charged * (touches - 1)

    def terminal(self, state: State) -> jax.Array | bool:
        return self.terminate_on_success and (self._gaps(state) < COVERED_WITHIN).all()

    def outcome(self, state: State) -> dict[str, jax.Array]:
        gaps = self._gaps(state)
        return {"landmarks_covered": (gaps < COVERED_WITHIN).sum(), "distance": gaps.mean()}

    def events(self, state: State) -> dict[str, jax.Array]:
        return {"collisions": (self.touching(state, "agent", "agent").sum() - self.N) / 2}

    def _gaps(self, state: State) -> jax.Array:
        """From each landmark to its nearest agent."""
        return self.distances(state, "landmark", "agent").min(1)
