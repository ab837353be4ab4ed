"""The compiled loop, for every algorithm and world: collect, store, update.

One iteration steps every environment once and then makes the updates that have become due.
"""

import dataclasses
import enum
import functools
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from . import algorithms
from .algorithms.base import Algorithm, Clock
from .algorithms.options import LearnerOptions
from .collect import RUNS, Explore, StepCollector
from .config import Config
from .envs import Environment
from .keys import root_key
from .replay import Replay
from .totals import Totals, added, zeroed


class Purpose(enum.IntEnum):
    NETWORKS, FIRST_EPISODES, COLLECT, UPDATE = range(4)


class Counters(NamedTuple):
    """Common to all runs, and kept outside the vmap over them."""

    iteration: jax.Array  # int32; the host multiplies it into steps, which may pass 2**31
    updates: jax.Array  # uint32
    owed: jax.Array  # int32: the part of an update that is due, in units of 1 / denominator


class TrainState(NamedTuple):
    """The whole checkpoint. All but the counters have a leading axis of runs."""

    counters: Counters
    learner: Any
    collection: Any
    replay: Replay
    totals: dict[str, Totals]  # since the last log line


class Runs(NamedTuple):
    """What tells the runs apart. Each leaf is [runs]."""

    seed: jax.Array | np.ndarray
    options: LearnerOptions

    @classmethod
    def of(cls, config: Config) -> "Runs":
        seeds, options = zip(*config.runs(), strict=True)
        rates = jax.tree.map(lambda *values: np.array(values, np.float32), *options)
        return cls(np.array(seeds, np.uint32), rates)


RUN_AXES = TrainState(None, 0, 0, 0, 0)  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True)
class Loop:
    """The environment is an argument of each method, so that its tables are not compiled in."""

    config: Config

    def init(self, env: Environment, runs: Runs) -> TrainState:
        return jax.vmap(lambda run: _Run(self.config, env, run).init(), 0, RUN_AXES, RUNS)(runs)

    def chunk(
        self, state: TrainState, env: Environment, runs: Runs, iterations: jax.Array
    ) -> tuple[TrainState, jax.Array]:
        """Also tells which runs are still finite. One program serves every chunk length."""

        def advance(state: TrainState, run: Runs) -> tuple[TrainState, jax.Array]:
            iterate = _Run(self.config, env, run).iterate
            state = jax.lax.fori_loop(0, iterations, lambda _, state: iterate(state), state)
            leaves = jax.tree.leaves((state.learner, state.totals))
            return state, jnp.isfinite(jnp.concatenate([leaf.ravel() for leaf in leaves])).all()

        return jax.vmap(advance, (RUN_AXES, 0), (RUN_AXES, 0), RUNS)(state, runs)


class _Run:
    """One run, while it is being traced."""

    def __init__(self, config: Config, env: Environment, run: Runs) -> None:
        self.config, self.options = config, run.options
        self.keys = jax.random.split(root_key(run.seed), len(Purpose))
        self.collector = StepCollector(env, config.num_envs)
        self.algorithm: Algorithm = algorithms.build(run.options, env.spec)

    def init(self) -> TrainState:
        counters = Counters(jnp.int32(0), jnp.uint32(0), jnp.int32(0))
        learner = self.algorithm.init(self.keys[Purpose.NETWORKS])
        collection, replay = self.collector.init(
            self._explorer(learner, counters),
            self.keys[Purpose.FIRST_EPISODES],
            self.config.replay.capacity,
        )
        state = TrainState(counters, learner, collection, replay, {})
        totals = jax.eval_shape(lambda: self._collect(state)[1] | self._update(state)[1])
        return state._replace(totals=zeroed(totals))

    def iterate(self, state: TrainState) -> TrainState:
        state = _tallied(*self._collect(state))
        counters = state.counters
        rate = self.config.num_envs / Fraction(self.config.algo.update_every).limit_denominator(100)
        warm = counters.iteration >= self.config.warmup_iterations
        due, owed = jnp.divmod(counters.owed + warm * rate.numerator, rate.denominator)
        state = state._replace(counters=Counters(counters.iteration + 1, counters.updates, owed))
        return jax.lax.fori_loop(0, due, lambda _, state: _tallied(*self._update(state)), state)

    def _collect(self, state: TrainState) -> tuple[TrainState, dict[str, Totals]]:
        collection, replay, totals = self.collector.collect(
            self._explorer(state.learner, state.counters),
            jax.random.fold_in(self.keys[Purpose.COLLECT], state.counters.iteration),
            state.collection,
            state.replay,
        )
        return state._replace(collection=collection, replay=replay), totals

    def _update(self, state: TrainState) -> tuple[TrainState, dict[str, Totals]]:
        options, counters = self.options, state.counters
        key = jax.random.fold_in(self.keys[Purpose.UPDATE], counters.updates)
        draw_key, update_key = jax.random.split(key)
        rows, weight = state.replay.draw(draw_key, options.batch_size)
        batch = state.replay.batch(rows, weight, options.n_step, options.gamma)
        update = self.algorithm.update(state.learner, batch, update_key, self._clock(counters))
        counters = counters._replace(updates=counters.updates + 1)
        state = state._replace(learner=update.learner, counters=counters)
        return state, {"updates": Totals.of(update.metrics)}

    def _clock(self, counters: Counters) -> Clock:
        return Clock(
            counters.iteration.astype(jnp.float32) * self.config.num_envs, counters.updates
        )

    def _explorer(self, learner: Any, counters: Counters) -> Explore:
        return functools.partial(self.algorithm.explore, learner, clock=self._clock(counters))


def _tallied(state: TrainState, more: dict[str, Totals]) -> TrainState:
    totals = {name: added(state.totals[name], more[name]) for name in more}
    return state._replace(totals=state.totals | totals)
