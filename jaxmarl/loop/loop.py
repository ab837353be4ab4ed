"""The one compiled loop, for every algorithm and world.

    round = collect `steps` times -> prepare the experience -> update `updates` times

Collecting once, in every environment, is an iteration. The loop works on lanes, the leading axis of
its state. A lane is an independent run or, if one run is data-parallel, a shard of it: some of its
environments and experience, and a copy of its learner. See `lanes.py` for a lane that is alone.
"""

import dataclasses
import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from ..algorithms.base import Algorithm
from ..algorithms.types import Clock, Decision, Learning, Schedule, Update
from ..envs import World
from ..envs.backend import is_cpu
from ..experience.base import Experience
from ..experience.replay import ReplayOptions
from ..keys import root_key
from .acting import Actor
from .collectors import Collection, Collector, Setup, SimulatorCollector
from .drivers import driver_for
from .lanes import Lanes, LoneExperience, LoneLane, Method, as_lone_lane, can_drop_axis, each_lane
from .peers import ALONE, Peers
from .totals import Totals, added, took_part_key, zeroed

BURST_ITERATIONS = 8
ROUND = "whole_round"  # names a burst's rounds in profiles


class Purpose(enum.IntEnum):
    NETWORKS, FIRST_EPISODES, COLLECT, UPDATE = range(4)


class Counters(NamedTuple):
    """Common to all lanes, and kept outside the vmap over them. They count from a stage's start."""

    iteration: jax.Array  # int32; the host multiplies it into steps, which may pass 2**31
    updates: jax.Array  # uint32


class TrainState(NamedTuple):
    """The whole checkpoint. All but the counters have a leading axis of lanes."""

    counters: Counters
    learner: chex.ArrayTree
    collection: Collection
    experience: chex.ArrayTree
    totals: dict[str, Totals]  # by name, since the last log line


class Given(NamedTuple):
    """The parts of a state that `Loop.init` is to keep."""

    counters: Counters | None = None
    learner: chex.ArrayTree | None = None
    experience: chex.ArrayTree | None = None
    totals: dict[str, Totals] | None = None


_STATE_AXES = TrainState._make((None, 0, 0, 0, 0))
_GIVEN_AXES = Given._make((None, 0, 0, 0))

Phase = Callable[[TrainState, World, Lanes], tuple[TrainState, dict[str, Totals]]]
Step = Callable[[TrainState], TrainState]


def finite_lanes(state: TrainState) -> jax.Array:
    """Gives [lanes] bool: whose learner and totals hold no NaN or infinity."""
    leaves = jax.tree.leaves((state.learner, state.totals))
    floats = [x for x in leaves if jnp.issubdtype(x.dtype, jnp.floating)]
    return jnp.stack([jnp.isfinite(x).reshape(len(x), -1).all(1) for x in floats]).all(0)


def _repeated(step: Step, times: int, state: TrainState) -> TrainState:
    """Carries the totals as one array, so that adding to all of them takes one kernel."""
    flat, unravel = ravel_pytree(state.totals)

    def once(_: jax.Array, carry: tuple[TrainState, jax.Array]) -> tuple[TrainState, jax.Array]:
        after = step(carry[0]._replace(totals=unravel(carry[1])))
        return after._replace(totals={}), ravel_pytree(after.totals)[0]

    state, flat = jax.lax.fori_loop(0, times, once, (state._replace(totals={}), flat))
    return state._replace(totals=unravel(flat))


