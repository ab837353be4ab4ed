"""Lanes lie along the leading axis of the loop's arrays, and `vmap` maps over them.

A lone lane drops that axis for the length of a call, and so is traced about a quarter sooner.
Its experience keeps the axis, because XLA may copy a whole replay that is reshaped.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import chex
import jax

from .. import experience
from ..algorithms.types import Rates
from ..experience.base import Experience, Sample, Transition
from .collectors import Simulated
from .peers import LANES, Peers

Method = Callable[..., Any]  # takes a state, a world and the lanes


class Lanes(NamedTuple):
    """What tells the lanes apart. Each array is [lanes, ...]."""

    number: chex.Array
    seed: chex.Array
    rates: Rates
    simulated: Simulated | None = None


class LoneLane(Lanes):
    """A lane whose arrays have lost their axis."""


def each_lane(method: Method, state_axes: Any, out_axes: Any) -> Method:
    """Maps a method over the lanes, unless their axis has been dropped."""

    @functools.wraps(method)
    def mapped(state: Any, env: Any, lanes: Lanes) -> Any:
        if isinstance(lanes, LoneLane):
            return method(state, env, lanes)
        return jax.vmap(method, (state_axes, None, 0), out_axes, LANES)(state, env, lanes)

    return mapped


def as_lone_lane(method: Method) -> Method:
    """Has a method run without the axis of lanes, which its state's counters never have."""

    def changed(change: Callable[[Any], Any], state: Any) -> Any:
        parts = change(state._replace(counters=None, experience=None))
        return parts._replace(counters=state.counters, experience=state.experience)

    def lone(state: Any, env: Any, lanes: Lanes, *more: Any) -> Any:
        after = method(changed(without_axis, state), env, LoneLane(*without_axis(lanes)), *more)
        return changed(with_axis, after)

    return lone


def can_drop_axis(lanes: Lanes, peers: Peers, store: Experience[Any, Any, Any]) -> bool:
    """Tells whether there is one lane, which can do without its axis.

    Shards average over the axis, simulators would reshape the state at every step, and a user's
    store may give things other than arrays, which `vmap` cannot return.
    """
    is_alone = len(lanes.seed) == 1 and LANES not in peers.axes
    is_bundled = type(store).__module__.startswith(f"{experience.__name__}.")
    return is_alone and lanes.simulated is None and is_bundled


def without_axis(tree: Any) -> Any:
    return jax.tree.map(lambda x: jax.lax.squeeze(x, [0]), tree)


def with_axis(tree: Any) -> Any:
    return jax.tree.map(lambda x: jax.lax.expand_dims(x, [0]), tree)


@dataclasses.dataclass(frozen=True)
class LoneExperience(Experience[Any, Any, Any]):
    """Serves a lane without an axis from a state that has one."""

    inner: Experience[Any, Any, Any]

    def shard(self, shards: int) -> Self:
        return dataclasses.replace(self, inner=self.inner.shard(shards))

    def init(self, example: Transition) -> Any:
        return jax.vmap(lambda: self.inner.init(example), axis_size=1)()

    def begin(self, state: Any, streams: int) -> Any:
        return _in_lane(self.inner.begin, [state], streams)

    def add(self, state: Any, transition: Transition) -> Any:
        return _in_lane(self.inner.add, [state], transition)

    def prepare(
        self, state: Any, annotate: Callable[[Transition], chex.ArrayTree], key: jax.Array
    ) -> Any:
        return _in_lane(self.inner.prepare, [state], annotate, key)

    def sample(
        self, state: Any, prepared: Any, key: jax.Array, update: jax.Array, step: jax.Array
    ) -> Sample:
        return without_axis(_in_lane(self.inner.sample, [state, prepared], key, update, step))

    def read(self, state: Any, prepared: Any, sample: Sample) -> Any:
        return without_axis(_in_lane(self.inner.read, [state, prepared], sample))

    def feedback(self, state: Any, sample: Sample, errors: jax.Array | None) -> Any:
        return _in_lane(self.inner.feedback, [state], sample, errors)


def _in_lane(method: Callable[..., Any], mapped: list[Any], *others: Any) -> Any:
    """Calls a method whose first arguments, and whose results, have the axis."""
    return jax.vmap(lambda own: method(*own, *others), axis_size=1)(mapped)
