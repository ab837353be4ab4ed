"""A run's settings, validated once into frozen dataclasses."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import yaml

from .algorithms.options import ALGORITHMS, DQNOptions, LearnerOptions, MADDPGOptions, Steps
from .envs import Environment, InputError, registry
from .envs.base import DecisionWorld
from .envs.checks import check_shapes
from .envs.options import OptionError, Options, Range, Share, convert, option_types, suggest

SECTIONS = ("env", "algo", "replay", "sweep")
DEFAULT_WORLD = "simple_spread"
MAX_RUNS = 4096
MAX_ITERATIONS = 2**31 - 1
Seed = Annotated[int, Range(0, 2**32 - 1 - MAX_RUNS)]


@dataclasses.dataclass(frozen=True)
class ReplayOptions(Options):
    capacity: Annotated[int, Range(1, 10**15)] = 100_000
    prioritised: bool = False
    alpha: Share = 0.6
    beta: Share = 0.4
    beta_steps: Steps | None = None  # over which beta rises to 1

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in ("alpha", "beta", "beta_steps"):
            self.refuse_unless(self.prioritised, option, "unless replay.prioritised is true")


@dataclasses.dataclass(frozen=True)
class Config(Options):
    env: Environment
    algo: LearnerOptions
    replay: ReplayOptions
    sweep: dict[str, tuple[Any, ...]]
    seed: Seed = 0
    num_seeds: Annotated[int, Range(1, MAX_RUNS)] = 1
    total_steps: Steps = 1_000_000
    num_envs: Annotated[int, Range(1, 2**24)] = 16
    stop_return: float | None = None
    log_every: Steps = 50_000
    eval_every: Steps = 100_000
    eval_episodes: Annotated[int, Range(1, 1_000_000)] = 256
    checkpoint_every: Steps = 500_000
    keep_checkpoints: Annotated[int, Range(2, 10_000)] = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.replay.capacity < 4 * self.num_envs:
            raise OptionError(f"replay.capacity must be at least 4 x num_envs ({self.num_envs:,})")
        if self.iterations > MAX_ITERATIONS:
            raise OptionError(f"total_steps must be at most {MAX_ITERATIONS:,} x num_envs")
        if self.num_seeds * math.prod(map(len, self.sweep.values())) > MAX_RUNS:
            raise OptionError(f"num_seeds times the sweep's points must be at most {MAX_RUNS:,}")

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Config":
        """Validates nested plain values, and fills in the defaults."""
        values = dict(tree)
        env, algo, replay, sweep = (section(values, name) for name in SECTIONS)
        name = str(algo.pop("name", "maddpg")).lower()
        if name not in ALGORITHMS:
            raise OptionError(f"algo.name cannot be {name!r}. {suggest(name, ALGORITHMS)}")
        _refuse_misplaced(values, {"algo": ALGORITHMS[name], "replay": ReplayOptions})
        values["env"] = make_env(env)
        values["algo"] = ALGORITHMS[name].from_mapping(algo, "algo.")
        values["replay"] = ReplayOptions.from_mapping(replay, "replay.")
        values["sweep"] = dict(
            sorted(_sweep_axes(values["algo"], sweep))
        )  # The order numbers the runs.
        return cls.from_mapping(values)

    def check_fit(self) -> None:
        """The checks that trace the world, and so take a little longer."""
        if isinstance(self.env, DecisionWorld):
            self._check_decisions()
        else:
            check_shapes(self.env, vectors=isinstance(self.algo, MADDPGOptions))
        try:
            for options in self.sweep_points():
                options.check(self.env.learner_spec)
        except OptionError as error:
            raise OptionError(f"algo.{error}") from None

    def _check_decisions(self) -> None:
        if not isinstance(self.algo, DQNOptions) or self.algo.mixer is not None:
            raise OptionError(
                "algo.name must be dqn, without a mixer, where agents decide at different times"
            )
        if getattr(self.env, "observation", None) == "raw_tree":
            raise OptionError("env.observation cannot be raw_tree in training: it holds infinities")
        if self.replay.capacity < (least := 4 * self.num_envs * self.env.spec.num_agents):
            raise OptionError(f"replay.capacity must be at least 4 x num_envs x trains ({least:,})")

    def to_tree(self) -> dict[str, Any]:
        """Plain values that `from_tree` reads back."""
        tree = {key: value for key, value in self.to_mapping().items() if key not in SECTIONS}
        tree["env"] = {"name": registry.name_of(type(self.env)), **self.env.to_mapping()}
        tree["algo"] = {"name": self.algo.name, **self.algo.to_mapping()}
        return _plain(tree | {"replay": self.replay.to_mapping(), "sweep": self.sweep})

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.to_tree(), sort_keys=False, allow_unicode=True)

    def sweep_points(self) -> list[LearnerOptions]:
        points = itertools.product(*self.sweep.values())
        changes = [dict(zip(self.sweep, point, strict=True)) for point in points]
        return [self.algo.replace(**change) for change in changes]

    def runs(self) -> list[tuple[int, LearnerOptions]]:
        """The seed and options of each run. Seeds vary fastest."""
        seeds = range(self.seed, self.seed + self.num_seeds)
        return [(seed, options) for options in self.sweep_points() for seed in seeds]

    @property
    def iterations(self) -> int:
        return -(-self.total_steps // self.num_envs)

    @property
    def warmup_iterations(self) -> int:
        return min(-(-self.algo.warmup_steps // self.num_envs), MAX_ITERATIONS)


def make_env(values: Mapping[str, Any]) -> Environment:
    """The world that an `env` section describes."""
    options = dict(values)
    return registry.find(options.pop("name", DEFAULT_WORLD)).from_mapping(options, "env.")


def section(tree: Mapping[str, Any], name: str) -> dict[str, Any]:
    value = {} if tree.get(name) is None else tree[name]
    if not isinstance(value, Mapping):
        hint = f"{name}.name" if name in ("env", "algo") else f"{name}.KEY"
        raise OptionError(f"{name} is a section, so it cannot be {value!r}. Set {hint} instead.")
    return dict(value)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        nested = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """The dotted keys whose values differ, each with a phrase that says how."""
    before, after = flatten(old), flatten(new)
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    for name in ("env", "algo"):  # Another world or algorithm has other options too.
        if f"{name}.name" in changed:
            changed = [key for key in changed if key == f"{name}.name" or key.split(".")[0] != name]
    return {key: f"{key} (was {before.get(key)}, now {after.get(key)})" for key in changed}


def _refuse_misplaced(values: Mapping[str, Any], sections: dict[str, type[Options]]) -> None:
    for key in values.keys() - option_types(Config).keys():
        for name, options in sections.items():
            if key in option_types(options):
                raise OptionError(f"{key} is not an option. Did you mean {name}.{key}?")


def _sweep_axes(algo: LearnerOptions, sweep: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    kinds = option_types(type(algo))
    for key, given in flatten(sweep).items():
        name = key.removeprefix("algo.")
        if name == "seed":
            raise OptionError("sweep.seed is not an option. Set num_seeds instead.")
        if name not in algo.traced:
            if name in kinds or name.split(".")[0] in option_types(Config):
                raise InputError(
                    f"{key} cannot be swept: it fixes the shapes or steps of the one program that "
                    f"all runs share. Start a run for each value. Rates: {', '.join(algo.traced)}."
                )
            raise OptionError(f"sweep.{key} is not a rate. {suggest(name, algo.traced, 'sweep.')}")
        items = convert(given, tuple[Any, ...], f"sweep.{key}")
        values = tuple(convert(item, kinds[name], f"sweep.{key}") for item in items)
        if not values or None in values or len(set(values)) < len(values):
            raise OptionError(f"sweep.{key} must list different numbers, not {given!r}")
        yield name, values


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple | list) else value
