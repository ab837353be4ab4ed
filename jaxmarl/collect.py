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


def begin(env: Environment, keys: jax.Array) -> Episodes:
    state, obs = jax.vmap(env.reset)(keys)
    return Episodes(state, obs, jnp.zeros(obs.active.shape))


def step_and_reset(
    env: Environment, key: jax.Array, episodes: Episodes, actions: jax.Array
) -> tuple[Episodes, StepOutput, Totals]:
    """The only place where training resets. The output keeps the true last observation."""
    step_keys, reset_keys = world_keys(key, 2, len(actions))
    state, out = jax.vmap(env.step)(step_keys, episodes.state, actions)
    episodes = Episodes(state, out.obs, episodes.returns + out.reward)

    def restart() -> tuple[Episodes, Totals]:
        summary = jax.vmap(episode_summary, (None, 0, 0))(env, state, episodes.returns)
        return select(out.done, begin(env, reset_keys), episodes), Totals.of(summary, out.done)

    # Most steps end no episode. Asking all runs at once keeps this a real branch under vmap.
    any_done = jax.lax.pmax(out.done.any().astype(jnp.int32), RUNS) > 0
    nothing = zeroed(jax.eval_shape(restart)[1])
    episodes, finished = jax.lax.cond(any_done, restart, lambda: (episodes, nothing))
    return episodes, out, finished


def step_totals(out: StepOutput) -> Totals:
    """The mean reward. It turns NaN with any observation too, so a spoilt replay is never saved."""
    sound = jnp.isfinite(out.obs.agents).all()
    return Totals.of({"reward": jnp.where(sound, out.reward.mean(), jnp.nan)})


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
        action_key, step_key = jax.random.split(key)
        actions = explore(collection.episodes.obs, action_key)
        episodes, out, finished = step_and_reset(self.env, step_key, collection.episodes, actions)

        # Every next observation, followed by the first one of each new episode.
        both = jax.tree.map(lambda *parts: jnp.concatenate(parts), out.obs, episodes.obs)
        replay, rows = replay.append(both, jnp.concatenate([jnp.ones_like(out.done), out.done]))
        next_rows, first_rows = jnp.split(rows, 2)
        replay = replay.link(
            collection.rows, Outcome(actions, out.reward, ~out.terminated), next_rows
        )
        rows = jnp.where(out.done, first_rows, next_rows)
        totals = {"episodes": finished, "steps": step_totals(out)}
        return Collection(episodes, rows), replay, totals
