"""One agent walks to one landmark."""

import dataclasses

import jax

from .. import Agents, Landmarks, Scenario, State, View
from ..bodies import GREEN


@dataclasses.dataclass(frozen=True)
class Simple(Scenario):
    def agents(self) -> list[Agents]:
        return [Agents("agent", solid=False)]

    def landmarks(self) -> list[Landmarks]:
        return [Landmarks("goal", color=GREEN)]

    def observe(self, me: View) -> list[jax.Array]:
        return [me.velocity, me.offsets(me.landmarks)]

    def reward(self, state: State) -> jax.Array:
        return -(self.distances(state, "agent", "goal")[0] ** 2)

    def outcome(self, state: State) -> dict[str, jax.Array]:
        return {"goal_reached": self.touching(state, "agent", "goal")[0, 0]}

    def goals(self, state: State) -> dict[int, int]:
        return {0: 1}
