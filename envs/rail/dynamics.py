"""How trains move: Flatland's actions, speeds, conflicts and state machine."""

import jax
import jax.numpy as jnp

from .types import (
    DONE,
    FORWARD,
    LEFT,
    MALFUNCTION,
    MALFUNCTION_OFF_MAP,
    MOVING,
    NOTHING,
    READY_TO_DEPART,
    RIGHT,
    STOP,
    STOPPED,
    WAITING,
    Pool,
    State,
    lookup,
)


def draw_breakdowns(pool: Pool, key: jax.Array, state: State) -> jax.Array:
    """[trains] the length of the breakdown that hits each train in this step, or 0."""
    shortest = lookup(pool.rules.shortest_breakdown, state.map)
    spread = lookup(pool.rules.longest_breakdown, state.map) - shortest
    return draw_lengths(key, state, lookup(pool.rules.breakdown_odds, state.map), shortest, spread)


def draw_lengths(
    key: jax.Array, state: State, odds: jax.Array, shortest: jax.Array, spread: jax.Array
) -> jax.Array:
    """[trains] by the odds, a length from `shortest` to `shortest + spread`, or else 0."""
    # Given a hit the bits are still uniform, so the same draw picks the length.
    bits = jax.random.bits(key, state.status.shape, jnp.uint32)
    length = shortest + jax.lax.rem(bits, (spread + 1).astype(jnp.uint32)).astype(jnp.int32)
    return jnp.where(bits < odds, jnp.maximum(length, 0), 0)


def distance_to_target(pool: Pool, state: State, configuration: jax.Array) -> jax.Array:
    """Moves from `configuration` [..., trains] to each train's own target, or FAR."""
    target = lookup(pool.timetable.target, state.map)
    return lookup(pool.track.distance, state.map, target, configuration)


def move(
    pool: Pool, state: State, actions: jax.Array, breakdowns: jax.Array
) -> tuple[State, jax.Array]:
    """The next state, but for rewards, and [trains] who was stopped against its will."""
    rules, timetable = jax.tree.map(
        lambda table: lookup(table, state.map), (pool.rules, pool.timetable)
    )
    time, status, here = state.time + 1, state.status, state.configuration
    malfunction = jnp.where(state.malfunction > 0, state.malfunction, breakdowns)
    broken = malfunction > 0
    due = time >= timetable.earliest_departure
    go, stop = (actions >= LEFT) & (actions <= RIGHT), actions == STOP
    ahead = lookup(pool.track.move, state.map, here, jnp.where(go, actions, FORWARD) - LEFT)
    valid = ahead > 0

    standing = (status == STOPPED) | (status == MALFUNCTION)
    straight_on = (actions == FORWARD) & ((ahead ^ here) & 1 == 0)
    change = jnp.where((standing & go) | straight_on, rules.acceleration, stop * rules.braking)
    speed = valid * jnp.clip(state.speed + change, 0, timetable.max_speed)
    halting = stop & (speed == 0)

    # A ready train claims its start cell even in the step in which it breaks down.
    recovered = (status == MALFUNCTION_OFF_MAP) & ~broken & due
    enters = valid & (((status == READY_TO_DEPART) & go) | (recovered & (go | stop)))
    rolls = valid & ~broken & (((status == MOVING) & ~halting) | (standing & go))
    leaves = rolls & (state.progress + speed >= rules.cell_length)
    wish = jnp.where(leaves, ahead, here)
    granted = grant(
        holds=jnp.where(state.on_map, lookup(pool.track.resource, state.map, here), 0),
        wants=jnp.where(enters | leaves, lookup(pool.track.resource, state.map, wish), 0),
    )

    entered = enters & granted & ~broken
    rolled = rolls & (granted | ~leaves)
    moving = rolled | (entered & go)
    configuration = jnp.where(rolled, wish, here)
    on_map = state.on_map | entered
    ready = due | (status == READY_TO_DEPART)  # A file can make a train ready before its time.
    next_status = jnp.where(
        on_map,
        jnp.where(broken, MALFUNCTION, jnp.where(moving, MOVING, STOPPED)),
        jnp.where(broken, MALFUNCTION_OFF_MAP, jnp.where(ready, READY_TO_DEPART, WAITING)),
    )
    arrived = (status == DONE) | (moving & (distance_to_target(pool, state, configuration) == 0))
    after = state._replace(
        time=time,
        configuration=configuration,
        status=jnp.where(arrived, DONE, next_status).astype(jnp.int32),
        speed=jnp.where(rolled, speed, jnp.where(on_map & ~moving, 0, state.speed)),
        progress=state.progress + rolled * (speed - leaves * rules.cell_length),
        malfunction=jnp.maximum(malfunction - 1, 0),
    )
    return after, (status == MOVING) & (after.status == STOPPED) & ~(halting & valid)


def grant(holds: jax.Array, wants: jax.Array) -> jax.Array:
    """[trains] who gets the resource it wants. 0 is none: off the map, or staying put.

    The lowest index wins a resource, once its holder has left. Queues advance nose to tail and
    rings turn, but two trains never swap.
    """
    count = len(holds)
    index = jnp.arange(count, dtype=jnp.int32)
    stuck, clear = count, count + 1
    rival = jnp.where(wants[:, None] == wants, index, count)
    holder = jnp.where(wants[:, None] == holds, index, clear)
    # One pass for both: XLA's CPU backend is several times slower on two.
    winner, waits_for = jax.lax.reduce(
        (rival, holder),
        (jnp.int32(count), jnp.int32(clear)),
        lambda a, b: (jnp.minimum(a[0], b[0]), jnp.minimum(a[1], b[1])),
        dimensions=(1,),
    )
    swaps = (waits_for < count) & (lookup(wants, jnp.minimum(waits_for, count - 1)) == holds)
    waits_for = jnp.where((wants == 0) | (winner != index) | swaps, stuck, waits_for)
    # Follow each queue to its head, twice as far in each round.
    chain = jnp.concatenate([waits_for, jnp.array([stuck, clear], jnp.int32)])
    for _ in range((count - 1).bit_length()):
        chain = lookup(chain, chain)
    return chain[:count] != stuck


def action_mask(pool: Pool, state: State) -> jax.Array:
    """[trains, 5] all actions but invalid moves, and turns that would only repeat forward."""
    left, forward, right = lookup(pool.track.move, state.map, state.configuration).T
    running = state.status != DONE
    allowed = [
        jnp.ones_like(running),
        running & (left > 0) & (left != forward),
        running & (forward > 0),
        running & (right > 0) & (right != forward),
        running,
    ]
    return jnp.stack(allowed, axis=-1)


def shortest_path_actions(pool: Pool, state: State) -> jax.Array:
    """Every train sets out at once and ignores the others. Ties go forward, then left."""
    left, forward, right = lookup(pool.track.move, state.map, state.configuration).T
    options = jnp.stack([forward, left, right])
    # Where the target is lost, a valid move still beats an invalid one.
    best = (distance_to_target(pool, state, options) + (options == 0)).argmin(0)
    actions = jnp.array([FORWARD, LEFT, RIGHT], jnp.int32)[best]
    return jnp.where((state.status == DONE) | (options == 0).all(0), NOTHING, actions)
