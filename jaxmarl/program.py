"""The loop, compiled for this machine once it is known to fit."""

from typing import Any

import jax
import numpy as np

from . import machine
from .config import Config
from .envs import InputError
from .loop import Loop, Runs, TrainState

MAX_REPLAY_ROWS = 2**30  # Rows are numbered with 32 bits.


class Program:
    def __init__(self, config: Config) -> None:
        """Allocates nothing, and refuses a state that cannot fit."""
        self.config, self._loop = config, Loop(config)
        self._inputs = config.env, Runs.of(config)
        self._require_room_for_replay()
        self._init = jax.jit(self._loop.init).trace(*self._inputs)
        sharding = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
        self.shapes: TrainState = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            self._init.out_info,
        )
        machine.require_memory(self._needs(self.shapes, self.config.replay.capacity))

    def compile(self) -> None:
        chunk = jax.jit(self._loop.chunk, donate_argnums=0)
        self._chunk = chunk.lower(self.shapes, *self._inputs, np.int32(0)).compile()
        needs = self._needs(self.shapes, self.config.replay.capacity)
        analysis = self._chunk.memory_analysis()
        self.working_space: int = analysis.temp_size_in_bytes if analysis else 0
        needs["working space (algo.batch_size, algo.hidden, num_envs)"] = self.working_space
        machine.require_memory(needs)
        self._inputs = jax.device_put(self._inputs)

    def init(self) -> TrainState:
        return self._init.lower().compile()(*self._inputs)

    def chunk(self, state: TrainState, iterations: int) -> tuple[TrainState, Any]:
        """Consumes `state`. Also tells which runs are still finite."""
        return self._chunk(state, *self._inputs, np.int32(iterations))

    def cleared(self, state: TrainState) -> TrainState:
        """With the running totals back at zero."""
        zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), self.shapes.totals)
        return state._replace(totals=zeros)

    def _require_room_for_replay(self) -> None:
        """A replay too long to trace is sized from a short one."""
        if self.config.replay.capacity <= MAX_REPLAY_ROWS:
            return
        short = self.config.replay.replace(capacity=4 * self.config.num_envs)
        shapes = jax.eval_shape(Loop(self.config.replace(replay=short)).init, *self._inputs)
        machine.require_memory(self._needs(shapes, short.capacity))
        raise InputError(f"replay.capacity must be at most {MAX_REPLAY_ROWS:,}")

    def _needs(self, shapes: TrainState, rows: int) -> dict[str, int]:
        needs = {
            "the replay (replay.capacity)": machine.size_of(shapes.replay)
            * self.config.replay.capacity
            // rows,
            "the networks (algo.hidden)": machine.size_of(shapes.learner),
            "the environments (num_envs)": machine.size_of(shapes.collection),
        }
        if jax.default_backend() == "cpu":
            needs["a copy of these while saving"] = sum(needs.values())
        return needs
