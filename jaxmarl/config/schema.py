"""A run's settings, validated once into frozen dataclasses."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar

import numpy as np

from ..algorithms import Algorithm, OffPolicy, OnPolicy, Schedule
from ..algorithms import registry as algorithms
from ..algorithms.base import ENTITIES, MLP, name_of
from ..envs import World, registry
from ..envs.arguments import plain
from ..envs.options import (
    NoEffect,
    OptionError,
    Options,
    Range,
    Steps,
    is_none,
    option_defaults,
    option_types,
    prefixed,
)
from ..envs.user_code import explained
from ..experience.replay import ReplayOptions
from ..loop.lanes import Lanes
from ..loop.loop import Loop
from ..loop.peers import ALONE, Peers
from . import compatibility
from .choices import Choices
from .defaults import with_defaults
from .diff import (
    DEFAULT_WORLD,
    built,
    differences,
    flatten,
    reconciled,
    section,
    value_at,
    with_values,
)
from .fit import check_fit
from .sections import (
    RecordOptions,
    Stage,
    WarmStartOptions,
    planned_steps,
    read_stages,
)
from .sweeps import Sweep, points, read_sweep
from .yaml_files import as_yaml

SMALL_SECTIONS: dict[str, type[Options]] = {
    "replay": ReplayOptions,
    "warm_start": WarmStartOptions,
    "record": RecordOptions,
}
MAX_RUNS = 4096
MAX_ITERATIONS = 2**31 - 1
Seed = Annotated[int, Range(0, 2**32 - 1 - MAX_RUNS)]


@dataclasses.dataclass(frozen=True)
class Config(Options):
    """Every setting of a run. docs/configuration.md explains each."""

    seed: Seed = 0
    num_seeds: Annotated[int, Range(1, MAX_RUNS)] = 1
    total_steps: Steps = 1_000_000
    num_envs: Annotated[int, Range(1, 2**24)] = 16
    num_workers: Annotated[int, Range(0, 1024)] = 0
    shards: Annotated[int, Range(1, 2**16)] | None = None
    stop_return: float | None = None
    log_every: Steps = 50_000
    eval_every: Steps = 100_000
    eval_episodes: Annotated[int, Range(1, 1_000_000)] = 256
    checkpoint_every: Steps = 500_000
    keep_checkpoints: Annotated[int, Range(2, 10_000)] = 3
    _: dataclasses.KW_ONLY
    env: World
    algo: Algorithm
    replay: ReplayOptions
    warm_start: WarmStartOptions
    record: RecordOptions
    sweep: Sweep
    stages: tuple[Stage, ...] = ()

    _choices: ClassVar[Choices | None] = None  # None if every value was given

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.algo, OffPolicy) and self.replay.capacity < 4 * self.num_envs:
            raise OptionError(f"replay.capacity must be at least 4 x num_envs ({self.num_envs:,})")
        if self.iterations > MAX_ITERATIONS:
            raise OptionError(f"total_steps must be at most {MAX_ITERATIONS:,} x num_envs")
        if self.num_runs > MAX_RUNS:
            raise OptionError(f"num_seeds times the sweep's points must be at most {MAX_RUNS:,}")
        if self.num_runs > 1 and (self.shards or 1) > 1:
            raise OptionError("shards splits one run. Several runs are spread whole over devices.")
        for name, size in (("num_envs", self.num_envs), (self.batch_name, self.batch_size)):
            if size % (self.shards or 1):
                raise OptionError(f"shards ({self.shards}) must divide {name} ({size:,})")
        if isinstance(self.algo, OnPolicy):
            self._refuse_replay_options()

    def _refuse_replay_options(self) -> None:
        sections = {"replay": ("capacity", "prioritised"), "warm_start": ("replay", "batches")}
        for name, options in sections.items():
            with prefixed(f"{name}."):
                for option in options:
                    getattr(self, name).refuse_unless(False, option, "without a replay")
        for number, stage in enumerate(self.stages):
            with prefixed(f"stages.{number}."):
                stage.refuse_unless(False, "keep_replay", "without a replay")

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any], choices: Choices | None = None) -> "Config":
        """Validates nested plain values, and fills in the defaults.

        Unless `choices` says otherwise, the user insists on all that the tree gives.
        """
        choices = choices or Choices(frozenset(flatten(tree)))
        world = make_env(section(tree, "env"), choices)
        filled = with_defaults(tree, world)
        is_open = "network" not in section(tree, "algo") and filled["algo"].get("network") == MLP
        if is_open and tree.get("stages"):  # One network serves them all.
            algo = filled["algo"] | {"network": ENTITIES}
            config = cls._resolved(filled | {"algo": algo}, world, choices)
            if any(stage.env.needs_entities for stage in config.by_stage):
                return config
        return cls._resolved(filled, world, choices)

    @classmethod
    def _resolved(cls, tree: dict[str, Any], world: World, choices: Choices) -> "Config":
        config = built(functools.partial(cls._validated, world), tree, choices.insists_on)
        object.__setattr__(config, "_choices", choices)
        return config

    @classmethod
    def _validated(cls, world: World, tree: dict[str, Any]) -> "Config":
        values: dict[str, Any] = tree | {"env": world}
        algo = section(tree, "algo")
        algorithm = algorithms.find(algo.pop("name"))
        _refuse_misplaced(values, {"algo": algorithm, **SMALL_SECTIONS})
        values["algo"] = algorithm.from_mapping(algo, "algo.")
        for name, options in SMALL_SECTIONS.items():
            values[name] = options.from_mapping(section(tree, name), f"{name}.")
        values["sweep"] = read_sweep(values["algo"], section(tree, "sweep"))
        values["stages"] = stages = read_stages(tree.get("stages"))
        if stages and is_none(values.get("total_steps")):
            if (total := planned_steps(stages)) is None:
                raise OptionError(
                    "total_steps must be given, since a stage has no steps of its own"
                )
            values["total_steps"] = total
        if stages and stages[-1].stop_return is not None and not is_none(values.get("stop_return")):
            raise OptionError("stop_return has no effect, since the last stage has its own")
        return cls.from_mapping(values)._with_resolved_stages()

    @property
    def choices(self) -> Choices:
        return self._choices or Choices(frozenset(flatten(self.to_tree())))

    def with_values(self, values: Mapping[str, Any], choices: Choices | None = None) -> "Config":
        """Gives a copy with other values under some dotted keys, none of them the user's choice."""
        tree, choices = with_values(self.to_tree(), values), choices or self.choices
        same_world = not any(key.startswith("env.") for key in values)
        world = self.env if same_world else make_env(tree["env"], choices)
        return self._resolved(tree, world, choices)

    def completed(self, saved: dict[str, Any]) -> dict[str, Any]:
        """Fills the options that an earlier release's tree lacks with their classes' defaults."""
        tree = plain(option_defaults(Config)) | saved
        for name in ("env", "algo", *SMALL_SECTIONS):
            tree[name] = plain(option_defaults(type(getattr(self, name)))) | section(saved, name)
        return tree

    @functools.cached_property
    def by_stage(self) -> list["Config"]:
        """The config that holds in each stage. Without stages, there is one."""
        return [self._in_stage(number) for number in range(len(self.stages))] or [self]

    def _in_stage(self, number: int) -> "Config":
        stage, tree = self.stages[number], self.to_tree()
        tree.update(stages=None, total_steps=self.total_steps)
        if number > 0:
            del tree["warm_start"]
        if stage.stop_return is not None or number < len(self.stages) - 1:
            tree["stop_return"] = stage.stop_return
        for rate in self.sweep.keys() & (stage.algo or {}).keys():
            raise OptionError(f"stages.{number}.algo.{rate} cannot be set, since it is swept")
        changes = {name: dict(getattr(stage, name) or {}) for name in ("env", "algo")}
        with prefixed(f"stages.{number}."):
            for name, own in changes.items():
                tree[name] = reconciled(name, tree[name], own)
            return Config.from_tree(tree, Choices(frozenset(flatten(changes))))

    def _with_resolved_stages(self) -> "Config":
        """Converts the stages' values, so that 1e-3 and 0.001 are the same there as elsewhere."""
        if not self.stages:
            return self

        def resolved(stage: Stage, config: Config) -> Stage:
            tree = config.to_tree()
            env = {key: tree["env"][key] for key in stage.env or ()}
            algo = {key: tree["algo"][key] for key in stage.algo or ()}
            if env != plain(stage.env or {}):  # As an Atari id does, one key may have set others.
                rebuilt = make_env(reconciled("env", self.to_tree()["env"], env))
                implied = differences(plain(rebuilt.to_mapping()), plain(config.env.to_mapping()))
                env |= {key: tree["env"][key] for key in implied}
            return stage.replace(env=env or None, algo=algo or None)

        return self.replace(stages=tuple(map(resolved, self.stages, self.by_stage)))

    def fitted(self, saved: Mapping[str, Any] | None = None) -> "Config":
        """Checks that the algorithm suits the world, which is traced or started for that.

        Gives the config without the defaults and inherited options that have no effect there.
        An idle option stays if the `saved` config of the run that this carries on has it too.
        """
        try:
            check_fit(self)
        except NoEffect as idle:
            tree = self.to_tree()
            # An option that a stage does not set itself comes from the config's own section.
            key = idle.key if idle.key in flatten(tree) else idle.key.split(".", 2)[2]
            if saved is not None and value_at(saved, key) == value_at(tree, key):
                return self
            if self.choices.insists_on(key) or value_at(tree, key) == idle.neutral:
                raise
            return self.with_values({key: idle.neutral}).fitted(saved)
        return self

    @property
    def setting(self) -> compatibility.Setting:
        return compatibility.Setting(self.to_tree(), self.env.learner_spec)

    def to_tree(self) -> dict[str, Any]:
        """Gives plain values that `from_tree` reads back."""
        tree = self.to_mapping() | {
            name: getattr(self, name).to_mapping() for name in SMALL_SECTIONS
        }
        tree["env"] = {"name": registry.name_of(type(self.env)), **self.env.to_mapping()}
        tree["algo"] = {"name": name_of(type(self.algo)), **self.algo.to_mapping()}
        if self.total_steps == planned_steps(self.stages):
            tree["total_steps"] = None  # so that it follows a change to a stage
        return plain(tree | {"stages": [stage.to_mapping() for stage in self.stages]})

    def to_yaml(self) -> str:
        return as_yaml(self.to_tree())

    def sweep_points(self) -> list[Algorithm]:
        try:
            return [self.algo.replace(**point) for point in points(self.sweep)]
        except NoEffect as idle:  # It cannot give way, since that would change the number of runs.
            raise OptionError(f"sweep.{idle.key} has no effect {idle.reason}") from None

    def runs(self) -> list[tuple[int, Algorithm]]:
        """Gives the seed and options of each run. Seeds vary fastest."""
        seeds = range(self.seed, self.seed + self.num_seeds)
        return [(seed, options) for options in self.sweep_points() for seed in seeds]

    def steps_of(self, stage: int) -> int:
        """Gives a stage's most steps. What `total_steps` has beyond them all goes to the last."""
        if not self.stages or (steps := self.stages[stage].steps) is None:
            return self.total_steps
        spare = self.total_steps - (planned_steps(self.stages) or self.total_steps)
        return steps + max(spare, 0) * (stage == len(self.stages) - 1)

    @property
    def num_runs(self) -> int:
        return self.num_seeds * math.prod(map(len, self.sweep.values()))

    @property
    def iterations(self) -> int:
        return -(-self.total_steps // self.num_envs)

    @property
    def warmup_iterations(self) -> int:
        batches = self.warm_start.batches
        # With memory, `self.batch_size` counts sequences.
        size = self.algo.batch_size if isinstance(self.algo, OffPolicy) else self.batch_size
        steps = self.schedule.warmup_steps if batches is None else batches * size
        return min(-(-steps // self.num_envs), MAX_ITERATIONS)

    @property
    def schedule(self) -> Schedule:
        with explained(f"{type(self.algo).__name__}.schedule"), prefixed("algo."):
            return self.algo.schedule(self.num_envs)

    @property
    def batch_size(self) -> int:
        """The rows that one learner gets in an update, or each member of an ensemble."""
        return self.schedule.batch_size // self.algo.members

    @property
    def batch_name(self) -> str:
        """What `batch_size` is to the user."""
        if self.algo.memory:
            return "the sequences in a batch"
        return "the steps in a minibatch" if isinstance(self.algo, OnPolicy) else "algo.batch_size"

    def rates(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Gives each run's value of these options, but for those that are None."""
        runs = self.runs()
        values = {name: [getattr(algo, name) for _, algo in runs] for name in names}
        return {name: np.array(x, np.float32) for name, x in values.items() if x[0] is not None}

    def loop(self, peers: Peers = ALONE, stage: int = 0) -> Loop:
        """Makes the loop of a config without stages, or of one stage."""
        return Loop(self.algo, self.replay, self.num_envs, self.warmup_iterations, peers, stage)

    def lanes(self, shards: int = 1) -> Lanes:
        """Gives a lane for each run, or for each shard of the one run."""
        seeds = np.array([seed for seed, _ in self.runs()] * shards, np.uint32)
        rates = self.rates({*self.algo.traced, *self.sweep})
        rates = {name: np.tile(values, shards) for name, values in rates.items()}
        return Lanes(np.arange(len(seeds), dtype=np.int32), seeds, rates)


def make_env(values: Mapping[str, Any], choices: Choices | None = None) -> World:
    """Makes the world of an `env` section. Idle options give way, but for those chosen."""
    options, choices = dict(values), choices or Choices(frozenset())
    kind = registry.find(options.pop("name", DEFAULT_WORLD))

    def build(tree: dict[str, Any]) -> World:
        return kind.from_mapping(tree["env"], "env.")

    return built(build, {"env": options}, choices.insists_on)


def _refuse_misplaced(values: Mapping[str, Any], sections: dict[str, type[Options]]) -> None:
    for key in values.keys() - option_types(Config).keys():
        for name, options in sections.items():
            if key in option_types(options):
                raise OptionError(f"{key} is not an option. Did you mean {name}.{key}?")
