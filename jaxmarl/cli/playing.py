"""What `eval` and `render` share: a world and a player, from runs or from a baseline's name."""

import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

import numpy as np

from ..config.choices import Choices
from ..config.diff import flatten, reconciled, section
from ..config.loading import load_tree, nested
from ..config.schema import Config, make_env
from ..envs import Environment, InputError, Spec, World
from ..envs.base import Controller, kind_of
from ..envs.checks import check_shapes
from ..envs.options import convert, suggest
from ..envs.rail.planning.planner import Planner, Rounds
from ..envs.rail.planning_env import RailPlanning
from ..errors import RunError
from ..loop.drivers import driver_for
from ..loop.evaluation import Scores, episodes_for, score, trained_player
from ..loop.players import Player, baseline_player, controller_player, mixed_player
from ..training.compilation_cache import use_compilation_cache

if TYPE_CHECKING:
    from ..runs.policy import Origin, Policy


PLANNED_EPISODES = 20  # by default, since each takes seconds
FAILURES = ("never_left", "deadlocked", "still_standing", "still_moving", "late", "stops_missed")

Contender = Player | Controller


class Match(NamedTuple):
    env: World
    player: Contender
    label: str
    origins: "dict[str, Origin]"  # of the run's policy, under "", and of each --team
    baselines: dict[str, Contender]  # to compare it with

    def print_origins(self) -> None:
        for name, origin in self.origins.items():
            print(f"{name or 'Policy'}: {origin}.")


class Request(NamedTuple):
    """The flags that every form of `eval` takes."""

    episodes: int | None
    seed: int
    as_json: bool
    baselines: bool
    out: Path | None

    def episodes_of(self, match: Match) -> int:
        plans = isinstance(match.player, Controller)
        default = planned_episodes(match.env) if plans else None
        return episodes_to_play(match.env, self.episodes or default)


def set_up(
    folder: str | None,
    overrides: dict[str, str],
    checkpoint: str | None = None,
    run: str | None = None,
    policy: str | None = None,
    config: str | None = None,
    team: list[str] | None = None,
    rounds: str | None = None,
) -> Match:
    code, overrides = named_code(overrides)
    changes = env_changes(overrides)
    if policy is not None and (checkpoint or run or team):
        raise InputError("--checkpoint, --run and --team have no effect on a baseline --policy")
    if code and (policy is not None or folder is None):
        raise InputError("--config.algo.KEY names the code of a RUN, and has no effect here")
    if rounds is not None and policy not in (None, "planner"):
        raise InputError("--rounds has no effect on another --policy than the planner")
    use_compilation_cache()
    if folder is None and not team:
        if policy is None or not (config or overrides):
            raise InputError(
                "Give a run folder, or a baseline and a world: --policy=random --config=spread"
            )
        tree = load_tree(config or {}, overrides)
        values = section(tree, "env")
        if tree.get("stages"):  # The last one is the task.
            last = Config.from_tree(tree).by_stage[-1].to_tree()["env"]
            values = reconciled("env", last, changes)
        env = make_env(values, Choices(frozenset(overrides or flatten(tree))))
        env = driven(env)
        if not driver_for(env).on_host:
            check_shapes(cast(Environment, env))
        return _baseline_match(_as_asked(env.unshaped(), env, changes), policy, rounds)
    if config is not None:
        raise InputError("A run has its own config. Change its world with --config.env.KEY=VALUE.")

    if folder is None and run is not None:
        raise InputError("--run has no effect on a --team. Write --team=NAME=FOLDER:N.")
    guests = [(name, load(path, checkpoint)) for name, path in map(guest_of, team or ())]
    trained = guests[0][1] if folder is None else load(folder, checkpoint, run, **code)
    env = world_of(trained, changes)
    if policy is not None:
        return _baseline_match(driven(env), policy, rounds)
    refuse_sides(env, bool(team))
    match = baselines_in(env, rounds)
    origins = {} if folder is None else {"": trained.origin}
    if isinstance(env, RailPlanning):
        return match._replace(player=trained.for_world(env).as_planner(), origins=origins)
    player = trained_player(env, trained.for_world(env).actor)
    sides = members_of(env.spec, [name for name, _ in guests], has_host=folder is not None)
    for (name, guest), members in zip(guests, sides, strict=True):
        player = mixed_player(player, trained_player(env, guest.for_world(env).actor), members)
        origins[name] = guest.origin
    return match._replace(player=player, origins=origins)


