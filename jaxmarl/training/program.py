"""The loop, compiled for its devices."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from ..config.schema import Config
from ..envs import InputError
from ..envs.backend import jit_large
from ..loop.lanes import Lanes
from ..loop.loop import Given, Loop, TrainState, finite_lanes
from ..loop.totals import Totals
from . import empty_arrays, memory
from .placement import COPIED, Placement

MAX_REPLAY_ROWS = 2**30  # Rows are numbered with 32 bits.
NOTHING = Given()

Reached = Callable[[TrainState], None] | None


class Program:
    """Starts and advances the loop's state."""

    def __init__(self, config: Config, placement: Placement | None = None, stage: int = 0) -> None:
        """Works out the state's `shapes`, and allocates nothing. `config` is one stage's."""
        self.config, self.placement = config, placement or Placement.of(config)
        self._layout: Any = TrainState._make((COPIED, *[self.placement.split] * 4))
        self._given_layout: Any = Given._make((COPIED, *[self.placement.split] * 3))
        self._loop = config.loop(self.placement.peers, stage)
        lanes = config.lanes(self.placement.shards)
        self._inputs = (
            self.placement.put(empty_arrays.removed(config.env, has_lanes=False), COPIED),
            self.placement.put(lanes, self.placement.split),
        )
        self._refuse_too_many_rows()
        self._init = self._initialiser(self._loop)
        shapes = self._init.eval_shape(NOTHING, *self._abstract_inputs())
        self.shapes = TrainState(*map(self._abstract, shapes, self._layout))
        self.working_space = 0  # bytes on each device, once it is compiled

    def loop_and_arguments(self) -> tuple[Any, tuple[Any, ...]]:
        """Gives the jitted loop, and what to lower it for."""
        chunk = self._spread(
            self._loop.chunk, self._layout, (self._layout, self.placement.split), COPIED
        )
        return jit_large(chunk, donate_argnums=0), (self.shapes, *self._inputs, np.int32(0))

    def compile(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Calls `meanwhile` while the compiler works, which leaves cores idle."""
        chunk, arguments = self.loop_and_arguments()
        with ThreadPoolExecutor(1) as pool:
            compiling = pool.submit(chunk.lower(*arguments).compile)
            meanwhile()
            self._init.lower(NOTHING, *self._inputs).compile()  # JAX keeps it for `init`.
        self._chunk = compiling.result()
        self.working_space = memory.working_space(self._chunk)

    def init(self, given: Given = NOTHING) -> TrainState:
        """Consumes the parts that are `given`, and makes the others."""
        return self._start(given, *self._inputs)

    def _start(self, given: Given, *inputs: Any) -> TrainState:
        return self._init(Given(*map(self.placement.put, given, self._given_layout)), *inputs)

    def placed(self, state: TrainState) -> TrainState:
        return TrainState(*map(self.placement.put, state, self._layout))

    def chunk(
        self,
        state: TrainState,
        iterations: int,
        reached: Reached = None,
    ) -> tuple[TrainState, Any]:
        """Consumes `state`, and passes each later one that the host holds to `reached`.

        Also tells which lanes are still finite.
        """
        state, finite = self._chunk(state, *self._inputs, np.int32(iterations))
        if reached is not None:
            reached(state)
        return state, finite

    def finite(self, state: TrainState) -> jax.Array:
        return _finite_lanes(state)

    def cleared(self, state: TrainState) -> TrainState:
        """Sets the running totals back to zero."""
        zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), self.shapes.totals)
        return state._replace(totals=self.placement.put(zeros, self.placement.split))

    def take_host_totals(self) -> dict[str, Totals]:
        """Gives what has been summed up outside the loop since the last call, as [lanes]."""
        return {}

    def close(self) -> None:
        """Ends whatever it has started."""

    def _spread(
        self, method: Callable[..., Any], layout: Any, outputs: Any, *further_inputs: Any
    ) -> Any:
        """Runs one of the loop's methods on each device. `layout` is that of its first argument."""

        def on_device(state: Any, env: Any, lanes: Lanes, *further: Any) -> Any:
            state, lanes = empty_arrays.restored((state, lanes), len(lanes.seed))
            env = empty_arrays.restored(env)
            return empty_arrays.removed(method(state, env, lanes, *further))

        inputs = layout, COPIED, self.placement.split, *further_inputs
        return self.placement.spread(on_device, inputs, outputs)

    def _initialiser(self, loop: Loop) -> Any:
        shardings = TrainState._make(map(self.placement.sharding, self._layout))
        init = self._spread(loop.init, self._given_layout, self._layout)
        return jit_large(init, donate_argnums=0, out_shardings=shardings)

    def _abstract_inputs(self) -> tuple[Any, Lanes]:
        """The world and the lanes, of which only the shapes will be used."""
        return self._inputs

    def _abstract(self, shapes: Any, spec: Any = None) -> Any:
        """The shapes with their sharding, by default that of lanes."""
        sharding = self.placement.sharding(self.placement.split if spec is None else spec)
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), shapes
        )

    def _refuse_too_many_rows(self) -> None:
        """Refuses a replay too long to trace. Memory is its real limit, so a short one sizes it."""
        capacity = self.config.replay.capacity
        if capacity // self.placement.shards <= MAX_REPLAY_ROWS:
            return
        short = self.config.replay.replace(capacity=4 * self.config.num_envs)
        init = self._initialiser(self.config.replace(replay=short).loop(self.placement.peers))
        size = memory.size_of(init.eval_shape(NOTHING, *self._abstract_inputs()).experience)
        size = size * capacity // short.capacity // self.placement.mesh.size
        memory.require_memory({"the replay (replay.capacity)": size})
        raise InputError(f"replay.capacity must be at most {MAX_REPLAY_ROWS:,} for each device")


_finite_lanes = jax.jit(finite_lanes)
