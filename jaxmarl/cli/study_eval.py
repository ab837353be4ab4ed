"""`jaxmarl eval` of many runs: each setting's figures over its seeds, and how settings compare."""

import dataclasses
import itertools
import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..config.diff import code_name, differences, flatten
from ..envs import InputError, World
from ..envs.arguments import plain
from ..envs.options import suggest
from ..errors import warn
from ..loop.drivers import driver_for
from ..loop.evaluation import describe_episodes, means
from ..loop.jax_arena import figure_names
from ..runs.checkpoints import is_checkpoint
from ..runs.policy import Policy
from ..runs.settings import Setting, by_world, names_of
from . import playing, summaries
from .line_ups import Scorer, paired, settings_in
from .playing import Request
from .tables import Row, Table, write_results


class Scored(NamedTuple):
    """One run, or one line-up of several."""

    about: Row
    figures: dict[str, float]


@dataclasses.dataclass
class Arena:
    """A world in which some settings have played."""

    env: World
    episodes: int
    baselines: dict[str, dict[str, float]]


def report_runs(
    folders: Sequence[str],
    request: Request,
    overrides: dict[str, str],
    checkpoint: str | None = None,
    team: Sequence[str] = (),
    rounds: str | None = None,
    metric: str | None = None,
    **others: str,
) -> None:
    for flag in others:
        hint = " Name a run of several as FOLDER:N." * (flag == "run")
        raise InputError(f"--{flag} has no effect with several runs.{hint}")
    code, overrides = playing.named_code(overrides)
    changes = playing.env_changes(overrides)
    guests = [playing.guest_of(flag) for flag in team]
    names = names_of(Path(folder).expanduser() for folder in folders)
    own = [
        x for path, name in names.items() for x in settings_in(str(path), name, checkpoint, **code)
    ]
    visiting = [(side, settings_in(folder, folder, checkpoint)) for side, folder in guests]
    _warn_of_unfinished([*own, *(one for _, settings in visiting for one in settings)])

    arenas: list[Arena] = []
    scored = list(_played(own, visiting, changes, rounds, metric, request, arenas))
    worlds = by_world(scored)
    for settings in worlds.values():
        _warn_of_other_worlds(settings, arenas)
    columns = _columns(metric, arenas, scored)
    if len(scored) == 1 and metric is None:
        table = _table_of_all_figures(next(iter(worlds.values()))[0], arenas[0])
    else:
        table = _table(worlds, columns, arenas)
    compared = summaries.comparisons(
        {
            world: [(one.label, _values(one, columns[0])) for one in settings]
            for world, settings in worlds.items()
            # Between teams, a return in self-play does not tell which setting is the better.
            if metric or len(arenas[settings[0].config["arena"]].env.spec.teams) == 1
        }
    )
    rows = [row for world, settings in worlds.items() for x in settings for row in _rows(world, x)]
    if request.as_json:
        print(json.dumps(_report(worlds, arenas) | {"runs": rows, "comparisons": compared}))
    else:
        default = "chosen" if any(map(is_checkpoint, names)) else "best"
        which = {None: default, "best": "best", "latest": "last"}.get(checkpoint, "chosen")
        episodes = dict.fromkeys(describe_episodes(one.env, one.episodes) for one in arenas)
        print(f"Each run's {which} policy plays {' or '.join(episodes)}. Return is per agent.")
        print(f"{summaries.LEGEND}\n{table}")
        summaries.print_comparisons(compared, columns[0])
    if request.out is not None:
        write_results(request.out, [table], rows)


def _warn_of_unfinished(settings: list[Setting[Policy]]) -> None:
    policies = {run.origin.folder: run for one in settings for run in one.results}
    for folder, policy in policies.items():
        if "history" not in policy.notes:  # a policy.zip
            continue
        config, step = policy.notes["config"], policy.notes["step"]
        planned = config["total_steps"] or sum(stage["steps"] for stage in config["stages"])
        ends_early = any(one["stop_return"] is not None for one in (config, *config["stages"]))
        if (stage := policy.notes["history"]["stage"]) < len(config["stages"]) - 1:
            warn(f"{folder} is only in stage {stage}, and plays that stage's world.")
        elif step < planned and not ends_early:
            warn(f"{folder} has trained for only {step:,} of its {planned:,} steps.")


