"""Plays whole episodes without exploration, and scores them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .collect import Episodes, begin, select
from .envs import Environment, Observation
from .envs.base import Baseline, random_actions
from .keys import root_key, world_keys
from .totals import added, episode_summary, zeroed

BLOCK = 256  # episodes played at once, which bounds memory

# (env, keys, states, observations) -> actions, each with a leading axis of episodes
Player = Callable[[Environment, jax.Array, Any, Observation], jax.Array]
Scores = dict[str, np.ndarray]


def baseline_player(baseline: Baseline) -> Player:
    return jax.vmap(baseline, (None, 0, 0, 0))


def mixed_player(first: Player, second: Player, use_second: Any) -> Player:
    """The agents marked in `use_second` [agents] follow the second player."""

    def player(*situation: Any) -> jax.Array:
        choices = [one(*situation).swapaxes(0, 1) for one in (second, first)]
        return select(jnp.asarray(use_second), *choices).swapaxes(0, 1)

    return player


def _keys(seed: Any, numbers: jax.Array, time: Any) -> jax.Array:
    """[2, episodes]. An episode's draws depend only on `seed` and its number."""

    def pair(number: jax.Array) -> jax.Array:
        episode_key = jax.random.fold_in(root_key(seed), number)
        return world_keys(jax.random.fold_in(episode_key, time), 2)

    return jax.vmap(pair, out_axes=1)(numbers)


def _step(
    env: Environment, player: Player, keys: jax.Array, episodes: Episodes
) -> tuple[Episodes, jax.Array]:
    actions = player(env, keys[0], episodes.state, episodes.obs)
    state, out = jax.vmap(env.step)(keys[1], episodes.state, actions)
    return Episodes(state, out.obs, episodes.returns + out.reward), out.done


def episode_states(env: Environment, player: Player, seed: int) -> list[Any]:
    """Every state of the first episode that `score` plays with this seed."""
    keys = jax.jit(lambda time: _keys(np.uint32(seed), jnp.zeros(1, jnp.int32), time))
    step = jax.jit(_step, static_argnums=1)
    episodes, done = jax.jit(begin)(env, keys(0)[0]), False
    states = [jax.device_get(episodes.state)]
    while not done and len(states) <= env.max_steps:
        episodes, done = step(env, player, keys(len(states)), episodes)
        states.append(jax.device_get(episodes.state))
    return [jax.tree.map(lambda leaf: leaf[0], state) for state in states]


def play(env: Environment, player: Player, seed: Any, numbers: jax.Array) -> dict[str, jax.Array]:
    """The figures of each episode."""

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        time, over, episodes, events = carry
        stepped, done = _step(env, player, _keys(seed, numbers, time), episodes)
        more = added(events, jax.vmap(env.events)(stepped.state))
        return time + 1, over | done, *select(over, (episodes, events), (stepped, more))

    def running(carry: tuple[Any, ...]) -> jax.Array:
        time, over, *_ = carry
        return (time <= env.max_steps) & ~over.all()

    episodes = begin(env, _keys(seed, numbers, 0)[0])
    shapes = jax.eval_shape(jax.vmap(env.events), episodes.state)
    events = {name: zeros.astype(jnp.float32) for name, zeros in zeroed(shapes).items()}
    start = 1, jnp.zeros(len(numbers), bool), episodes, events
    _, _, episodes, events = jax.lax.while_loop(running, step, start)
    return jax.vmap(episode_summary, (None, 0, 0))(env, episodes.state, episodes.returns) | events


def in_blocks(play_block: Callable[[np.ndarray], Any], episodes: int) -> Scores:
    """Plays episodes 0 to `episodes` - 1 in equal blocks. They form the last axis of the result."""
    blocks = -(-episodes // BLOCK)
    numbers = np.arange(blocks * -(-episodes // blocks), dtype=np.int32).reshape(blocks, -1)
    results = [jax.device_get(play_block(block)) for block in numbers]
    return jax.tree.map(
        lambda *parts: np.concatenate(parts, -1, dtype=float)[..., :episodes], *results
    )


def score(env: Environment, player: Player, episodes: int, seed: int) -> Scores:
    compiled = jax.jit(lambda env, numbers: play(env, player, np.uint32(seed), numbers))
    return in_blocks(functools.partial(compiled, env), episodes)


class TrainingEvaluator:
    """Scores every run's policy, always on the same episodes."""

    SEED = np.uint32(2**32 - 1)  # No user seed reaches it, so `eval` plays other episodes.

    def __init__(self, env: Environment, episodes: int, act: Callable[..., jax.Array]) -> None:
        self.env, self.episodes = env, episodes

        def play_run(params: Any, env: Environment, at_random: Any, numbers: Any) -> Any:
            def trained(env: Environment, keys: Any, state: Any, obs: Observation) -> jax.Array:
                return act(params, obs)

            player = mixed_player(trained, baseline_player(random_actions), at_random)
            return play(env, player, self.SEED, numbers)

        self._play = jax.jit(jax.vmap(play_run, (0, None, None, None)))

    def means(self, params: Any, at_random: np.ndarray) -> Scores:
        """Each figure as [runs], with the agents marked in `at_random` playing at random."""
        scores = in_blocks(
            functools.partial(self._play, params, self.env, at_random), self.episodes
        )
        return {name: values.mean(-1) for name, values in scores.items()}

    def random_return(self, params: Any) -> float:
        return float(self.means(params, np.ones(self.env.spec.num_agents, bool))["return"][0])

    def __call__(self, params: Any) -> tuple[Scores, np.ndarray]:
        """The figures, and the one by which policies are ranked."""
        agents, teams = np.arange(self.env.spec.num_agents), self.env.spec.teams
        means = self.means(params, np.zeros(len(agents), bool))
        if len(teams) == 1:
            return means, means[self.env.objective]
        # One team's gain is another's loss, so each is ranked against opponents that never change.
        against_random = {
            f"vs_random/{team}": self.means(params, ~np.isin(agents, own))[f"return/{team}"]
            for team, own in teams.items()
        }
        rank = np.mean(list(against_random.values()), axis=0)
        return means | against_random | {"vs_random": rank}, rank
