"""Steps a batch of environments, resets the finished ones, and fills the replay."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .envs import Environment, Observation, StepOutput
from .keys import world_keys
from .replay import Outcome, Replay
from .totals import Totals, episode_summary, zeroed

RUNS = "runs"  # the name of the vmapped axis of independent runs

Explore = Callable[[Observation, jax.Array], jax.Array]


class Episodes(NamedTuple):
    """The episode under way in each environment."""

    state: Any
    obs: Observation
    returns: jax.Array  # [envs, agents] so far


def select(condition: jax.Array, chosen: Any, otherwise: Any) -> Any:
    """Picks between two batched pytrees, row by row."""
    return jax.tree.map(
        jax.vmap(jnp.where), jax.tree.map(lambda _: condition, chosen), chosen, otherwise
    )


def _carried(obs: Observation) -> Observation:
    """Where agents are observed only when they decide, the compiler may drop the rest."""
    return obs if obs.choices is None else obs._replace(agents=jnp.zeros((*obs.active.shape, 0)))


def begin(env: Environment, keys: jax.Array, numbers: jax.Array | None = None) -> Episodes:
    """Evaluation's episodes have numbers."""
    if numbers is None:
        state, obs = jax.vmap(env.reset)(keys)
    else:
        state, obs = jax.vmap(env.reset_episode)(keys, numbers)
    return Episodes(state, _carried(obs), jnp.zeros(obs.active.shape))


def step(
    env: Environment, keys: jax.Array, episodes: Episodes, actions: jax.Array
) -> tuple[Episodes, StepOutput]:
    state, out = jax.vmap(env.step)(keys, episodes.state, actions)
    return Episodes(state, _carried(out.obs), episodes.returns + out.reward), out


def reset_finished(
    env: Environment, key: jax.Array, episodes: Episodes, done: jax.Array
) -> tuple[Episodes, Totals]:
    """The only place where training resets. Also sums up the episodes that it ends."""

    def restart() -> tuple[Episodes, Totals]:
        summary = jax.vmap(episode_summary, (None, 0, 0))(env, episodes.state, episodes.returns)
        fresh = begin(env, world_keys(key, len(done)))
        return select(done, fresh, episodes), Totals.of(summary, done)

    # Most steps end no episode. Asking all runs at once keeps this a real branch under vmap.
    any_done = jax.lax.pmax(done.any().astype(jnp.int32), RUNS) > 0
    nothing = zeroed(jax.eval_shape(restart)[1])
    return jax.lax.cond(any_done, restart, lambda: (episodes, nothing))


def step_totals(reward: jax.Array, observed: jax.Array) -> Totals:
    """The mean reward. It turns NaN with any observation too, so a spoilt replay is never saved."""
    return Totals.of({"reward": jnp.where(jnp.isfinite(observed).all(), reward.mean(), jnp.nan)})


class Collection(NamedTuple):
    episodes: Episodes
    rows: jax.Array  # [envs] where the replay holds each current observation


@dataclasses.dataclass(frozen=True)
class StepCollector:
    """One transition for each step of each environment, all agents together."""

    env: Environment
    num_envs: int

    def init(self, explore: Explore, key: jax.Array, capacity: int) -> tuple[Collection, Replay]:
        episodes = begin(self.env, world_keys(key, self.num_envs))
        action = jax.eval_shape(explore, episodes.obs, key)
        example = Outcome(action, episodes.returns, episodes.obs.active)
        replay = Replay.create(capacity, episodes.obs, example)
        replay, rows = replay.append(episodes.obs, jnp.ones(self.num_envs, bool))
        return Collection(episodes, rows), replay

    def collect(
        self, explore: Explore, key: jax.Array, collection: Collection, replay: Replay
    ) -> tuple[Collection, Replay, dict[str, Totals]]:
        action_key, step_key, reset_key = jax.random.split(key, 3)
        actions = explore(collection.episodes.obs, action_key)
        episodes, out = step(
            self.env, world_keys(step_key, self.num_envs), collection.episodes, actions
        )
        episodes, finished = reset_finished(self.env, reset_key, episodes, out.done)

        # Every next observation, followed by the first one of each new episode.
        both = jax.tree.map(lambda *parts: jnp.concatenate(parts), out.obs, episodes.obs)
        replay, rows = replay.append(both, jnp.concatenate([jnp.ones_like(out.done), out.done]))
        next_rows, first_rows = jnp.split(rows, 2)
        replay = replay.link(
            collection.rows, Outcome(actions, out.reward, ~out.terminated), next_rows
        )
        rows = jnp.where(out.done, first_rows, next_rows)
        totals = {"episodes": finished, "steps": step_totals(out.reward, out.obs.agents)}
        return Collection(episodes, rows), replay, totals
