"""Flatland's default rewards and its normalised score."""

import jax
import jax.numpy as jnp

from .dynamics import distance_to_target
from .settings import RailOptions
from .types import DONE, FAR, STOPPED, Pool, State, Stops, Visits, lookup


def no_visits(pool: Pool) -> Visits | None:
    if pool.stops is None:
        return None
    shape = pool.stops.platforms.shape[1:]
    return Visits(
        entered=jnp.zeros(shape[0], jnp.int32),
        halted=jnp.zeros(shape, bool),
        best=jnp.full(shape, -jnp.inf, jnp.float32),
    )


def settle(
    options: RailOptions, pool: Pool, before: State, after: State, forced_stop: jax.Array
) -> tuple[State, jax.Array]:
    """`after` with its returns and visits brought up to date, and the step's rewards."""
    rules, timetable = jax.tree.map(
        lambda table: lookup(table, after.map), (pool.rules, pool.timetable)
    )
    distance = distance_to_target(pool, after, after.configuration)
    # Flatland counts the cells of the path, not its moves, and none if the target is lost.
    cells = jnp.where(distance < FAR, distance + 1, 0)
    travel = -(-cells * rules.cell_length // jnp.maximum(timetable.max_speed, 1))
    spare = timetable.latest_arrival - after.time

    arrived = after.status == DONE
    unfinished = jnp.where(
        after.on_map,
        jnp.minimum(_real(spare - travel), -options.target_not_reached_minimum_penalty),
        -options.cancellation_factor * (_real(travel) + options.cancellation_time_buffer),
    )
    final = jnp.where(arrived, _real(jnp.minimum(spare, 0)), unfinished)
    if pool.stops is not None:
        stops = jax.tree.map(lambda table: lookup(table, after.map), pool.stops)
        visits, for_stops = _visit_stops(options, stops, before, after)
        after, final = after._replace(visits=visits), final + for_stops

    ends = (before.status != DONE) & (arrived | (after.time == rules.step_limit))
    impact = pool.in_cells(after.map, forced_stop * before.speed)
    reward = jnp.where(ends, final, 0) - options.collision_factor * impact
    return after._replace(returns=after.returns + reward), reward


def _visit_stops(
    options: RailOptions, stops: Stops, before: State, after: State
) -> tuple[Visits, jax.Array]:
    """The new visits, and [trains] what the intermediate stops would pay if this were the end."""
    assert before.visits is not None
    entered, halted, best = before.visits

    def at_platform(state: State, who: jax.Array) -> jax.Array:
        return stops.platforms == jnp.where(who, state.configuration, -1)[:, None, None]

    def lateness(arrival: jax.Array) -> jax.Array:
        steps = _real(jnp.minimum(stops.latest_arrival - arrival[:, None], 0))
        return options.intermediate_late_arrival_penalty_factor * steps[..., None]

    moved = (after.configuration != before.configuration) | (after.on_map != before.on_map)
    haste = _real(jnp.minimum(after.time - stops.earliest_departure, 0))[..., None]
    visit = lateness(entered) + options.intermediate_early_departure_penalty_factor * haste
    best = jnp.where(at_platform(before, before.on_map & moved), jnp.maximum(best, visit), best)
    entered = jnp.where(moved, after.time, entered)
    halted |= at_platform(after, after.status == STOPPED)

    # Once a train has halted at a platform, its best visit there counts, even a mere passage.
    so_far = jnp.where(at_platform(after, after.on_map), jnp.maximum(best, lateness(entered)), best)
    served = jnp.where(halted, so_far, -jnp.inf).max(-1)
    reward = jnp.where(halted.any(-1), served, -options.intermediate_not_served_penalty)
    return Visits(entered, halted, best), jnp.where(stops.planned, reward, 0).sum(-1)


def score(pool: Pool, state: State, present: jax.Array) -> jax.Array:
    """From 0 to 1: no train can cost more than the step limit."""
    limit = _real(lookup(pool.rules.step_limit, state.map))
    return 1 + jnp.maximum(state.returns, -limit).sum() / (limit * _real(present.sum()))


def _real(values: jax.Array) -> jax.Array:
    return values.astype(jnp.float32)