def baselines_in(env: World, rounds: str | None) -> Match:
    """Sets up a trained policy's match, in which a baseline of its kind stands in for it."""
    baselines = _baselines(driven(env), rounds)
    if isinstance(env, RailPlanning):
        baselines["by_hand"] = Planner(rounds=0)
    return Match(
        driven(env), baselines.get("by_hand", baselines["random"]), "policy", {}, baselines
    )


def require_finite(scores: Scores) -> None:
    if not np.isfinite(scores["return"]).all():
        raise RunError("An episode's return is NaN or infinite. envs.check(env) can tell why.")


def baseline_scores(match: Match, count: int, seed: int) -> dict[str, Scores]:
    scores = {}
    for name, baseline in match.baselines.items():
        is_slower = isinstance(baseline, Controller) and not isinstance(match.player, Controller)
        episodes = min(count, planned_episodes(match.env)) if is_slower else count
        try:
            env, player = ready(match.env, baseline, episodes)
        except InputError as error:
            warnings.warn(f"The baseline {name} is left out. {error}", stacklevel=1)
            continue
        scores[name] = score(env, player, episodes, seed)
    return scores


def ready(env: World, player: Contender, episodes: int) -> tuple[World, Player]:
    """Gives the world and the player with which the first episodes are played."""
    if not isinstance(player, Controller):
        return env, player
    env = player.prepare(env, episodes)
    return env, controller_player(player, env)


def refuse_sides(env: World, has_sides: bool = True) -> None:
    if has_sides and isinstance(env, RailPlanning):
        raise InputError("One planner drives all trains, so several runs cannot share them")


def episodes_to_play(env: World, asked: int | None) -> int:
    return episodes_for(env, asked or driver_for(env).arena.default_episodes)


