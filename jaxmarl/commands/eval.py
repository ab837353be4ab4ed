"""jaxmarl eval"""

import json as json_format
from typing import Annotated, Any

import numpy as np

from ..config import Seed
from ..envs.options import Range, convert
from ..errors import RunError
from ..evaluation import Scores, score
from ..players import baseline_player
from .cross_play import print_matrix
from .output import format_table
from .playing import default_episodes, set_up


def run_command(
    *folders: str, episodes: str | None = None, seed: str = "0", json: bool = False, **flags: Any
) -> None:
    asked = convert(episodes, Annotated[int, Range(1, 10_000_000)] | None, "--episodes")
    number = convert(seed, Seed, "--seed")
    if len(folders) > 1:
        print_matrix(folders, asked, number, json, **flags)
        return
    match = set_up(folders[0] if folders else None, **flags)
    count = asked or default_episodes(match.env)
    players = {match.label: match.player}
    if match.about:
        players |= {name: baseline_player(one) for name, one in match.env.baselines().items()}
    scores = {name: score(match.env, player, count, number) for name, player in players.items()}
    if not np.isfinite(scores[match.label]["return"]).all():
        raise RunError("An episode's return is NaN or infinite. envs.check(env) can tell why.")

    if json:
        means = {name: _means(figures) for name, figures in scores.items()}
        error = {"return_stderr": standard_error(scores[match.label]["return"]), "episodes": count}
        print(
            json_format.dumps(means.pop(match.label) | error | match.about | {"baselines": means})
        )
    else:
        origin = "Run {run} at step {step:,}. ".format(**match.about) if match.about else ""
        for name, guest in match.about.get("teams", {}).items():
            print("{}: run {run} of {folder}, at step {step:,}.".format(name, **guest))
            origin = origin if folders else ""
        print(f"{origin}Means of {count:,} episodes, +- standard error. Return is per agent.")
        print(_table(scores))


def standard_error(values: np.ndarray) -> float | None:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None


def _means(figures: Scores) -> dict[str, float]:
    return {name: float(values.mean()) for name, values in figures.items()}


def _table(scores: dict[str, Scores]) -> str:
    def cell(values: np.ndarray) -> str:
        error = standard_error(values)
        return f"{values.mean():.3f}" + ("" if error is None else f" +- {error:.3f}")

    names = sorted(next(iter(scores.values())), key=lambda name: not name.startswith("return"))
    rows = [
        ["", *scores],
        *([name, *(cell(one[name]) for one in scores.values())] for name in names),
    ]
    return format_table(rows)
