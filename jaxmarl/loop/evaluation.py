"""Scores players on fixed episodes without exploration, in JAX worlds and host worlds alike."""

import contextlib
import dataclasses
import os
from typing import Any, NamedTuple

import jax
import numpy as np

from ..envs import World
from ..envs.base import random_actions
from ..networks.groups import Params
from .acting import Actor
from .drivers import driver_for
from .players import Player, PlayerOf, baseline_player, mixed_player, unless_idle
from .totals import in_common, is_figure, took_part_key

# Each figure's episodes. A team's return is masked in those in which none of it took part.
Scores = dict[str, np.ma.MaskedArray]


def episodes_for(env: World, asked: int) -> int:
    """Rounds a count up, so that each of the world's files is played equally often."""
    files = len(env.files()) or 1
    return -(-asked // files) * files


def describe_episodes(env: World, episodes: int) -> str:
    """Gives words such as "1,000 episodes, 4 on each of the 250 files in /data/test"."""
    words, files = f"{episodes:,} episode{'' if episodes == 1 else 's'}", env.files()
    if len(files) > 1:
        place = os.path.commonpath(files)
        return f"{words}, {episodes // len(files):,} on each of the {len(files):,} files in {place}"
    return f"{words} of {files[0]}" if files else words


def mean_of_episodes(values: np.ma.MaskedArray) -> np.ma.MaskedArray:
    """Averages over the last axis. NumPy's own masked mean would hide a NaN."""
    counts = values.count(-1)
    return np.ma.masked_array(values.filled(0).sum(-1) / np.maximum(counts, 1), counts == 0)


def means(scores: Scores) -> dict[str, float]:
    """Averages over the episodes. A figure that counts in none of them is left out."""
    return {name: float(mean_of_episodes(x)) for name, x in scores.items() if x.count()}


class Evaluator:
    """Plays the same episodes with each of several players, made by `player_of`."""

    def __init__(
        self,
        env: World,
        episodes: int,
        seed: int,
        player_of: PlayerOf,
        workers: int = 0,
        players: int = 1,
    ) -> None:
        self.arena, self.episodes = driver_for(env).arena(env, player_of, seed, workers), episodes
        blocks = -(-episodes // self.arena.most_episodes(players))
        size = -(-episodes // blocks)
        self.numbers = np.arange(blocks * size, dtype=np.int32).reshape(blocks, size)

    def __call__(self, params: Any) -> Scores:
        """Gives each figure as [players, episodes]. The arrays in `params` are [players, ...]."""
        results = [jax.device_get(self.arena.play(params, block)) for block in self.numbers]
        whole = jax.tree.map(
            lambda *parts: np.concatenate(parts, -1, dtype=float)[:, : self.episodes],
            *in_common(results),
        )
        return {
            name: np.ma.masked_array(values, whole.get(took_part_key(name), 1) == 0)
            for name, values in whole.items()
            if is_figure(name)
        }

    def close(self) -> None:
        self.arena.close()


def trained_player(env: World, actor: Actor) -> Player:
    """Has an actor play in the way that is quickest in this world."""
    return driver_for(env).player(actor)


def score(env: World, player: Player, episodes: int, seed: int) -> Scores:
    """Gives each figure of one player, as [episodes]."""
    with contextlib.closing(Evaluator(env, episodes, seed, lambda _: player)) as evaluator:
        return {name: values[0] for name, values in evaluator(np.zeros(1)).items()}


class Evaluation(NamedTuple):
    """Each array is [runs]."""

    figures: Scores
    rank: np.ndarray  # on a scale that all runs share
    lead: np.ndarray | None  # between teams: over the run's best policy, played head to head


class TrainingEvaluator:
    """Scores every run's policy, always on the same episodes.

    `actors` has the rates [runs] in which the runs differ. Each call gives it their weights.
    """

    SEED = 2**32 - 1  # No user seed reaches it, so `eval` plays other episodes.
    CURRENT, BEST, RANDOM = range(3)  # whom an agent follows

    def __init__(
        self, env: World, episodes: int, actors: Actor, workers: int = 0, runs: int = 1
    ) -> None:
        def player_of(line_up: tuple[Actor, Actor, jax.Array]) -> Player:
            current, best, follows = line_up
            player = trained_player(env, current)
            if len(env.spec.teams) > 1:
                player = mixed_player(player, trained_player(env, best), follows == self.BEST)
            is_random = follows == self.RANDOM
            if not driver_for(env).lockstep:  # There, observing for the policy is most of the work.
                player = unless_idle(player, is_random.all())
            return mixed_player(player, baseline_player(random_actions), is_random)

        self.env, self._actors = env.held_out(1), actors
        self.episodes = episodes_for(self.env, episodes)
        self.evaluator = Evaluator(self.env, self.episodes, self.SEED, player_of, workers, runs)

    def compile(self, params: Params) -> jax.stages.Compiled | None:
        """Compiles for policies of these shapes."""
        line_up = self._line_up(params, params, self.RANDOM, self.RANDOM)
        return self.evaluator.arena.compile(line_up, self.evaluator.numbers[0])

    def random_return(self, params: Params) -> float:
        line_up = self._line_up(params, params, self.RANDOM, self.RANDOM)
        if driver_for(self.env).on_host:  # There, each run costs its own time.
            line_up = jax.tree.map(lambda leaf: leaf[:1], line_up)
        return float(mean_of_episodes(self.evaluator(line_up)["return"])[0])

    def __call__(self, params: Params, best: Params) -> Evaluation:
        figures = self._means(params, best, self.CURRENT, self.CURRENT)
        teams = self.env.spec.teams
        if len(teams) == 1:
            return Evaluation(figures, figures[self.env.objective].filled(), None)

        def team_return(team: str, own: int, others: int) -> np.ma.MaskedArray:
            return self._means(params, best, own, others, teams[team])[f"return/{team}"]

        # One team's gain is another's loss, so returns in self-play do not show who got better.
        fixed = {
            f"vs_random/{team}": team_return(team, self.CURRENT, self.RANDOM) for team in teams
        }
        leads = [
            team_return(team, self.CURRENT, self.BEST) - team_return(team, self.BEST, self.CURRENT)
            for team in teams
        ]
        rank, lead = (np.ma.stack(each).mean(0) for each in (list(fixed.values()), leads))
        return Evaluation(figures | fixed | {"vs_best": lead}, rank.filled(0), lead.filled(0))

    def _means(self, params: Params, best: Params, own: int, others: int, team: Any = ()) -> Scores:
        scores = self.evaluator(self._line_up(params, best, own, others, team))
        return {name: mean_of_episodes(values) for name, values in scores.items()}

    def _line_up(self, params: Params, best: Params, own: int, others: int, team: Any = ()) -> Any:
        """Has the agents of `team` follow `own` in each run, and the rest `others`."""
        follows = np.where(np.isin(np.arange(self.env.spec.num_agents), team), own, others)
        actors = [dataclasses.replace(self._actors, params=one) for one in (params, best)]
        return *actors, np.tile(follows, (len(jax.tree.leaves(params)[0]), 1))
