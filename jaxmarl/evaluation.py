"""Plays whole episodes without exploration, and scores them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .collect import Episodes, begin, select, step
from .decisions import decision_player
from .envs import Environment, Observation
from .envs.base import Baseline, DecisionWorld, random_actions
from .keys import root_key, world_keys
from .totals import added, episode_summary, zeroed

BLOCK = 256  # episodes played at once, which bounds memory

# (env, keys, states, observations) -> actions, each with a leading axis of episodes
Player = Callable[[Environment, jax.Array, Any, Observation], jax.Array]
Scores = dict[str, np.ndarray]


def baseline_player(baseline: Baseline) -> Player:
    return jax.vmap(baseline, (None, 0, 0, 0))


def trained_player(env: Environment, act: Callable[[Observation], jax.Array]) -> Player:
    """`act` is the algorithm's, with its parameters."""
    if isinstance(env, DecisionWorld):
        return decision_player(act)
    return lambda env, keys, states, obs: act(obs)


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
    episodes, out = step(env, keys[1], episodes, actions)
    return episodes, out.done


def episode_states(env: Environment, player: Player, seed: int) -> list[Any]:
    """Every state of one episode. The seed also picks the map, where there are several."""
    keys = jax.jit(lambda time: _keys(np.uint32(seed), jnp.zeros(1, jnp.int32), time))
    advance = jax.jit(_step, static_argnums=1)
    episodes, done = jax.jit(begin)(env, keys(0)[0], np.array([seed], np.uint32)), False
    states = [jax.device_get(episodes.state)]
    while not done and len(states) <= env.max_steps:
        episodes, done = advance(env, player, keys(len(states)), episodes)
        states.append(jax.device_get(episodes.state))
    return [jax.tree.map(lambda leaf: leaf[0], state) for state in states]


def play(env: Environment, player: Player, seed: Any, numbers: jax.Array) -> dict[str, jax.Array]:
    """The figures of each episode."""

    def advance(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        time, over, episodes, events = carry
        stepped, done = _step(env, player, _keys(seed, numbers, time), episodes)
        more = added(events, jax.vmap(env.events)(stepped.state))
        return time + 1, over | done, *select(over, (episodes, events), (stepped, more))

    def running(carry: tuple[Any, ...]) -> jax.Array:
        time, over, *_ = carry
        return (time <= env.max_steps) & ~over.all()

    episodes = begin(env, _keys(seed, numbers, 0)[0], numbers)
    shapes = jax.eval_shape(jax.vmap(env.events), episodes.state)
    events = {name: zeros.astype(jnp.float32) for name, zeros in zeroed(shapes).items()}
    start = 1, jnp.zeros(len(numbers), bool), episodes, events
    _, _, episodes, events = jax.lax.while_loop(running, advance, start)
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


class Evaluation(NamedTuple):
    """Each array is [runs]."""

    figures: Scores
    rank: np.ndarray  # on a scale that all runs share
    lead: np.ndarray | None  # between teams: over the run's best policy, played head to head


class TrainingEvaluator:
    """Scores every run's policy, always on the same episodes."""

    SEED = np.uint32(2**32 - 1)  # No user seed reaches it, so `eval` plays other episodes.
    CURRENT, BEST, RANDOM = range(3)  # whom an agent follows

    def __init__(self, env: Environment, episodes: int, act: Callable[..., jax.Array]) -> None:
        self.env, self.episodes = env.held_out(1), episodes

        def play_run(params: Any, best: Any, env: Environment, cast: Any, numbers: Any) -> Any:
            player = trained_player(env, functools.partial(act, params))
            if len(env.spec.teams) > 1:
                rival = trained_player(env, functools.partial(act, best))
                player = mixed_player(player, rival, cast == self.BEST)
            player = mixed_player(player, baseline_player(random_actions), cast == self.RANDOM)
            return play(env, player, self.SEED, numbers)

        self._play = jax.jit(jax.vmap(play_run, (0, 0, None, None, None)))

    def random_return(self, params: Any) -> float:
        return float(self._means(params, params, self.RANDOM, self.RANDOM)["return"][0])

    def __call__(self, params: Any, best: Any) -> Evaluation:
        figures = self._means(params, best, self.CURRENT, self.CURRENT)
        teams = self.env.spec.teams
        if len(teams) == 1:
            return Evaluation(figures, figures[self.env.objective], None)

        def team_return(team: str, own: int, others: int) -> np.ndarray:
            return self._means(params, best, own, others, teams[team])[f"return/{team}"]

        # One team's gain is another's loss, so returns in self-play do not show who got better.
        fixed = {
            f"vs_random/{team}": team_return(team, self.CURRENT, self.RANDOM) for team in teams
        }
        leads = [
            team_return(team, self.CURRENT, self.BEST) - team_return(team, self.BEST, self.CURRENT)
            for team in teams
        ]
        rank, lead = np.mean(list(fixed.values()), axis=0), np.mean(leads, axis=0)
        return Evaluation(figures | fixed | {"vs_best": lead}, rank, lead)

    def _means(self, params: Any, best: Any, own: int, others: int, team: Any = ()) -> Scores:
        cast = np.where(np.isin(np.arange(self.env.spec.num_agents), team), own, others)
        play_block = functools.partial(self._play, params, jax.device_put(best), self.env, cast)
        return {name: x.mean(-1) for name, x in in_blocks(play_block, self.episodes).items()}
