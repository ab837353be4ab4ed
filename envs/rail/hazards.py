"""Draws the breakdowns of a step: those of a map's hazards first, and then its plain ones."""

import jax
import jax.numpy as jnp

from .dynamics import draw_breakdowns, draw_lengths
from .types import ANYWHERE, AT_WAYPOINT, ON_MAP, STOPPED, Pool, State, lookup


def no_strikes(pool: Pool) -> jax.Array | None:
    """The count of each hazard's strikes at the start of an episode."""
    count = pool.rules.hazards.odds.shape[1]
    return jnp.zeros(count, jnp.int32) if count else None


def strike(pool: Pool, key: jax.Array, state: State) -> tuple[State, jax.Array]:
    """The state with this step's strikes counted, and [trains] each new breakdown's length."""
    plain = draw_breakdowns(pool, key, state)
    if state.strikes is None:
        return state, plain
    hazards = jax.tree.map(lambda table: lookup(table, state.map), pool.rules.hazards)
    at_waypoint = (hazards.waypoints == state.configuration[:, None]).any(-1)
    intact = (state.configuration > 0) & (state.malfunction == 0)
    lengths, strikes = jnp.zeros_like(plain), state.strikes
    for index, where in enumerate(hazards.where):
        odds, shortest, spread = hazards.odds[index], hazards.shortest[index], hazards.spread[index]
        drawn = draw_lengths(jax.random.fold_in(key, index), state, odds, shortest, spread)
        exposed = (
            (where == ANYWHERE)
            | ((where == ON_MAP) & state.on_map)
            | ((where == AT_WAYPOINT) & (state.status == STOPPED) & at_waypoint)
        )
        begun = state.time + 1 >= hazards.earliest[index]
        hit = intact & (lengths == 0) & exposed & begun & (drawn > 0)
        hit &= strikes[index] + hit.cumsum() <= hazards.most[index]  # Lower indices come first.
        lengths, strikes = jnp.where(hit, drawn, lengths), strikes.at[index].add(hit.sum())
    return state._replace(strikes=strikes), jnp.where(lengths > 0, lengths, plain)
