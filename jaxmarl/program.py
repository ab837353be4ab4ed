"""The loop, compiled for its devices once it is known to fit."""

from typing import Any

import jax
import numpy as np

from . import machine
from .config import Config
from .envs import InputError
from .envs.host import HostWorld
from .loop import Lanes, Loop, TrainState
from .placement import COPIED, Placement

MAX_REPLAY_ROWS = 2**30  # Rows are numbered with 32 bits.
NOTHING = TrainState()


class Program:
    def __init__(
        self,
        config: Config,
        placement: Placement | None = None,
        stage: int = 0,
        has_replay: bool = False,
    ) -> None:
        """Allocates nothing, and refuses a state that cannot fit. `config` is one stage's.

        With `has_replay`, that of the stage before is in memory already.
        """
        self._has_replay = has_replay
        self.config, self.placement = config, placement or Placement.of(config)
        self._layout, self.bridge = TrainState(COPIED, *[self.placement.split] * 4), None
        if isinstance(config.env, HostWorld):
            from .bridge import Bridge

            workers = -(-config.num_workers // self.placement.local_devices)
            self.bridge = Bridge(config.env, config.num_envs // self.placement.shards, workers)
        self._loop = Loop(config, self.placement, stage, self.bridge)
        lanes = Lanes.of(config, self.placement.shards)
        self._inputs = (
            self.placement.put(config.env, COPIED),
            self.placement.put(lanes, self.placement.split),
        )
        self._require_room_for_replay()
        self._init = self._initialiser(self._loop)
        self.shapes = self._with_shardings(self._init.eval_shape(NOTHING, *self._inputs))
        machine.require_memory(self._needs(self.shapes, self.config.replay.capacity))

    def compile(self) -> None:
        split = self.placement.split
        layouts = (self._layout, COPIED, split, COPIED), (self._layout, split)
        chunk = jax.jit(self.placement.spread(self._loop.chunk, *layouts), donate_argnums=0)
        self._chunk = chunk.lower(self.shapes, *self._inputs, np.int32(0)).compile()
        needs = self._needs(self.shapes, self.config.replay.capacity)
        analysis = self._chunk.memory_analysis()
        self.working_space: int = analysis.temp_size_in_bytes if analysis else 0
        working = self.working_space * self._sharing_memory
        needs["working space (algo.batch_size, algo.hidden, num_envs)"] = working
        machine.require_memory(needs)

    def init(self, given: TrainState = NOTHING) -> TrainState:
        """Consumes the parts that are `given`, and makes the others."""
        return self._init(self.placed(given), *self._inputs)

    def placed(self, state: TrainState) -> TrainState:
        return TrainState(*map(self.placement.put, state, self._layout))

    def chunk(self, state: TrainState, iterations: int) -> tuple[TrainState, Any]:
        """Consumes `state`. Also tells which lanes are still finite."""
        return self._chunk(state, *self._inputs, np.int32(iterations))

    def cleared(self, state: TrainState) -> TrainState:
        """With the running totals back at zero."""
        zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), self.shapes.totals)
        return state._replace(totals=self.placement.put(zeros, self.placement.split))

    def close(self) -> None:
        if self.bridge is not None:
            self.bridge.close()

    def _initialiser(self, loop: Loop) -> Any:
        init = self.placement.spread(
            loop.init, (self._layout, COPIED, self.placement.split), self._layout
        )
        shardings = TrainState(*map(self.placement.sharding, self._layout))
        return jax.jit(init, donate_argnums=0, out_shardings=shardings)

    def _with_shardings(self, shapes: TrainState) -> TrainState:
        def placed(part: Any, spec: Any) -> Any:
            sharding = self.placement.sharding(spec)
            return jax.tree.map(
                lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), part
            )

        return TrainState(*map(placed, shapes, self._layout))

    def _require_room_for_replay(self) -> None:
        """A replay too long to trace is sized from a short one."""
        if self.config.replay.capacity // self.placement.shards <= MAX_REPLAY_ROWS:
            return
        short = self.config.replay.replace(capacity=4 * self.config.num_envs)
        loop = Loop(self.config.replace(replay=short), self.placement, bridge=self.bridge)
        shapes = self._initialiser(loop).eval_shape(NOTHING, *self._inputs)
        machine.require_memory(self._needs(shapes, short.capacity))
        raise InputError(f"replay.capacity must be at most {MAX_REPLAY_ROWS:,} for each device")

    @property
    def _sharing_memory(self) -> int:
        return self.placement.local_devices if jax.default_backend() == "cpu" else 1

    def _needs(self, shapes: TrainState, rows: int) -> dict[str, int]:
        """Bytes in one device's memory."""
        replay = machine.size_of(shapes.replay) * self.config.replay.capacity // rows
        needs = {
            "the replay (replay.capacity)": replay,
            "the networks (algo.hidden)": machine.size_of(shapes.learner),
            "the environments (num_envs)": machine.size_of(shapes.collection),
        }
        if jax.default_backend() == "cpu":
            needs["a copy of these while saving"] = sum(needs.values())
        if self._has_replay:
            del needs["the replay (replay.capacity)"]
        share = self.placement.mirrors * self._sharing_memory / self.placement.mesh.size
        return {part: int(size * share) for part, size in needs.items()}