@dataclasses.dataclass(frozen=True)
class Loop:
    """One device's part. The world is an argument, so that its tables are not compiled in."""

    algorithm: Algorithm
    replay: ReplayOptions
    num_envs: int
    warmup_iterations: int  # before the first round
    peers: Peers = ALONE
    stage: int = 0

    def init(self, given: Given, env: World, lanes: Lanes) -> TrainState:
        """Starts new episodes, and makes whichever other parts are not given."""
        return self._call(self._start, given, env, lanes)

    def _start(self, given: Given, env: World, lanes: Lanes) -> TrainState:
        counters = given.counters or Counters(jnp.int32(0), jnp.uint32(0))
        start = each_lane(self._init, _GIVEN_AXES, _STATE_AXES)
        state = start(given._replace(counters=counters), env, lanes)
        collected, learned = (jax.eval_shape(phase, state, env, lanes)[1] for phase in self._phases)
        return state._replace(totals=given.totals or zeroed(collected | learned))

    def chunk(
        self, state: TrainState, env: World, lanes: Lanes, iterations: jax.Array
    ) -> tuple[TrainState, jax.Array]:
        """Makes so many iterations, and tells which lanes are still finite.

        One program serves every length, so a chunk may begin and end within a round.
        """
        state = self._call(self._iterate, state, env, lanes, iterations)
        return state, finite_lanes(state)

    def _iterate(
        self, state: TrainState, env: World, lanes: Lanes, iterations: jax.Array
    ) -> TrainState:
        end, steps = state.counters.iteration + iterations, self._schedule.steps

        def rest_of_round(state: TrainState) -> TrainState:
            if not is_cpu():
                state = self._in_bursts(state, env, lanes, end)
            count = jnp.minimum(steps - self._within_round(state), end - state.counters.iteration)
            return self.advance(state, env, lanes, 1 if steps == 1 else count)

        return jax.lax.while_loop(lambda one: one.counters.iteration < end, rest_of_round, state)

    def advance(
        self, state: TrainState, env: World, lanes: Lanes, iterations: chex.Numeric = 1
    ) -> TrainState:
        """Collects so many times, and then learns if that has completed a round."""
        collect, learn = self._counted_phases(env, lanes)
        state = jax.lax.fori_loop(0, iterations, lambda _, state: collect(state), state)
        warm = state.counters.iteration > self.warmup_iterations
        return jax.lax.cond(
            warm & (self._within_round(state) == 0), learn, lambda same: same, state
        )

    def _in_bursts(self, state: TrainState, env: World, lanes: Lanes, end: jax.Array) -> TrainState:
        """Makes whole rounds, several at a time, and leaves at least one iteration before `end`.

        A burst has a known length and no branch, so a GPU does not wait for the host within it.
        """
        steps, (collect, learn) = self._schedule.steps, self._counted_phases(env, lanes)
        rounds = -(-BURST_ITERATIONS // steps)

        def whole_round(state: TrainState) -> TrainState:
            with jax.named_scope(ROUND):
                state = jax.lax.fori_loop(0, steps, lambda _, one: collect(one), state)
                return learn(state)

        def fits(state: TrainState) -> jax.Array:
            now = state.counters.iteration
            is_between_rounds = (now >= self.warmup_iterations) & (self._within_round(state) == 0)
            return is_between_rounds & (end - now > rounds * steps)

        return jax.lax.while_loop(fits, lambda one: _repeated(whole_round, rounds, one), state)

    def _counted_phases(self, env: World, lanes: Lanes) -> list[Step]:
        """Gives collecting and learning, each of which adds to the state's totals."""

        def run(phase: Phase, state: TrainState) -> TrainState:
            after, more = phase(state._replace(totals={}), env, lanes)
            totals = {name: added(state.totals[name], more[name]) for name in more}
            return after._replace(totals=state.totals | totals)

        return [functools.partial(run, phase) for phase in self._phases]

    def decide(self, state: TrainState, env: World, lanes: Lanes) -> Decision:
        """Gives [lanes, envs, ...]: what simulators on the host are to do before `advance`."""
        return each_lane(self._decide, _STATE_AXES, 0)(state, env, lanes)

    def _call(self, method: Method, state: Any, env: World, lanes: Lanes, *more: Any) -> TrainState:
        """Calls `_start` or `_iterate`, without the axis of lanes where that can go."""
        store = self.algorithm.bind(env.learner_spec).experience(self.replay)
        if can_drop_axis(lanes, self.peers, store):
            method = as_lone_lane(method)
        return method(state, env, lanes, *more)

    @functools.cached_property
    def _phases(self) -> list[Phase]:
        """Collecting and learning in all lanes, jitted so that `init` and `chunk` trace once."""
        return [
            jax.jit(each_lane(phase, _STATE_AXES, (_STATE_AXES, 0)))
            for phase in (self._collect, self._learn)
        ]

    @property
    def _schedule(self) -> Schedule:
        return self.algorithm.schedule(self.num_envs)

    def _within_round(self, state: TrainState) -> jax.Array:
        return (state.counters.iteration - self.warmup_iterations) % self._schedule.steps

    # From here on, everything handles one lane.

    def _init(self, given: Given, env: World, lane: Lanes) -> TrainState:
        counters, learner, stored, _ = given
        assert counters is not None
        if learner is None:
            learner = self._learning(env, lane).init(self._key(lane, Purpose.NETWORKS))
        key = self._own(lane, self._key(lane, Purpose.FIRST_EPISODES))
        key = key if stored is None else jax.random.fold_in(key, counters.iteration)
        actor, collector = self._actor(counters, learner, env, lane), self._collector(env, lane)
        collection, experience = collector.begin(actor, key), self._experience(env, lane)
        if stored is None:
            stored = experience.init(collector.example(actor, key, collection))
        stored = experience.begin(stored, collector.streams)
        return TrainState(counters, learner, collection, stored, totals={})

    def _collect(
        self, state: TrainState, env: World, lane: Lanes
    ) -> tuple[TrainState, dict[str, Totals]]:
        counters, add = state.counters, self._experience(env, lane).add
        actor, key = self._actor(counters, state.learner, env, lane), self._step_key(counters, lane)
        collection, stored, totals = self._collector(env, lane).collect(
            actor, key, state.collection, add, state.experience
        )
        counters = counters._replace(iteration=counters.iteration + 1)
        return state._replace(counters=counters, collection=collection, experience=stored), totals

    def _decide(self, state: TrainState, env: World, lane: Lanes) -> Decision:
        collector, counters = self._collector(env, lane), state.counters
        assert isinstance(collector, SimulatorCollector)
        actor = self._actor(counters, state.learner, env, lane)
        return collector.decide(actor, self._step_key(counters, lane), state.collection)

    def _learn(
        self, state: TrainState, env: World, lane: Lanes
    ) -> tuple[TrainState, dict[str, Totals]]:
        algorithm, experience = self._learning(env, lane), self._experience(env, lane)

        annotate = functools.partial(algorithm.annotate, state.learner)
        prepare_key, _, _ = self._learning_keys(state.counters, lane)
        prepared = experience.prepare(state.experience, annotate, prepare_key)

        def update(carry: tuple[Counters, Any, Any], number: jax.Array) -> tuple[Any, Totals]:
            counters, learner, stored = carry
            _, sample_key, update_key = self._learning_keys(counters, lane)
            clock = self._clock(counters)
            sample = experience.sample(stored, prepared, sample_key, number, clock.step)
            sample = self.peers.part(sample) if self.peers.are_mirrors else sample
            batch = experience.read(stored, prepared, sample)
            result = self._update(algorithm, learner, batch, update_key, clock)
            stored = experience.feedback(stored, sample, result.errors)
            counted = {took_part_key(name): one for name, one in result.counted.items()}
            carry = counters._replace(updates=counters.updates + 1), result.learner, stored
            return carry, Totals.of({**result.metrics, **counted})

        start = state.counters, state.learner, state.experience
        numbers = jnp.arange(self._schedule.updates)
        (counters, learner, stored), totals = jax.lax.scan(update, start, numbers)
        state = state._replace(counters=counters, learner=learner, experience=stored)
        return state, {"updates": jax.tree.map(jnp.sum, totals)}

    def _update(
        self,
        algorithm: Learning,
        learner: chex.ArrayTree,
        batch: chex.ArrayTree,
        key: jax.Array,
        clock: Clock,
    ) -> Update:
        """Updates from this peer's rows if the algorithm allows it, or else from everyone's."""
        if self.algorithm.data_parallel:
            return algorithm.update(learner, batch, key, clock)
        result = algorithm.update(learner, self.peers.whole(batch), key, clock)
        return result._replace(errors=self.peers.part(result.errors))

    def _learning(self, env: World, lane: Lanes) -> Learning:
        peers = self.peers if self.algorithm.data_parallel else ALONE
        return self.algorithm.bind(env.learner_spec, lane.rates, peers.mean).learning()

    def _experience(self, env: World, lane: Lanes) -> Experience:
        algorithm = self.algorithm.bind(env.learner_spec, lane.rates)
        experience = algorithm.experience(self.replay).shard(self.peers.shards)
        return LoneExperience(experience) if isinstance(lane, LoneLane) else experience

    def _actor(self, counters: Counters, learner: chex.ArrayTree, env: World, lane: Lanes) -> Actor:
        params = self._learning(env, lane).actor_params(learner)
        return Actor(self.algorithm, env.learner_spec, params, lane.rates, self._clock(counters))

    def _collector(self, env: World, lane: Lanes) -> Collector:
        gamma = lane.rates.get("gamma", self.algorithm.gamma)
        setup = Setup(self.num_envs // self.peers.shards, gamma, lane.simulated)
        return driver_for(env).collector(env, setup)

    def _clock(self, counters: Counters) -> Clock:
        return Clock(counters.iteration.astype(jnp.float32) * self.num_envs, counters.updates)

    def _step_key(self, counters: Counters, lane: Lanes) -> jax.Array:
        key = self._own(lane, self._key(lane, Purpose.COLLECT))
        return jax.random.fold_in(key, counters.iteration)

    def _learning_keys(self, counters: Counters, lane: Lanes) -> tuple[jax.Array, ...]:
        """Gives keys for preparing and for sampling, and one for the update that peers share."""
        key = jax.random.fold_in(self._key(lane, Purpose.UPDATE), counters.updates)
        sample_key, update_key, prepare_key = jax.random.split(key, 3)
        return self._own(lane, prepare_key), self._own(lane, sample_key), update_key

    def _key(self, lane: Lanes, purpose: Purpose) -> jax.Array:
        keys = jax.random.split(root_key(lane.seed), len(Purpose) * (self.stage + 1))
        return keys[len(Purpose) * self.stage + purpose]

    def _own(self, lane: Lanes, key: jax.Array) -> jax.Array:
        """Makes a run's key that of this shard."""
        return jax.random.fold_in(key, lane.number) if self.peers.shards > 1 else key
