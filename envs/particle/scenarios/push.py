"""Keep-away: an adversary that does not know the goal shoves an agent away from it."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from .. import Agents, Landmarks, PartiallyObservable, Scenario, State, View
from ..bodies import GREEN, RED

# Observed colours. The first two rows stand for the agents, so that entity numbers index it.
LANDMARK_COLORS = np.vstack([np.zeros((2, 3)), 0.1 + 0.8 * np.eye(3)[1:]])
GOAL_COLORS = 0.25 + 0.5 * np.eye(3)[1:]


@dataclasses.dataclass(frozen=True)
class Push(PartiallyObservable, Scenario):
    def agents(self) -> list[Agents]:
        return [Agents("adversary", team="adversary", color=RED), Agents("agent")]

    def landmarks(self) -> list[Landmarks]:
        return [Landmarks("landmark", 2)]

    def start(self, key: jax.Array, state: State) -> State:
        return state.replace(task={"goal": jax.random.randint(key, (), 0, 2)})

    def observe(self, me: View) -> list[jax.Array]:
        landmarks, other = self.seen_landmarks(me), me.offsets(self.seen_agents(me))
        if me.kind == "adversary":
            return [me.velocity, me.offsets(landmarks), other]
        goal = me.state.task["goal"]
        own = [me.velocity, me.offsets(me.landmarks)[goal], jnp.asarray(GOAL_COLORS)[goal]]
        return [*own, me.offsets(landmarks), landmarks.take(LANDMARK_COLORS), other]

    def reward(self, state: State) -> jax.Array:
        adversary, agent = self.distances(state, slice(2), "landmark")[:, state.task["goal"]]
        return jnp.stack([agent - adversary, -agent])

    def outcome(self, state: State) -> dict[str, jax.Array]:
        adversary, agent = self.touching(state, slice(2), "landmark")[:, state.task["goal"]]
        return {"goal_reached/adversary": adversary, "goal_reached/good": agent}

    def colors(self, state: State) -> np.ndarray:
        colors = super().colors(state)
        colors[2 + state.task["goal"]] = GREEN
        return colors

    def goals(self, state: State) -> dict[int, int]:
        return {1: 2 + int(state.task["goal"])}
