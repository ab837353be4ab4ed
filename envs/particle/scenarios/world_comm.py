"""Tag with food, forests that hide whoever is in them, and a leader who sees all and speaks."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from .. import Agents, Landmarks, PartiallyObservable, Scenario, State, View
from ..bodies import GREEN, Count, CountOrZero
from ..physics import per_body
from .tag import boundary_penalty, hunters, prey_velocities


@dataclasses.dataclass(frozen=True)
class WorldComm(PartiallyObservable, Scenario):
    num_good: Count = 2
    num_adversaries: Count = 4
    num_obstacles: CountOrZero = 1
    num_food: Count = 2
    num_forests: CountOrZero = 2

    words = 4

    def agents(self) -> list[Agents]:
        return [
            dataclasses.replace(hunters("leadadversary", 1), speaks=True, color=(0.6, 0.12, 0.15)),
            hunters("adversary", self.num_adversaries - 1),
            Agents("agent", self.num_good, size=0.045, accel=4, max_speed=1.3, color=GREEN),
        ]

    def landmarks(self) -> list[Landmarks]:
        dark, blue, pale_green = (0.25, 0.25, 0.25), (0.15, 0.15, 0.65), (0.6, 0.9, 0.6)  # observed
        return [
            Landmarks("obstacle", self.num_obstacles, size=0.2, solid=True, extent=0.9, color=dark),
            Landmarks("food", self.num_food, size=0.03, extent=0.9, color=blue),
            Landmarks("forest", self.num_forests, size=0.3, extent=0.9, color=pale_green),
        ]

    def observe(self, me: View) -> list[jax.Array]:
        in_forest = self.touching(me.state, slice(self.num_agents), "forest")
        mine, theirs = in_forest[me.index], me.others.take(in_forest)
        visible = (mine & theirs).any(1) | ~(mine | theirs).any(1) | (me.kind == "leadadversary")
        landmarks, others = self.seen_landmarks(me), self.seen_agents(me, visible)
        reordered = self.reorders(self.num_agent_neighbors)

        parts = [me.velocity, me.position, me.offsets(landmarks)]
        if self.reorders(self.num_landmark_neighbors):
            parts.append(landmarks.take(per_body(self.kinds, "color")))
        parts.append(me.offsets(others))
        if reordered:  # One-hot: prey, follower, leader.
            roles = np.repeat(np.eye(3)[::-1], [kind.count for kind in self.agents()], axis=0)
            parts.append(others.take(roles))
        velocities = prey_velocities(me, reordered, others, self.where("agent"))
        if me.kind == "agent":
            return [*parts, 2 * mine - 1, velocities]
        return [*parts, velocities, 2 * mine - 1, me.state.message[0]]

    def reward(self, state: State) -> jax.Array:
        touches = self._touches(state)
        chase = self.distances(state, slice(self.num_adversaries), "agent").min(1)
        hunger = self.distances(state, "agent", "food").min(1)
        prey = (
            2 * self.touching(state, "agent", "food").sum(1)
            + (0.05 if self.rules == "original" else -0.05) * hunger
            - 5 * touches
            - 2 * boundary_penalty(state.position[self.where("agent")])
        )
        return jnp.concatenate([5 * touches.sum() - 0.1 * chase, prey])

    def events(self, state: State) -> dict[str, jax.Array]:
        return {"touches": self._touches(state).sum()}

    def _touches(self, state: State) -> jax.Array:
        return self.touching(state, "agent", slice(self.num_adversaries)).sum(1)
