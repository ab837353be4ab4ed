"""Plays, records and draws episodes of a JAX world."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from PIL.Image import Image

from ..envs import Environment, InputError, StepOutput, World
from ..envs.backend import is_cpu, jit_large
from ..envs.base import random_actions
from .acting import select
from .arena import Arena, EvenSample, Recording, Row
from .episodes import Episodes, begin, step
from .players import Player, baseline_player, episode_keys
from .totals import added, episode_summary, is_figure, zeroed

BLOCK, BLOCK_ON_ACCELERATOR = 256, 4096  # episodes played at once, at most
# Pairs of agents in one block, over all episodes and players. Memory grows with them.
BLOCK_PAIRS = 2**22


def _begin(env: Environment, player: Player, keys: jax.Array, numbers: jax.Array) -> Episodes:
    episodes = begin(env, keys[0], numbers)
    return episodes._replace(memory=player.first_memory(episodes.obs))


def _step(
    env: Environment, player: Player, keys: jax.Array, episodes: Episodes
) -> tuple[Episodes, StepOutput, jax.Array]:
    actions, memory = player.act(env, keys[0], episodes)
    return *step(env, keys[1], episodes, actions, memory), actions


def play(env: Environment, player: Player, seed: int, numbers: jax.Array) -> dict[str, jax.Array]:
    """Plays the episodes of these numbers to their end, and gives the figures of each."""
    keys = functools.partial(episode_keys, np.uint32(seed), numbers)

    def events_in(state: Any) -> dict[str, jax.Array]:
        return {name: x.astype(jnp.float32) for name, x in jax.vmap(env.events)(state).items()}

    def advance(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        time, over, episodes, events = carry
        stepped, out, _ = _step(env, player, keys(time), episodes)
        more = added(events, events_in(stepped.state))
        return time + 1, over | out.done, *select(over, (episodes, events), (stepped, more))

    def running(carry: tuple[Any, ...]) -> jax.Array:
        time, over, *_ = carry
        return (time <= env.max_steps) & ~over.all()

    episodes = _begin(env, player, keys(0), numbers)
    events = zeroed(jax.eval_shape(events_in, episodes.state))
    start = 1, jnp.zeros(len(numbers), bool), episodes, events
    _, _, episodes, events = jax.lax.while_loop(running, advance, start)
    summary = jax.vmap(episode_summary, (None, 0, 0))(env, episodes.state, episodes.returns)
    return summary | jax.vmap(env.diagnosis)(episodes.state, events)


def figure_names(env: World) -> list[str]:
    """Names the figures that `play` gives in a JAX world, without playing."""
    at_random = functools.partial(play, player=baseline_player(random_actions), seed=0)
    return list(filter(is_figure, jax.eval_shape(at_random, env, numbers=jnp.arange(1))))


class JaxArena(Arena):
    world: Environment
    default_episodes = 1000

    @functools.cached_property
    def _play(self) -> Any:
        def play_one(env: Environment, params: Any, numbers: jax.Array) -> dict[str, jax.Array]:
            return play(env, self.player_of(params), self.seed, numbers)

        return jit_large(jax.vmap(play_one, (None, 0, None)))

    def most_episodes(self, players: int) -> int:
        fitting = max(BLOCK_PAIRS // (players * self.world.spec.num_agents**2), 1)
        return min(fitting, BLOCK if is_cpu() else BLOCK_ON_ACCELERATOR)

    def compile(self, params: Any, numbers: np.ndarray) -> jax.stages.Compiled:
        self._play = self._play.lower(self.world, params, numbers).compile()
        return self._play

    def play(self, params: Any, numbers: np.ndarray) -> dict[str, chex.Array]:
        return self._play(self.world, params, numbers)

    def record(self, steps: int, num_envs: int, frames: bool) -> Recording:
        player, no = self.player_of(None), np.zeros(num_envs, bool)

        def run(env: Environment) -> Any:
            keys = functools.partial(episode_keys, np.uint32(self.seed), jnp.arange(num_envs))

            def start(time: chex.Numeric) -> tuple[Episodes, Row]:
                state, obs = jax.vmap(env.reset)(keys(time)[1])
                zeros = jnp.zeros(obs.active.shape)
                episodes = Episodes(state, obs, zeros, player.first_memory(obs))
                return episodes, Row(obs, zeros, no, no)

            def advance(carry: tuple[Episodes, Any], time: jax.Array) -> Any:
                before, row = carry
                after, out, actions = _step(env, player, keys(time), before)
                next_row = Row(out.obs, out.reward, out.done, out.truncated)
                following = select(row.done, start(time), (after._replace(obs=out.obs), next_row))
                return following, (row, actions, frames and before.state)

            return jax.lax.scan(advance, start(0), jnp.arange(1, steps + 1))[1]

        rows, actions, states = jax.device_get(jax.jit(run)(self.world))
        return Recording(rows, actions, self._frames(states, rows.done) if frames else None)

    def _frames(self, states: Any, done: np.ndarray) -> np.ndarray:
        def state_at(time: Any, slot: int) -> Any:
            return jax.tree.map(lambda leaf: leaf[time, slot], states)

        columns = []
        for slot, ends in enumerate(done.T):
            episodes = np.split(np.arange(len(done)), np.flatnonzero(ends[:-1]) + 1)
            drawn = [
                self.world.draw([state_at(time, slot) for time in times]) for times in episodes
            ]
            columns.append([image for images in drawn for image in images])
        size = columns[0][0].size  # Maps may differ in size.
        rows = zip(*columns, strict=True)
        return np.array([[one.convert("RGB").resize(size) for one in row] for row in rows])

    def states(self, last: int | None = None) -> Iterator[Any]:
        """Gives each state of one episode, up to step `last`. The seed also picks the map."""
        env, player = self.world, self.player_of(None)
        keys = jax.jit(functools.partial(episode_keys, np.uint32(self.seed), np.zeros(1, np.int32)))
        advance, done = jax.jit(_step, static_argnums=1), False
        episodes = jax.jit(_begin, static_argnums=1)(env, player, keys(0), np.uint32([self.seed]))
        for time in itertools.count():
            yield jax.tree.map(lambda leaf: leaf[0], jax.device_get(episodes.state))
            if done or time in (last, env.max_steps):
                return
            episodes, out, _ = advance(env, player, keys(time + 1), episodes)
            done = bool(out.done[0])

    def draw(self, last: int | None) -> tuple[list[Image], int]:
        sample = EvenSample()
        for time, state in enumerate(self.states(last)):
            if is_sampled := sample.wants(time):
                sample.add(state)
        if not is_sampled:
            sample.add(state)
        try:
            return self.world.draw(sample.items), time
        except NotImplementedError as error:
            raise InputError(str(error)) from None
