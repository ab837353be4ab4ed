"""Physical deception: N agents reach a goal without giving it away to an adversary."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from .. import Agents, Landmarks, PartiallyObservable, Scenario, State, View
from ..bodies import GREEN, RED, Count


@dataclasses.dataclass(frozen=True)
class Adversary(PartiallyObservable, Scenario):
    N: Count = 2

    def agents(self) -> list[Agents]:
        return [
            Agents("adversary", size=0.15, solid=False, team="adversary", color=RED),
            Agents("agent", self.N, size=0.15, solid=False),
        ]

    def landmarks(self) -> list[Landmarks]:
        return [Landmarks("landmark", self.N, size=0.08)]

    def start(self, key: jax.Array, state: State) -> State:
        return state.replace(task={"goal": jax.random.randint(key, (), 0, self.N)})

    def observe(self, me: View) -> list[jax.Array]:
        offsets = [me.offsets(self.seen_landmarks(me)), me.offsets(self.seen_agents(me))]
        if me.kind == "adversary":
            return offsets
        return [me.offsets(me.landmarks)[me.state.task["goal"]], *offsets]

    def reward(self, state: State) -> jax.Array:
        distance = self.distances(state, slice(self.num_agents), "landmark")[:, state.task["goal"]]
        adversary = -(distance[:1] ** (2 if self.rules == "original" else 1))
        return jnp.concatenate([adversary, jnp.full(self.N, distance[0] - distance[1:].min())])

    def outcome(self, state: State) -> dict[str, jax.Array]:
        reached = self.touching(state, slice(self.num_agents), "landmark")[:, state.task["goal"]]
        return {"goal_reached/adversary": reached[0], "goal_reached/good": reached[1:].any()}

    def colors(self, state: State) -> np.ndarray:
        colors = super().colors(state)
        colors[self.num_agents + state.task["goal"]] = GREEN
        return colors
