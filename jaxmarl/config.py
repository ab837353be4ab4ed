"""A run's settings, validated once into frozen dataclasses."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import yaml

from . import fit
from .algorithms.options import ALGORITHMS, DQNOptions, LearnerOptions, MADDPGOptions, Steps
from .envs import Environment, InputError, World, registry
from .envs.arguments import interpret, plain
from .envs.base import DecisionWorld
from .envs.checks import check_shapes
from .envs.options import OptionError, Options, Range, convert, is_none, option_types, suggest
from .sections import RecordOptions, ReplayOptions, Stage, WarmStartOptions
from .trees import DEFAULT_WORLD, flatten, reconciled, section

SMALL_SECTIONS: dict[str, type[Options]] = {
    "replay": ReplayOptions,
    "warm_start": WarmStartOptions,
    "record": RecordOptions,
}
MAX_RUNS = 4096
MAX_STAGES = 64
MAX_ITERATIONS = 2**31 - 1
HOST_EVAL_EPISODES = 10
Seed = Annotated[int, Range(0, 2**32 - 1 - MAX_RUNS)]


@dataclasses.dataclass(frozen=True)
class Config(Options):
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
    algo: LearnerOptions
    replay: ReplayOptions
    warm_start: WarmStartOptions
    record: RecordOptions
    sweep: dict[str, tuple[Any, ...]]
    stages: tuple[Stage, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.replay.capacity < 4 * self.num_envs:
            raise OptionError(f"replay.capacity must be at least 4 x num_envs ({self.num_envs:,})")
        if self.iterations > MAX_ITERATIONS:
            raise OptionError(f"total_steps must be at most {MAX_ITERATIONS:,} x num_envs")
        if self.num_runs > MAX_RUNS:
            raise OptionError(f"num_seeds times the sweep's points must be at most {MAX_RUNS:,}")
        if self.num_runs > 1 and (self.shards or 1) > 1:
            raise OptionError("shards splits one run. Several runs are spread whole over devices.")
        for name, size in (("num_envs", self.num_envs), ("algo.batch_size", self.algo.batch_size)):
            if size % (self.shards or 1):
                raise OptionError(f"shards ({self.shards}) must divide {name} ({size:,})")

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Config":
        """Validates nested plain values, and fills in the defaults."""
        values, algo = dict(tree), section(tree, "algo")
        name = str(algo.pop("name", "maddpg")).lower()
        if name not in ALGORITHMS:
            raise OptionError(f"algo.name cannot be {name!r}. {suggest(name, ALGORITHMS)}")
        _refuse_misplaced(values, {"algo": ALGORITHMS[name], **SMALL_SECTIONS})
        values["env"] = make_env(section(tree, "env"))
        values["algo"] = ALGORITHMS[name].from_mapping(algo, "algo.")
        for name, options in SMALL_SECTIONS.items():
            values[name] = options.from_mapping(section(tree, name), f"{name}.")
        axes = _sweep_axes(values["algo"], section(tree, "sweep"))
        values["sweep"] = dict(sorted(axes))  # The order numbers the runs.
        values["stages"] = stages = _stages(tree.get("stages"))
        if stages and is_none(values.get("total_steps")):
            if (total := _planned_steps(stages)) is None:
                raise OptionError(
                    "total_steps must be given, since a stage has no steps of its own"
                )
            values["total_steps"] = total
        if stages and stages[-1].stop_return is not None and not is_none(values.get("stop_return")):
            raise OptionError("stop_return has no effect, since the last stage has its own")
        if not isinstance(values["env"], Environment):
            values.setdefault("eval_episodes", HOST_EVAL_EPISODES)
        return cls.from_mapping(values)._with_resolved_stages()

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
        try:
            for name in ("env", "algo"):
                tree[name] = reconciled(name, tree[name], dict(getattr(stage, name) or {}))
            return Config.from_tree(tree)
        except OptionError as error:
            raise OptionError(f"stages.{number}.{error}") from None

    def _with_resolved_stages(self) -> "Config":
        """So that 1e-3 and 0.001 in a stage are the same config, as they are elsewhere."""
        if not self.stages:
            return self

        def resolved(stage: Stage, tree: dict[str, Any]) -> Stage:
            given = {name: getattr(stage, name) or () for name in ("env", "algo")}
            return stage.replace(**{n: {k: tree[n][k] for k in given[n]} or None for n in given})

        trees = [config.to_tree() for config in self.by_stage]
        return self.replace(stages=tuple(map(resolved, self.stages, trees)))

    def check_fit(self) -> None:
        """The checks that trace or start the world, and so take a little longer."""
        _ = self._fits

    @functools.cached_property
    def _fits(self) -> bool:
        if self.num_workers and all(isinstance(one.env, Environment) for one in self.by_stage):
            raise OptionError("num_workers has no effect on a JAX world. Set it to 0.")
        if self.stages:
            self._check_stages()
            return True
        self.env.check_trainable()
        if isinstance(self.env, DecisionWorld):
            self._check_decisions()
        elif isinstance(self.env, Environment):
            check_shapes(self.env, vectors=isinstance(self.algo, MADDPGOptions))
        spec = self.env.learner_spec
        if self.replay.capacity < (least := 4 * self.num_envs * spec.frames):
            raise OptionError(f"replay.capacity must be at least {least:,} with these frame stacks")
        try:
            for options in self.sweep_points():
                options.check(spec)
        except OptionError as error:
            raise OptionError(f"algo.{error}") from None
        return True

    def _check_decisions(self) -> None:
        if not isinstance(self.algo, DQNOptions) or self.algo.mixer is not None:
            raise OptionError(
                "algo.name must be dqn, without a mixer, where agents decide at different times"
            )
        if self.replay.capacity < (least := 4 * self.num_envs * self.env.spec.num_agents):
            raise OptionError(f"replay.capacity must be at least 4 x num_envs x trains ({least:,})")

    def _check_stages(self) -> None:
        for number, (before, after) in enumerate(itertools.pairwise(self.by_stage), 1):
            if misfit := fit.network_misfit(before.setting, after.setting):
                raise OptionError(f"stages.{number} does not fit the networks before it: {misfit}")
            if before.algo.heads not in (1, after.algo.heads):
                raise OptionError(f"stages.{number}.algo.ensemble can only grow from one head")
        for number, config in enumerate(self.by_stage):
            try:
                config.replace(num_workers=0).check_fit()
            except OptionError as error:
                raise OptionError(f"stages.{number}.{error}") from None

    @property
    def setting(self) -> fit.Setting:
        return fit.Setting(self.to_tree(), self.env.learner_spec)

    def to_tree(self) -> dict[str, Any]:
        """Plain values that `from_tree` reads back."""
        tree = self.to_mapping() | {
            name: getattr(self, name).to_mapping() for name in SMALL_SECTIONS
        }
        tree["env"] = {"name": registry.name_of(type(self.env)), **self.env.to_mapping()}
        tree["algo"] = {"name": self.algo.name, **self.algo.to_mapping()}
        if self.total_steps == _planned_steps(self.stages):
            tree["total_steps"] = None  # so that it follows a change to a stage
        return plain(tree | {"stages": [stage.to_mapping() for stage in self.stages]})

    def to_yaml(self) -> str:
        return yaml.dump(self.to_tree(), Dumper=_Dumper, sort_keys=False, allow_unicode=True)

    def sweep_points(self) -> list[LearnerOptions]:
        points = itertools.product(*self.sweep.values())
        changes = [dict(zip(self.sweep, point, strict=True)) for point in points]
        return [self.algo.replace(**change) for change in changes]

    def runs(self) -> list[tuple[int, LearnerOptions]]:
        """The seed and options of each run. Seeds vary fastest."""
        seeds = range(self.seed, self.seed + self.num_seeds)
        return [(seed, options) for options in self.sweep_points() for seed in seeds]

    def steps_of(self, stage: int) -> int:
        """At most. Whatever `total_steps` has beyond all stages' steps goes to the last."""
        if not self.stages or (steps := self.stages[stage].steps) is None:
            return self.total_steps
        spare = self.total_steps - (_planned_steps(self.stages) or self.total_steps)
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
        steps = self.algo.warmup_steps if batches is None else batches * self.algo.batch_size
        return min(-(-steps // self.num_envs), MAX_ITERATIONS)


def make_env(values: Mapping[str, Any]) -> World:
    """The world that an `env` section describes."""
    options = dict(values)
    return registry.find(options.pop("name", DEFAULT_WORLD)).from_mapping(options, "env.")


def _planned_steps(stages: tuple[Stage, ...]) -> int | None:
    lengths = [stage.steps for stage in stages if stage.steps]
    return sum(lengths) if stages and len(lengths) == len(stages) else None


def _stages(given: Any) -> tuple[Stage, ...]:
    given = () if is_none(given) else given
    if not isinstance(given, list | tuple) or not all(isinstance(one, Mapping) for one in given):
        raise OptionError("stages must be a list, each item with keys such as steps, env and algo")
    if len(given) > MAX_STAGES:
        raise OptionError(f"stages must list at most {MAX_STAGES}")
    stages = tuple(Stage.from_mapping(one, f"stages.{n}.") for n, one in enumerate(given))
    for number, stage in enumerate(stages[:-1]):
        if stage.steps is None and stage.stop_return is None:
            raise OptionError(f"stages.{number} would never end. Give it steps or a stop_return.")
    if stages and stages[0].keep_replay is not None:
        raise OptionError("stages.0.keep_replay has no effect: no stage comes before it")
    return stages


def _refuse_misplaced(values: Mapping[str, Any], sections: dict[str, type[Options]]) -> None:
    for key in values.keys() - option_types(Config).keys():
        for name, options in sections.items():
            if key in option_types(options):
                raise OptionError(f"{key} is not an option. Did you mean {name}.{key}?")


def _sweep_axes(algo: LearnerOptions, sweep: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    kinds = option_types(type(algo))
    axes = {key: given for key, given in flatten(sweep).items() if not is_none(given)}
    for key, given in axes.items():
        name = key.removeprefix("algo.")
        if name != key and name in axes:
            raise OptionError(f"sweep.{key} and sweep.{name} are the same. Give one.")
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


class _Dumper(yaml.SafeDumper):
    """Quotes text that would be read back as something else, such as 1e3 or None."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        try:
            stays_text = interpret(text) == text
        except ValueError:
            stays_text = False
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if stays_text else "'")


_Dumper.add_representer(str, _Dumper.represent_text)
