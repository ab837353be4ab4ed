"""Agents take up evenly spaced places: on a circle around a landmark, or between two."""

import abc
import dataclasses
import itertools
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from .. import Agents, Landmarks, Scenario, State, View
from ..bodies import Count
from ..physics import distances

IN_PLACE_WITHIN = 0.05
CIRCLE_RADIUS = 0.5
LINE_LENGTH = 1.25


def matched_costs(costs: jax.Array) -> jax.Array:
    """[n, n] -> the n entries of the assignment with the least sum."""
    n = len(costs)
    if n <= 5:  # Trying all 120 orders beats a loop whose length differs between environments.
        options = costs[np.arange(n), np.array(list(itertools.permutations(range(n))))]
        return options[options.sum(1).argmin()]
    from optax.assignment import hungarian_algorithm

    return costs[hungarian_algorithm(costs)]


def direction(angle: jax.Array) -> jax.Array:
    return jnp.stack([jnp.cos(angle), jnp.sin(angle)], -1)


@dataclasses.dataclass(frozen=True)
class Placement(Scenario):
    rules: Literal["mpe2"] = "mpe2"
    N: Count = 4
    terminate_on_success: bool = False

    @abc.abstractmethod
    def places(self, state: State) -> jax.Array:
        """[N, 2]."""

    def observe(self, me: View) -> list[jax.Array]:
        return [me.velocity, me.position, me.offsets(me.landmarks)]

    def reward(self, state: State) -> jax.Array:
        return jnp.full(self.N, -self._gaps(state).clip(max=2).mean())

    def terminal(self, state: State) -> jax.Array | bool:
        return self.terminate_on_success and (self._gaps(state) < IN_PLACE_WITHIN).all()

    def outcome(self, state: State) -> dict[str, jax.Array]:
        gaps = self._gaps(state)
        return {"in_place": (gaps < IN_PLACE_WITHIN).sum(), "distance": gaps.mean()}

    def _gaps(self, state: State) -> jax.Array:
        return matched_costs(distances(state.position[: self.N], self.places(state)))


@dataclasses.dataclass(frozen=True)
class Formation(Placement):
    def agents(self) -> list[Agents]:
        return [Agents("agent", self.N)]

    def landmarks(self) -> list[Landmarks]:
        return [Landmarks("centre", size=0.03, extent=0.5)]

    def places(self, state: State) -> jax.Array:
        centre = state.position[-1]
        x, y = (state.position[: self.N] - centre).T
        first = (jnp.arctan2(y, x) % (2 * np.pi)).min()
        return centre + CIRCLE_RADIUS * direction(first + 2 * np.pi * np.arange(self.N) / self.N)


@dataclasses.dataclass(frozen=True)
class Line(Placement):
    def agents(self) -> list[Agents]:
        return [Agents("agent", self.N, size=0.03)]

    def landmarks(self) -> list[Landmarks]:
        return [Landmarks("end", 2, size=0.02, extent=0.25)]

    def start(self, key: jax.Array, state: State) -> State:
        # From a random angle, turn in steps of 5 degrees until the far end is inside the arena.
        angles = 2 * np.pi * (jax.random.uniform(key) + np.arange(72) / 72)
        ends = state.position[-2] + LINE_LENGTH * direction(angles)
        end = ends[(jnp.abs(ends) < 1).all(1).argmax()]
        return state.replace(position=state.position.at[-1].set(end))

    def places(self, state: State) -> jax.Array:
        return jnp.linspace(state.position[-2], state.position[-1], self.N)
