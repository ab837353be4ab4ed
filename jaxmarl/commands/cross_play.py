"""`jaxmarl eval` with several runs: one side of each against, or with, the rest of each."""

import contextlib
import json
from typing import Any

import jax
import numpy as np

from .. import machine
from ..envs import InputError, World
from ..envs.base import DecisionWorld
from ..errors import RunError
from ..evaluation import Referee
from ..players import Player, mixed_player, trained_player
from . import playing
from .output import format_table


def print_matrix(
    folders: tuple[str, ...],
    episodes: int | None,
    seed: int,
    as_json: bool,
    overrides: dict[str, str],
    checkpoint: str | None = None,
    team: list[str] | None = None,
    **others: str,
) -> None:
    for flag in others:
        hint = " Name a run of several as FOLDER:N." * (flag == "run")
        raise InputError(f"--{flag} has no effect with several runs.{hint}")
    if team and (len(team) > 1 or "=" in team[0]):
        raise InputError("With several runs, --team=NAME names the one side that the rows play")
    changes = playing.env_changes(overrides)
    machine.use_compilation_cache()
    policies = [playing.load(folder, checkpoint) for folder in folders]
    env = playing.world_of(policies[0], changes)
    for policy in policies:
        policy.require_fit(env)
    episodes = episodes or playing.default_episodes(env)
    name = team[0] if team else next(iter(playing.sides(env.spec)))
    members = playing.side(env.spec, name)
    if members.all() or (isinstance(env, DecisionWorld) and not team):
        raise InputError("Cross-play needs two sides. Name one with --team, if the world has them.")

    def player_of(env: World, actors: Any) -> Player:
        row, column = (trained_player(env, actor) for actor in actors)
        return mixed_player(column, row, members)

    actors = [jax.tree.map(lambda leaf: leaf[None], policy.actor) for policy in policies]
    with contextlib.closing(Referee(env, episodes, seed, player_of)) as referee:
        cells = [[referee((row, column)) for column in actors] for row in actors]
    means = {key: [[cell[key].mean() for cell in row] for row in cells] for key in cells[0][0]}
    if not np.isfinite(means["return"]).all():
        raise RunError("An episode's return is NaN or infinite. envs.check(env) can tell why.")
    if as_json:
        print(json.dumps({"runs": folders, "rows": name, "episodes": episodes} | means))
        return
    print(f"Rows play {name}, and columns the others. Means of {episodes:,} episodes, per agent.")
    for key in [key for key in means if key.startswith("return/")] or ["return"]:
        rows = [
            [label, *(f"{x:.3f}" for x in row)]
            for label, row in zip(folders, means[key], strict=True)
        ]
        print(f"\n{format_table([[key, *folders], *rows])}")