def _warn_of_other_worlds(settings: list[Setting[Scored]], arenas: list[Arena]) -> None:
    """Names the options in which settings that stand side by side differ, unless they are swept."""
    first, *others = (plain(arenas[one.config["arena"]].env.to_mapping()) for one in settings)
    changed = {key for other in others for key in differences(first, other)}
    if unnamed := sorted({f"env.{key}" for key in changed} - settings[0].point.keys()):
        warn(f"These settings play worlds that differ in {', '.join(unnamed)}.")


def _changes_for(
    setting: Setting[Policy], changes: dict[str, Any], everyone: list[Setting[Policy]]
) -> dict[str, Any]:
    """Gives the user's changes to one setting's world. A swept key must keep its values.

    A swept `env.name` may be given to name the code of one of the worlds.
    """

    def is_named(one: Setting[Policy]) -> bool:
        return code_name(one.config["env.name"]) == code_name(changes["name"])

    for key in flatten({"env": changes}).keys() & setting.point.keys():
        if key != "env.name" or not any(map(is_named, everyone)):
            raise InputError(f"{key} is swept. To change it, name one program's folder.")
    if "env.name" in setting.point and "name" in changes and not is_named(setting):
        return {key: value for key, value in changes.items() if key != "name"}
    return changes


def _played(
    own: list[Setting[Policy]],
    visiting: list[tuple[str, list[Setting[Policy]]]],
    changes: dict[str, Any],
    rounds: str | None,
    metric: str | None,
    request: Request,
    arenas: list[Arena],
) -> Iterator[Setting[Scored]]:
    """Plays each combination of the folders' settings, and adds its world to `arenas`."""
    sides = [side for side, _ in visiting]
    casts = list(itertools.product(*([own] if own else []), *(each for _, each in visiting)))

    hosts = [cast[0] for cast in casts]

    def own_changes(setting: Setting[Policy]) -> dict[str, Any]:
        return _changes_for(setting, changes, hosts) if len(hosts) > 1 else changes

    def world_of(cast: Sequence[Setting[Policy]]) -> World:
        # If all seeds of a setting have diverged, another of its program knows the world.
        alike = (one for one in hosts if _world_options(one) == _world_options(cast[0]))
        policy = next(run for one in itertools.chain(cast[:1], alike) for run in one.results)
        return playing.world_of(policy, own_changes(cast[0]))

    envs: list[World] = []  # Equal worlds share one object, and so their maps.
    by_arena = []
    for env, alike in itertools.groupby(casts, world_of):
        if env not in envs:
            envs.append(env)
        by_arena.append((envs.index(env), list(alike)))
    if metric is not None:
        _refuse_unknown_figures(metric, envs)
    for number, own_casts in by_arena:
        env = envs[number]
        playing.refuse_sides(env, bool(sides))
        members = playing.members_of(env.spec, sides, has_host=bool(own))
        if number == len(arenas):
            arenas.append(_arena(env, rounds, request))
        with Scorer(env, arenas[number].episodes, request.seed, members[not own :]) as scorer:
            for cast in own_casts:
                setting = _scored(cast, [""] * bool(own) + sides, scorer)
                changed = flatten({"env": own_changes(cast[0])})
                config = setting.config | changed | {"arena": number}
                yield dataclasses.replace(setting, point=changed | setting.point, config=config)


def _world_options(setting: Setting[Policy]) -> dict[str, Any]:
    return {key: value for key, value in setting.config.items() if key.startswith("env.")}


def _arena(env: World, rounds: str | None, request: Request) -> Arena:
    match = playing.baselines_in(env, rounds)
    episodes = request.episodes_of(match)
    scores = playing.baseline_scores(match, episodes, request.seed) if request.baselines else {}
    return Arena(env, episodes, {name: means(one) for name, one in scores.items()})


