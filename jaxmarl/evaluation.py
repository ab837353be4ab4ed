"""Scores players on fixed episodes without exploration, in JAX worlds and host worlds alike."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from .envs import Environment, World
from .envs.base import random_actions
from .players import Player, baseline_player, mixed_player, play, trained_player

BLOCK = 256  # episodes played at once, which bounds memory
HOST_BLOCK = 16

Scores = dict[str, np.ndarray]


class Referee:
    """Plays the same episodes with each of several casts, which `player_of` turns into players."""

    def __init__(
        self,
        env: World,
        episodes: int,
        seed: int,
        player_of: Callable[[World, Any], Player],
        workers: int = 0,
    ) -> None:
        blocks = -(-episodes // (BLOCK if isinstance(env, Environment) else HOST_BLOCK))
        self._numbers = np.arange(blocks * -(-episodes // blocks), dtype=np.int32).reshape(
            blocks, -1
        )
        self.episodes = episodes
        self.close: Callable[[], None] = lambda: None
        self._play: Callable[[Any, np.ndarray], Any]
        if isinstance(env, Environment):

            def play_cast(env: Environment, cast: Any, numbers: jax.Array) -> Any:
                return play(env, player_of(env, cast), np.uint32(seed), numbers)

            self._play = functools.partial(jax.jit(jax.vmap(play_cast, (None, 0, None))), env)
        else:
            from .host_players import HostEpisodes

            host = HostEpisodes(env, self._numbers.shape[1], seed, player_of, workers)
            self._play, self.close = host.play, host.pool.close

    def __call__(self, casts: Any) -> Scores:
        """The leaves of `casts` are [casts, ...], and each result is [casts, episodes]."""
        results = [jax.device_get(self._play(casts, block)) for block in self._numbers]
        return jax.tree.map(
            lambda *parts: np.concatenate(parts, -1, dtype=float)[:, : self.episodes], *results
        )


def score(env: World, player: Player, episodes: int, seed: int) -> Scores:
    with contextlib.closing(Referee(env, episodes, seed, lambda *_: player)) as referee:
        return {name: values[0] for name, values in referee(np.zeros(1)).items()}


class Evaluation(NamedTuple):
    """Each array is [runs]."""

    figures: Scores
    rank: np.ndarray  # on a scale that all runs share
    lead: np.ndarray | None  # between teams: over the run's best policy, played head to head


class TrainingEvaluator:
    """Scores every run's policy, always on the same episodes."""

    SEED = 2**32 - 1  # No user seed reaches it, so `eval` plays other episodes.
    CURRENT, BEST, RANDOM = range(3)  # whom an agent follows

    def __init__(
        self, env: World, episodes: int, act: Callable[..., jax.Array], workers: int = 0
    ) -> None:
        def player_of(env: World, cast: Any) -> Player:
            params, best, follows = cast
            player = trained_player(env, functools.partial(act, params))
            if len(env.spec.teams) > 1:
                rival = trained_player(env, functools.partial(act, best))
                player = mixed_player(player, rival, follows == self.BEST)
            return mixed_player(player, baseline_player(random_actions), follows == self.RANDOM)

        self.env = env.held_out(1)
        self.referee = Referee(self.env, episodes, self.SEED, player_of, workers)

    def random_return(self, params: Any) -> float:
        if not isinstance(self.env, Environment):  # There, each run costs its own time.
            params = jax.tree.map(lambda leaf: leaf[:1], params)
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
        follows = np.where(np.isin(np.arange(self.env.spec.num_agents), team), own, others)
        follows = np.tile(follows, (len(jax.tree.leaves(params)[0]), 1))
        return {name: x.mean(-1) for name, x in self.referee((params, best, follows)).items()}
