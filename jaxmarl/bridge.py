"""Host simulators inside the compiled loop: one ordered callback a step, for all of a device's."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

from .collect import Collection, Episodes, Explore, StepCollector, select, step_totals, store
from .envs import Observation, StepOutput
from .envs.host import HostWorld
from .envs.host.pool import Pool
from .envs.host.simulator import Step, Summary
from .replay import Replay
from .totals import Totals, episode_summary, zeroed


class Bridge:
    """Owns this process's training simulators: a pool for each device, started on first use.

    An exception must not pass through the compiled loop, whose donated state would be lost. So it
    is kept in `error`, and the loop is told to store nothing and to stop.
    """

    def __init__(self, world: HostWorld, num_envs: int, workers_per_pool: int) -> None:
        self.world, self.num_envs, self.workers = world, num_envs, workers_per_pool
        self.error: BaseException | None = None
        self._pools: dict[int, Pool] = {}

    def call(self, method: str, lane: jax.Array, *arguments: jax.Array) -> tuple[Any, jax.Array]:
        """Calls each simulator of one lane, and tells whether that failed. To be vmapped."""
        step = _step_shapes(self.world, self.num_envs)
        shapes = step if method == "step" else step.following, jax.ShapeDtypeStruct((), bool)

        def for_lanes(count: int, _: Any, *batched: jax.Array) -> Any:
            wide = jax.tree.map(lambda x: jax.ShapeDtypeStruct((count, *x.shape), x.dtype), shapes)
            serve = functools.partial(self._serve, method, wide)
            results = io_callback(serve, wide, *batched, ordered=True)
            return results, jax.tree.map(lambda _: True, results)

        # JAX refuses to vmap an ordered callback, and would repeat an unordered one for each lane.
        once: Callable[..., Any] = jax.custom_batching.custom_vmap(lambda *_: zeroed(shapes))
        once.def_vmap(for_lanes)  # type: ignore[attr-defined]
        return once(lane, *arguments)

    def _serve(self, method: str, shapes: Any, *arguments: jax.Array) -> Any:
        lanes, *rest = map(np.asarray, arguments)
        try:
            if self.error is None:
                if (first := int(lanes[0])) not in self._pools:
                    self._pools[first] = Pool(self.world, len(lanes) * self.num_envs, self.workers)
                flat = [np.array(x).reshape(-1, *x.shape[2:]) for x in rest]
                results = self._pools[first].call_all(method, *flat), np.zeros(len(lanes), bool)
                return jax.tree.map(lambda x, like: x.reshape(like.shape), results, shapes)
        except BaseException as error:
            self.error = error
        nothing = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes[0])
        return nothing, np.ones(len(lanes), bool)

    def close(self) -> None:
        while self._pools:
            self._pools.popitem()[1].close()


def _step_shapes(world: HostWorld, envs: int) -> Step:
    spec = world.spec

    def each(dtype: Any, *shape: int) -> Any:
        return jax.ShapeDtypeStruct((envs, *shape), dtype)

    flags = each(bool, spec.num_agents)
    seen = each(spec.obs_dtype, spec.num_agents, *spec.obs_shape)
    obs = Observation(seen, each(bool, *spec.action_mask.shape), flags)
    out = StepOutput(obs, each(np.float32, spec.num_agents), flags, each(bool))
    return Step(out, Summary(flags, each(np.float32, len(world.reported))), obs, each(bool))


@dataclasses.dataclass(frozen=True)
class HostCollector(StepCollector):
    """The simulators reset themselves, with seeds from the loop's keys."""

    bridge: Bridge
    lane: jax.Array

    def first_episodes(self, key: jax.Array) -> tuple[Episodes, jax.Array]:
        obs, failed = self.bridge.call("reset", self.lane, self._seeds(key))
        return Episodes(None, obs, jnp.zeros(obs.active.shape, jnp.float32)), failed

    def collect(
        self, explore: Explore, key: jax.Array, collection: Collection, replay: Replay
    ) -> tuple[Collection, Replay, dict[str, Totals]]:
        action_key, reset_key = jax.random.split(key)
        actions = explore(collection.episodes.obs, action_key, collection.heads)
        # A run that has turned NaN must not take the other runs' simulators with it.
        sent = jnp.nan_to_num(actions)
        step, failed = self.bridge.call("step", self.lane, sent, self._seeds(reset_key))
        out, returns = step.out, collection.episodes.returns + step.out.reward
        replay, rows = store(
            replay, collection.rows, actions, out, step.following, step.restarts, ~failed
        )
        summary = jax.vmap(episode_summary, (None, 0, 0))(self.env, step.summary, returns)
        totals = {
            "episodes": Totals.of(summary, out.done),
            "steps": step_totals(out.reward, out.obs.agents),
        }
        episodes = Episodes(None, step.following, select(out.done, 0 * returns, returns))
        heads = self.next_heads(key, collection, out)
        return Collection(episodes, rows, heads, failed), replay, totals

    def _seeds(self, key: jax.Array) -> jax.Array:
        return jax.random.bits(key, (self.num_envs,), jnp.uint32) >> 1  # Some take only 31 bits.