def _scored(cast: Sequence[Setting[Policy]], sides: list[str], scorer: Scorer) -> Setting[Scored]:
    prefixes = ["", *(f"{side}." for side in sides[1:])]

    def played(runs: Sequence[Policy]) -> Scored:
        row: Row = {}
        for policy, prefix in zip(runs, prefixes, strict=True):
            row |= playing.about(policy.origin, prefix)
        return Scored(row | {"episodes": scorer.episodes}, scorer(runs))

    first, *guests = cast
    if not guests:
        seeds = {seed: None if run is None else played([run]) for seed, run in first.seeds.items()}
        return Setting(first.name, first.point, first.config, seeds)
    point = {p + k: x for one, p in zip(cast, prefixes, strict=True) for k, x in one.point.items()}
    line_ups = dict(enumerate(map(played, paired(cast))))
    return Setting(first.name, point, first.config, {**line_ups})


def _figure_names(setting: Setting[Scored]) -> list[str]:
    return list(dict.fromkeys(name for run in setting.results for name in run.figures))


def _values(setting: Setting[Scored], name: str) -> list[float]:
    return [one.figures[name] for one in setting.results if name in one.figures]


def _columns(metric: str | None, arenas: list[Arena], settings: list[Setting[Scored]]) -> list[str]:
    """Chooses the figures of the table. Settings are compared by the first."""
    known = dict.fromkeys(name for one in settings for name in _figure_names(one))
    if metric is None:
        objectives = {arena.env.objective for arena in arenas}
        first = objectives.pop() if len(objectives) == 1 else "return"
        of_teams = (name for name in known if name.startswith("return/"))
        return list(dict.fromkeys([first, "return", *of_teams]))
    return _asked_figures(metric, known)


def _refuse_unknown_figures(metric: str, envs: list[World]) -> None:
    """Refuses a misspelt --metric before any play. Only play shows a simulator's figures."""
    if not any(driver_for(env).on_host for env in envs):
        names = (name for env in envs for name in figure_names(playing.driven(env)))
        _asked_figures(metric, dict.fromkeys(names))


def _asked_figures(metric: str, known: Collection[str]) -> list[str]:
    asked = [name.strip().removeprefix("eval/") for name in metric.split(",")]
    for name in asked:
        if name not in known:
            raise InputError(f"These runs have no figure {name!r}. {suggest(name, known)}")
    return asked


def _table(
    worlds: dict[str, list[Setting[Scored]]], columns: list[str], arenas: list[Arena]
) -> Table:
    rows = []
    for world, settings in worlds.items():
        for one in settings:
            cells = [summaries.cell(_values(one, name)) for name in columns]
            rows.append([world, one.label, one.count, *cells])
        played_in = {one.config["arena"]: one.label for one in reversed(settings)}
        for number, label in reversed(played_in.items()):
            for name, figures in arenas[number].baselines.items():
                cells = [summaries.cell([figures[x]] if x in figures else []) for x in columns]
                title = name if len(played_in) == 1 else f"{name}, in the world of {label}"
                rows.append([world, title, "", *cells])
    return Table(["world", "setting", "seeds", *columns], rows, labels=2)


def _table_of_all_figures(setting: Setting[Scored], arena: Arena) -> Table:
    rows = []
    for name in playing.in_order(_figure_names(setting)):
        others = ([one[name]] if name in one else [] for one in arena.baselines.values())
        rows.append([name, *map(summaries.cell, [_values(setting, name), *others])])
    return Table(["", f"{setting.label} ({setting.count} seeds)", *arena.baselines], rows)


def _rows(world: str, setting: Setting[Scored]) -> list[Row]:
    """Gives a row for each run. One that diverged before it had a policy has no figures."""
    rows = []
    for seed, run in setting.seeds.items():
        row = {"world": world, "setting": setting.label, "seed": seed} | setting.point
        rows.append(row if run is None else playing.as_row(row | run.about, run.figures))
    return rows


def _report(worlds: dict[str, list[Setting[Scored]]], arenas: list[Arena]) -> dict[str, Any]:
    def described(world: str, one: Setting[Scored]) -> dict[str, Any]:
        return {
            "world": world,
            "setting": one.label,
            "swept": one.point,
            "seeds": len(one.results),
            "figures": {name: summaries.summary(_values(one, name)) for name in _figure_names(one)},
            "baselines": arenas[one.config["arena"]].baselines,
        }

    return {"settings": [described(world, x) for world, own in worlds.items() for x in own]}
