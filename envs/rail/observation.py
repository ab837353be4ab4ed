"""Flatland's tree observation, raw and normalised.

Of a tree's 21 slots (at depth 2) at most 7 hold a node, so features are computed for those and
only then spread out. What does not depend on other trains comes from `Branches`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .dynamics import distance_to_target
from .types import FAR, MOVING, Pool, State, lookup

NUM_FEATURES = 12
_DISTANCE = 6  # the feature between the normalised tree's two other blocks
_BACK = 3  # the fourth child, which no node ever has


def num_slots(depth: int) -> int:
    return (4 ** (depth + 1) - 1) // 3


class _Nodes(NamedTuple):
    """The nodes below the root. Each is [nodes, trains]."""

    first: jax.Array  # the branch's first configuration; 0 for an absent node
    steps: jax.Array  # moves from the root to there
    length: jax.Array  # cut short by the own target
    at_target: jax.Array
    fork: jax.Array
    slot: jax.Array


def raw_tree(pool: Pool, state: State, depth: int) -> jax.Array:
    """[trains, slots, 12], depth first; absent nodes are -inf."""
    features, exists, slot = _features(pool, state, depth)
    starts, strides = np.arange(NUM_FEATURES), np.full(NUM_FEATURES, NUM_FEATURES)
    flat = _spread(features, exists, slot, starts, strides, -np.inf, depth)
    return flat.reshape(len(flat), -1, NUM_FEATURES)


def normalised_tree(pool: Pool, state: State, depth: int, radius: int) -> jax.Array:
    """[trains, slots * 12] in three blocks: features 0 to 5, 6, and 7 to 11; absent is -1."""
    features, exists, slot = _features(pool, state, depth)
    distance = jnp.where(exists, features[_DISTANCE], jnp.inf)
    high = jnp.where(distance < 1000, distance, 0).max(0, initial=1) + 1
    low = distance.min(0)
    low = jnp.where(low < high, low, 0)
    scaled = [feature / radius for feature in features[:_DISTANCE]]
    scaled += [(distance - low) / (high - low), *features[_DISTANCE + 1 :]]
    slots = num_slots(depth)
    starts = np.array([*range(6), 6 * slots, *range(7 * slots, 7 * slots + 5)])
    strides = np.array([6] * 6 + [1] + [5] * 5)
    return _spread([jnp.minimum(x, 1) for x in scaled], exists, slot, starts, strides, -1, depth)


def _spread(
    features: list[jax.Array],
    exists: jax.Array,
    slot: jax.Array,
    starts: np.ndarray,
    strides: np.ndarray,
    absent: float,
    depth: int,
) -> jax.Array:
    """[trains, slots * 12] with feature f of the node in slot s at starts[f] + s * strides[f]."""
    count, size = slot.shape[1], num_slots(depth) * NUM_FEATURES
    blank = jnp.where(exists[0], absent, 0).astype(jnp.float32)  # A padding train has no root.
    values = jnp.where(exists, jnp.stack(features), blank)
    places = starts[:, None, None] + strides[:, None, None] * slot + size * np.arange(count)
    flat = jnp.repeat(blank, size)
    flat = flat.at[places].set(values, mode="promise_in_bounds", wrap_negative_indices=False)
    return flat.reshape(count, size)


def _grow(pool: Pool, state: State, depth: int) -> _Nodes:
    branches, target = pool.branches, lookup(pool.timetable.target, state.map)
    fork = state.configuration[None]
    steps, slot = jnp.ones_like(fork), jnp.zeros_like(fork)
    levels = []
    for below in reversed(range(depth)):
        ranks = jnp.arange(branches.exits.shape[-1])[:, None, None]
        first = lookup(branches.exits, state.map, fork, ranks)
        side = jnp.where(first > 0, lookup(branches.sides, state.map, fork, ranks), _BACK)
        slot = slot + 1 + side * num_slots(below)
        first, slot, steps = (
            jnp.broadcast_to(x, first.shape).reshape(-1, len(target)) for x in (first, slot, steps)
        )
        to_target = lookup(branches.own_target, state.map, target, first)
        length = jnp.minimum(lookup(branches.length, state.map, first), to_target + 1)
        fork = jnp.where(to_target < FAR, 0, lookup(branches.fork, state.map, first))
        levels.append(_Nodes(first, steps, length, to_target < FAR, fork, slot))
        steps = steps + length
    return jax.tree.map(lambda *level: jnp.concatenate(level), *levels)


def _mark_line(pool: Pool, state: State) -> tuple[jax.Array, jax.Array]:
    """Two words for each place on the line, zero where no train stands.

    The first: 1 for a train, 2 if it heads the line's way, and 4 for each train that waits to
    depart there. The second: its breakdown's steps, above 16 bits for its lack of speed.
    """
    cell, heading = state.configuration >> 2, state.configuration & 3
    index = jnp.arange(len(cell))
    same_cell = cell[:, None] == cell
    # Of two trains on a level-free crossing, only the higher index is seen.
    waiting, above = jax.lax.reduce(
        (
            (same_cell & (state.status < MOVING)).astype(jnp.int32),
            (same_cell & state.on_map & (index[:, None] < index)).astype(jnp.int32),
        ),
        (jnp.int32(0), jnp.int32(0)),
        lambda a, b: (a[0] + b[0], a[1] + b[1]),
        dimensions=(1,),
    )
    places = lookup(
        pool.branches.places, state.map, jnp.where(state.on_map & (above == 0), cell, 0)
    )
    aligned = (places & 3 == heading[:, None]).astype(jnp.int32)
    slowness = lookup(pool.rules.cell_length, state.map) - state.speed
    counts = 1 + 2 * aligned + 4 * waiting[:, None]
    extremes = state.malfunction[:, None] << 16 | aligned * slowness[:, None]
    empty = jnp.zeros(pool.line_length, jnp.int32).at[places >> 2]
    return (
        empty.set(counts, mode="promise_in_bounds", wrap_negative_indices=False),
        empty.set(extremes, mode="promise_in_bounds", wrap_negative_indices=False),
    )


def _traffic(pool: Pool, state: State, nodes: _Nodes) -> tuple[jax.Array, ...]:
    """Per node: the first train's offset, three counts, the worst breakdown and slowness."""
    start = lookup(pool.branches.start, state.map, nodes.first)
    offset = jnp.arange(pool.longest_branch, dtype=jnp.int32)
    window = jax.lax.GatherDimensionNumbers((2,), (), (0,))
    counts, extremes = (
        jax.lax.gather(line, start[..., None], window, offset.shape, mode="promise_in_bounds")
        * (offset < nodes.length[..., None])
        for line in _mark_line(pool, state)
    )
    # One pass for all six: XLA's CPU backend is several times slower on separate reductions.
    merges = (jnp.minimum, jnp.add, jnp.add, jnp.add, jnp.maximum, jnp.maximum)
    return jax.lax.reduce(
        (
            jnp.where(counts > 0, offset, FAR),
            counts & 1,
            counts >> 1 & 1,
            counts >> 2,
            extremes >> 16,
            extremes & 0xFFFF,
        ),
        (jnp.int32(FAR), *[jnp.int32(0)] * 5),
        lambda a, b: tuple(merge(x, y) for merge, x, y in zip(merges, a, b, strict=True)),
        dimensions=(2,),
    )


