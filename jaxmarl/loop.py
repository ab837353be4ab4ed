"""The compiled loop, for every algorithm and world: collect, store, update.

One iteration steps every environment once and then makes the updates that have become due.
"""

import enum
import functools
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from . import algorithms
from .algorithms.base import Clock, decayed
from .algorithms.options import LearnerOptions
from .collect import RUNS, StepCollector
from .config import Config
from .decisions import DecisionCollector
from .envs import Environment
from .envs.base import DecisionWorld
from .keys import root_key
from .replay import Replay
from .totals import Totals, added, zeroed

LEAST_ERROR = 1e-6  # so that every transition can be drawn again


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


Phase = Callable[[TrainState, Environment, Runs], tuple[TrainState, dict[str, Totals]]]


class Loop:
    """The environment is an argument of each method, so that its tables are not compiled in."""

    def __init__(self, config: Config) -> None:
        self.config = config
        # Jitted only so that `init`, which needs their shapes, and `chunk` share one trace.
        self._phases: tuple[Phase, Phase] = jax.jit(self._collect), jax.jit(self._update)

    def init(self, env: Environment, runs: Runs) -> TrainState:
        return jax.vmap(self._init, (None, 0), RUN_AXES, RUNS)(env, runs)

    def chunk(
        self, state: TrainState, env: Environment, runs: Runs, iterations: jax.Array
    ) -> tuple[TrainState, jax.Array]:
        """Also tells which runs are still finite. One program serves every chunk length."""

        def advance(state: TrainState, run: Runs) -> tuple[TrainState, jax.Array]:
            state = jax.lax.fori_loop(0, iterations, lambda _, s: self._iterate(s, env, run), state)
            leaves = jax.tree.leaves((state.learner, state.totals))
            return state, jnp.isfinite(jnp.concatenate([leaf.ravel() for leaf in leaves])).all()

        return jax.vmap(advance, (RUN_AXES, 0), (RUN_AXES, 0), RUNS)(state, runs)

    # From here on, everything handles one run.

    def _init(self, env: Environment, run: Runs) -> TrainState:
        counters = Counters(jnp.int32(0), jnp.uint32(0), jnp.int32(0))
        algorithm = algorithms.build(run.options, env.learner_spec)
        learner = algorithm.init(_key(run, Purpose.NETWORKS))
        collection, replay = self._collector(env, run).init(
            functools.partial(algorithm.explore, learner, clock=self._clock(counters)),
            _key(run, Purpose.FIRST_EPISODES),
            self.config.replay.capacity,
        )
        replay = replay.prioritised() if self.config.replay.prioritised else replay
        state = TrainState(counters, learner, collection, replay, {})
        collected, updated = (jax.eval_shape(phase, state, env, run)[1] for phase in self._phases)
        return state._replace(totals=zeroed(collected | updated))

    def _iterate(self, state: TrainState, env: Environment, run: Runs) -> TrainState:
        def tallied(phase: Phase, state: TrainState) -> TrainState:
            after, more = phase(state._replace(totals={}), env, run)
            totals = {name: added(state.totals[name], more[name]) for name in more}
            return after._replace(totals=state.totals | totals)

        collect, update = self._phases
        state, counters, config = tallied(collect, state), state.counters, self.config
        rate = config.num_envs / Fraction(config.algo.update_every).limit_denominator(100)
        warm = counters.iteration >= config.warmup_iterations
        due, owed = jnp.divmod(counters.owed + warm * rate.numerator, rate.denominator)
        state = state._replace(counters=Counters(counters.iteration + 1, counters.updates, owed))
        return jax.lax.fori_loop(0, due, lambda _, state: tallied(update, state), state)

    def _collect(
        self, state: TrainState, env: Environment, run: Runs
    ) -> tuple[TrainState, dict[str, Totals]]:
        algorithm = algorithms.build(run.options, env.learner_spec)
        collection, replay, totals = self._collector(env, run).collect(
            functools.partial(algorithm.explore, state.learner, clock=self._clock(state.counters)),
            jax.random.fold_in(_key(run, Purpose.COLLECT), state.counters.iteration),
            state.collection,
            state.replay,
        )
        return state._replace(collection=collection, replay=replay), totals

    def _update(
        self, state: TrainState, env: Environment, run: Runs
    ) -> tuple[TrainState, dict[str, Totals]]:
        options, settings = run.options, self.config.replay
        counters, replay, clock = state.counters, state.replay, self._clock(state.counters)
        key = jax.random.fold_in(_key(run, Purpose.UPDATE), counters.updates)
        draw_key, update_key = jax.random.split(key)
        beta = decayed(settings.beta, 1.0, settings.beta_steps, clock)
        rows, weight = replay.draw(draw_key, options.batch_size, beta)
        batch = replay.batch(rows, weight, options.n_step, options.gamma)
        algorithm = algorithms.build(options, env.learner_spec)
        update = algorithm.update(state.learner, batch, update_key, clock)
        drawn = jnp.where(weight > 0, rows, replay.capacity)
        replay = replay.prioritise(drawn, (update.errors + LEAST_ERROR) ** settings.alpha)
        counters = counters._replace(updates=counters.updates + 1)
        state = state._replace(learner=update.learner, counters=counters, replay=replay)
        return state, {"updates": Totals.of(update.metrics)}

    def _collector(self, env: Environment, run: Runs) -> Any:
        if isinstance(env, DecisionWorld):
            return DecisionCollector(env, self.config.num_envs, run.options.gamma)
        return StepCollector(env, self.config.num_envs)

    def _clock(self, counters: Counters) -> Clock:
        step = counters.iteration.astype(jnp.float32) * self.config.num_envs
        return Clock(step, counters.updates)


def _key(run: Runs, purpose: Purpose) -> jax.Array:
    return jax.random.split(root_key(run.seed), len(Purpose))[purpose]
