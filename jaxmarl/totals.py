"""Running sums on the device, which the host turns into means for each log line."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .envs import World


class Totals(NamedTuple):
    sums: dict[str, jax.Array]
    entries: jax.Array

    @classmethod
    def of(cls, values: dict[str, jax.Array], counted: Any = True) -> "Totals":
        """Sums the entries of each array where `counted` holds."""
        sums = {name: jnp.where(counted, x, 0).sum(dtype=jnp.float32) for name, x in values.items()}
        return cls(sums, jnp.sum(counted, dtype=jnp.float32))

    def means(self, run: int) -> dict[str, float]:
        """On the host, where each array has a leading axis of runs, and one of shards."""
        count = self.entries[run].sum()
        return {name: float(x[run].sum() / count) for name, x in self.sums.items()} if count else {}


def added(totals: Any, more: Any) -> Any:
    return jax.tree.map(jnp.add, totals, more)


def zeroed(shapes: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)


def episode_summary(env: World, last_state: Any, returns: jax.Array) -> dict[str, jax.Array]:
    """The figures of one finished episode, from each agent's return."""
    present, teams = env.present(last_state), env.spec.teams
    summary = {"return": returns.mean(where=present), "return_sum": returns.sum(where=present)}
    if len(teams) > 1:
        summary |= {f"return/{team}": returns[jnp.array(own)].mean() for team, own in teams.items()}
    return summary | env.outcome(last_state)