def _features(pool: Pool, state: State, depth: int) -> tuple[list[jax.Array], jax.Array, jax.Array]:
    """The 12 features, whether the node exists, and its slot. Each is [1 + nodes, trains]."""
    nodes = _grow(pool, state, depth)
    first_train, trains, aligned, waiting, malfunction, slowness = _traffic(pool, state, nodes)
    cell_length = lookup(pool.rules.cell_length, state.map)

    def finite(values: jax.Array, where: jax.Array) -> jax.Array:
        return jnp.where(where, values.astype(jnp.float32), jnp.inf)

    def before_target(table: jax.Array) -> jax.Array:
        offset = lookup(table, state.map, nodes.first)
        return finite(nodes.steps + offset, offset < nodes.length - nodes.at_target)

    def fraction(speed: jax.Array) -> jax.Array:
        return speed.astype(jnp.float32) / cell_length.astype(jnp.float32)

    end = nodes.steps + nodes.length - 1
    from_root = distance_to_target(pool, state, state.configuration)
    from_end = jnp.where(nodes.at_target, 0, distance_to_target(pool, state, nodes.fork))
    zero = jnp.zeros_like(from_root)
    root_and_rest = [
        (zero, finite(end, nodes.at_target)),
        (zero, before_target(pool.branches.any_target)),
        (zero, finite(nodes.steps + first_train, first_train < FAR)),
        (zero, jnp.full(end.shape, jnp.inf)),  # Flatland 4.3.0 never finds a conflict.
        (zero, before_target(pool.branches.trailing_switch)),
        (zero, finite(end, nodes.at_target | (nodes.fork > 0))),
        (finite(from_root, from_root < FAR), finite(from_end, from_end < FAR)),
        (zero, aligned),
        (zero, trains - aligned),
        (state.malfunction, malfunction),
        (fraction(state.speed), fraction(cell_length - slowness)),
        (zero, waiting),
    ]
    features = [jnp.vstack(pair, dtype=jnp.float32) for pair in root_and_rest]
    exists = jnp.vstack([state.configuration, nodes.first]) > 0
    return features, exists, jnp.vstack([zero, nodes.slot])
