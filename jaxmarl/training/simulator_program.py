"""The loop on host simulators: they make each step between two calls of the compiled code.

So they run in the thread that called `train`, in a fixed order, and no device waits for them.
"""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, cast

import jax
import numpy as np

from ..algorithms import Decision
from ..config.schema import Config
from ..envs import Observation, StepOutput
from ..envs.backend import jit_large
from ..envs.host import HostWorld
from ..envs.host.pool import Pool
from ..envs.host.rivals import watch_for_rivals
from ..envs.host.simulator import Step, Summary
from ..loop.collectors import Simulated
from ..loop.lanes import Lanes
from ..loop.loop import Given, TrainState
from ..loop.totals import Totals, took_part_key
from . import distributed, memory
from .interrupts import Signals
from .placement import Placement, local_part
from .program import NOTHING, Program, Reached


class SimulatorProgram(Program):
    """Owns the training simulators of this process, which start on first use."""

    def __init__(
        self, config: Config, placement: Placement, stage: int = 0, signals: Signals | None = None
    ) -> None:
        self.world, self._signals = cast(HostWorld, config.env), signals or Signals()
        self._num_envs = config.num_envs // placement.shards  # in each lane
        size = len(placement.local_lanes()) * self._num_envs
        spec = self.world.spec
        self._state_size = spec.state_size if config.algo.bind(spec).uses_state else 0
        self._pool = Pool(self.world, size, config.num_workers, state_size=self._state_size)
        self._rivals = watch_for_rivals(spec, self.world.knows_teams, size)
        # Sums of the episodes' own figures since the last log line, by name and lane.
        self._figures: collections.Counter[tuple[str, int]] = collections.Counter()
        super().__init__(config, placement, stage)

    def loop_and_arguments(self) -> tuple[Any, tuple[Any, ...]]:
        world, lanes = self._abstract_inputs()
        assert lanes.simulated is not None
        decision = self._abstract(self._traced_decide.out_info)
        lanes = lanes._replace(simulated=Simulated(decision, lanes.simulated.step))
        advance = self._spread(self._loop.advance, self._layout, self._layout)
        return jit_large(advance, donate_argnums=0), (self.shapes, world, lanes)

    @functools.cached_property
    def _traced_decide(self) -> Any:
        decide = self._spread(self._loop.decide, self._layout, self.placement.split)
        return jit_large(decide).trace(self.shapes, *self._inputs)

    def compile(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        meanwhile()
        advance, arguments = self.loop_and_arguments()
        self._decide = self._traced_decide.lower().compile()
        self._iterate = advance.lower(*arguments).compile()
        self.working_space = memory.working_space(self._iterate)

    def init(self, given: Given = NOTHING) -> TrainState:
        iteration = 0 if given.counters is None else int(given.counters.iteration)
        with self._simulating():
            obs = self._pool.call_all("reset", self._seeds(iteration, first=True))
        shapes = _step_shapes(self.world, self._state_size, self._pool.size)
        blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        return self._start(given, *self._with(None, blank._replace(following=obs)))

    def chunk(
        self,
        state: TrainState,
        iterations: int,
        reached: Reached = None,
    ) -> tuple[TrainState, Any]:
        """Steps the simulators in between. If one fails, the last state `reached` is whole."""
        first = int(state.counters.iteration)
        for iteration in range(first, first + iterations):
            decision = self._decide(state, *self._inputs)
            # A run that has turned NaN must not take the other runs' simulators with it.
            sent = np.nan_to_num(local_part(decision.action)).reshape(
                -1, *decision.action.shape[2:]
            )
            with self._simulating():
                step = self._pool.call_all("step", sent, self._seeds(iteration))
                if self._rivals is not None:
                    self._rivals.see(step)
            self._add_figures(step)
            state = self._iterate(state, *self._with(decision, step._replace(figures=None)))
            if reached is not None:
                reached(state)
        return state, self.finite(state)

    def take_host_totals(self) -> dict[str, Totals]:
        lanes = self.placement.runs * self.placement.shards
        sums: dict[str, Any] = collections.defaultdict(lambda: np.zeros(lanes))
        for of_process in distributed.all_objects(self._figures):
            for (name, lane), total in of_process.items():
                sums[name][lane] = total
        self._figures.clear()
        return {"infos": Totals(dict(sums), np.zeros(lanes))}  # type: ignore[arg-type]

    def close(self) -> None:
        self._pool.close()

    def _add_figures(self, step: Step) -> None:
        for number in np.flatnonzero(step.out.done):
            lane = self.placement.local_lanes()[number // self._num_envs]
            for name, value in step.figures[number].items():
                self._figures[name, lane] += value
                self._figures[took_part_key(name), lane] += 1

    @contextlib.contextmanager
    def _simulating(self) -> Iterator[None]:
        with distributed.together(), self._signals.abandonable():
            yield

    def _seeds(self, iteration: int, first: bool = False) -> np.ndarray:
        """Gives each simulator a seed for an episode that starts now. Some take only 31 bits."""
        seeds = []
        for seed, shard in self._seed_and_shard:
            entropy = np.random.SeedSequence([seed, shard, self._loop.stage, iteration, first])
            seeds.append(entropy.generate_state(self._num_envs) >> 1)
        return np.concatenate(seeds)

    @functools.cached_property
    def _seed_and_shard(self) -> list[tuple[int, int]]:
        """Of each of this process's lanes."""
        runs, shards = self.config.runs(), self.placement.shards
        return [(runs[lane // shards][0], lane % shards) for lane in self.placement.local_lanes()]

    def _with(self, decision: Decision | None, step: Step) -> tuple[Any, Lanes]:
        """The program's inputs, with a step whose leading axis is this process's simulators."""
        by_lane = jax.tree.map(lambda x: x.reshape(-1, self._num_envs, *x.shape[1:]), step)
        world, lanes = self._inputs
        return world, lanes._replace(
            simulated=Simulated(decision, self.placement.from_local(by_lane))
        )

    def _abstract_inputs(self) -> tuple[Any, Lanes]:
        world, lanes = self._inputs
        step = self._abstract(
            _step_shapes(self.world, self._state_size, len(lanes.seed), self._num_envs)
        )
        return world, lanes._replace(simulated=Simulated(None, step))


def _step_shapes(world: HostWorld, state_size: int, *leading: int) -> Step:
    spec = world.spec

    def each(dtype: Any, *shape: int) -> Any:
        return jax.ShapeDtypeStruct((*leading, *shape), dtype)

    flags = each(bool, spec.num_agents)
    seen = each(spec.obs_dtype, spec.num_agents, *spec.obs_shape)
    state = each(np.float32, state_size) if state_size else None
    obs = Observation(seen, each(bool, *spec.action_mask.shape), flags, state=state)
    out = StepOutput(obs, each(np.float32, spec.num_agents), flags, each(bool))
    metrics = tuple(each(np.float32) for _ in world.reported)
    return Step(out, Summary(flags, metrics), obs, each(bool), flags)