def planned_episodes(env: World) -> int:
    """Gives a planner's default number, which plays each file or level equally often."""
    kinds = len(set(env.episode_labels())) or 1
    return -(-PLANNED_EPISODES // kinds) * kinds


def origin_as_json(origin: "Origin") -> dict[str, Any]:
    return {"folder": str(origin.folder), "run": origin.run, "step": origin.step}


def about(origin: "Origin", prefix: str = "") -> dict[str, Any]:
    """Gives the columns that tell which run a policy is of."""
    values = {"seed": origin.seed} | origin.point | origin_as_json(origin)
    return {prefix + key: value for key, value in values.items()}


def as_row(columns: dict[str, Any], figures: dict[str, Any]) -> dict[str, Any]:
    """Joins what describes a run with its figures, whose names may be the same."""
    return columns | {f"eval/{name}" if name in columns else name: x for name, x in figures.items()}


def in_order(names: Iterable[str]) -> list[str]:
    """Puts returns first, and the ways in which trains fail last."""
    places = {name: place for place, name in enumerate(FAILURES, 1)}
    return sorted(names, key=lambda name: (not name.startswith("return"), places.get(name, 0)))


def named_code(overrides: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Sets apart the overrides that name a run's own code, as arguments of `load_policy`."""
    arguments = {"algo.name": "algorithm", "algo.network": "network"}
    code = {arguments[key]: value for key, value in overrides.items() if key in arguments}
    return code, {key: value for key, value in overrides.items() if key not in arguments}


def env_changes(overrides: dict[str, str]) -> dict[str, Any]:
    for key in overrides:
        if not key.startswith("env."):
            raise InputError(f"--config.{key} has no effect here. Only --config.env.KEY does.")
    return nested(overrides).get("env", {})


def load(folder: str, checkpoint: str | None, run: str | None = None, **code: str) -> "Policy":
    """Loads a run's policy. FOLDER:N is that run of several."""
    from ..runs.loading import load_policy

    path, own = folder_and_run(folder)
    if own is not None and run is not None:
        raise InputError(f"{folder} names its run already, so drop --run")
    number = convert(own or run, Literal["best"] | int | None, "--run")
    return load_policy(path, checkpoint, None if number == "best" else number, **code)


def folder_and_run(folder: str) -> tuple[Path, str | None]:
    """Splits FOLDER:N or FOLDER:best."""
    numbered = re.fullmatch(r"(.+):(\d+|best)", folder)
    if numbered is None or Path(folder).expanduser().exists():
        return Path(folder).expanduser(), None
    return Path(numbered[1]).expanduser(), numbered[2]


def world_of(policy: "Policy", changes: dict[str, Any]) -> World:
    env = policy.world(changes, to_play=True)
    return _as_asked(env.held_out(2), env, changes)  # not the starts that picked the best policy


def _as_asked(evaluated: World, env: World, changes: dict[str, Any]) -> World:
    """Gives the world to evaluate in, with any of the user's changes that making it has undone."""
    for key in env.shaping_options & changes.keys() if "shaped" not in changes else ():
        raise InputError(f"env.{key} has no effect on the score. Add --config.env.shaped=true.")
    asked = changes.keys() - {"name"}
    undone = {key: x for key in asked if (x := getattr(env, key)) != getattr(evaluated, key)}
    return evaluated.replace(**undone) if undone else evaluated


def sides(spec: Spec) -> dict[str, list[int]]:
    """The agents that each name stands for: a team, a kind of agent, or one agent."""
    named = dict(spec.teams) if len(spec.teams) > 1 else {}
    if len(spec.groups) > 1:
        for group, place in zip(spec.groups, spec.slices, strict=True):
            kind = kind_of(group.names[0])
            named.setdefault(kind, list(range(place.start, place.stop)))
    return named | {name: [number] for number, name in enumerate(spec.names)}


def side(spec: Spec, name: str) -> np.ndarray:
    """[agents] bool."""
    if name not in (known := sides(spec)):
        raise InputError(f"This world has no team or agent {name!r}. {suggest(name, known)}")
    return np.isin(np.arange(spec.num_agents), known[name])


def members_of(spec: Spec, names: Sequence[str], has_host: bool) -> list[np.ndarray]:
    """Gives the agents of each --team. Without a run to play the rest, they must be all."""
    members = [side(spec, name) for name in names]
    taken = sum(members, np.zeros(spec.num_agents, int))
    if taken.max() > 1 or not (has_host or taken.all()):
        odd = spec.names[(taken > 1).argmax() if taken.max() > 1 else taken.argmin()]
        raise InputError(f"Exactly one run must play {odd}. Check each --team.")
    return members


def guest_of(flag: str) -> tuple[str, str]:
    """Splits the value of a --team into the side and the folder."""
    name, _, folder = flag.partition("=")
    if not folder:
        raise InputError(f"--team must be NAME=RUN, as in --team=adversary=runs/b, not {flag!r}")
    return name, folder


def driven(env: World) -> World:
    """Gives the world in which a baseline plays."""
    return env.rail() if isinstance(env, RailPlanning) else env


def _baseline_match(env: World, name: str, rounds: str | None) -> Match:
    baselines, known_as = _baselines(env, rounds), name.replace("-", "_")
    if known_as not in baselines:
        raise InputError(f"This world has no baseline {name!r}. {suggest(name, baselines)}")
    return Match(env, baselines[known_as], known_as, {}, {})


def _baselines(env: World, rounds: str | None) -> dict[str, Contender]:
    baselines: dict[str, Contender] = {
        name: baseline_player(one) for name, one in env.baselines().items()
    }
    baselines |= env.controllers()
    if rounds is not None:
        if "planner" not in baselines:
            raise InputError("--rounds has no effect in a world without the rail's planner")
        baselines["planner"] = Planner(convert(rounds, Rounds, "--rounds"))
    return baselines
