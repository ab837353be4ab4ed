"""The world as one agent sees it, in full or through mpe2's partial observability."""

import dataclasses
from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..options import Options, Positive, Range
from .bodies import MAX_COUNT, State
from .physics import length

Neighbors = Annotated[int, Range(1, 4 * MAX_COUNT)] | None


class Slots(NamedTuple):
    """Places in an observation, each showing one entity or zeros."""

    entities: jax.Array | np.ndarray  # [slots] indices
    filled: jax.Array | None = None  # [slots] bool; None if all are

    def take(self, values: jax.Array | np.ndarray) -> jax.Array:
        """[entities, n] -> [slots, n]."""
        taken = jnp.asarray(values)[self.entities]
        return taken if self.filled is None else jnp.where(self.filled[:, None], taken, 0)


@dataclasses.dataclass(frozen=True)
class View:
    """One agent of the kind named `kind`. `index` is traced, since like agents are vmapped."""

    state: State
    kind: str
    index: jax.Array
    position: jax.Array
    velocity: jax.Array

    @property
    def others(self) -> Slots:
        """Every other agent, in order."""
        places = np.arange(len(self.state.message) - 1)
        return Slots(places + (places >= self.index))

    @property
    def landmarks(self) -> Slots:
        return Slots(np.arange(len(self.state.message), len(self.state.position)))

    def offsets(self, slots: Slots) -> jax.Array:
        """[slots, 2]: from this agent to each entity."""
        return slots.take(self.state.position - self.position)


@dataclasses.dataclass(frozen=True)
class PartiallyObservable(Options):
    """Gives a scenario mpe2's options that limit what an agent sees."""

    num_agent_neighbors: Neighbors = None
    num_landmark_neighbors: Neighbors = None
    radius: Positive | None = None
    knn_mode: Literal["compact", "masked"] = "compact"

    def check_trainable(self) -> None:
        limits = self.num_agent_neighbors, self.num_landmark_neighbors, self.radius
        self.refuse_unless(any(limits), "knn_mode", "without a radius or a number of neighbors")

    def seen_agents(self, view: View, visible: jax.Array | None = None) -> Slots:
        return self.nearest(view, view.others._replace(filled=visible), self.num_agent_neighbors)

    def seen_landmarks(self, view: View) -> Slots:
        return self.nearest(view, view.landmarks, self.num_landmark_neighbors)

    def reorders(self, limit: int | None) -> bool:
        """Whether slots go nearest first, so that a slot no longer tells who is in it."""
        return self.knn_mode == "compact" and (limit is not None or self.radius is not None)

    def nearest(self, view: View, among: Slots, limit: int | None) -> Slots:
        """Keeps the `limit` nearest of the filled slots that lie within the radius."""
        if limit is None and self.radius is None:
            return among
        distance = length(view.offsets(among))
        seen = distance <= (self.radius or jnp.inf)
        if among.filled is not None:
            seen &= among.filled
        order = jnp.argsort(jnp.where(seen, distance, jnp.inf))
        limit = limit or len(order)
        if self.knn_mode == "masked":
            return Slots(among.entities, seen & (jnp.argsort(order) < limit))
        order = order[:limit]
        spare = (0, limit - len(order))
        return Slots(
            jnp.pad(jnp.asarray(among.entities)[order], spare), jnp.pad(seen[order], spare)
        )
