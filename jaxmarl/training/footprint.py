"""The memory that a stage of training takes at its peak, beyond the libraries and their code."""

import dataclasses
from typing import Any

import jax

from ..algorithms import OnPolicy
from ..envs import World
from ..envs.backend import is_cpu
from .memory import Needs, require_memory, size_of
from .program import Program

REPACKING_COPIES = 4  # of a warm start's source, as it is read, ordered, joined and shared out
FLOAT_BYTES = 4


@dataclasses.dataclass
class Footprint:
    program: Program
    evaluated: World
    source_bytes: int  # that a warm start loads
    evaluation: int = 0  # bytes of its working space, once it is compiled

    def require(self, held: Any) -> None:
        """Refuses a stage that does not fit. The arrays in `held` are in memory already."""
        in_memory = self._tables + int(size_of(held) * self._share)
        require_memory(self.on_device(), self.on_host(), in_memory)

    def on_device(self) -> Needs:
        shapes, share = self.program.shapes, self._share
        working = self._devices * (self.program.working_space or self._least_working_space)
        on_policy = isinstance(self.program.config.algo, OnPolicy)
        experience = (
            "the rollout (algo.rollout_steps)" if on_policy else "the replay (replay.capacity)"
        )
        return {
            experience: int(size_of(shapes.experience) * share),
            "the networks (algo.hidden)": int(size_of(shapes.learner) * share),
            "the environments (num_envs)": int(size_of(shapes.collection) * share),
            "the world's maps": self._tables,
            "working space (algo.batch_size, algo.hidden, num_envs)": working,
            "evaluation (eval_episodes)": self.evaluation,
        }

    def on_host(self) -> Needs:
        """Gives the larger of a warm start and a save, which never run at once."""
        saving = size_of(self.program.shapes) // jax.process_count()
        reading = REPACKING_COPIES * self.source_bytes
        return {"a warm start": reading} if reading > saving else {"a copy while saving": saving}

    @property
    def _least_working_space(self) -> int:
        """A lower bound before compiling, which crashes on terabytes: one layer's outputs.

        The user's own code may not use `hidden`.
        """
        config = self.program.config
        if config.algo.own_code:
            return 0
        values = config.num_runs * config.batch_size * max(config.algo.hidden)
        return FLOAT_BYTES * values // self.program.placement.mesh.size

    @property
    def _tables(self) -> int:
        trained = self.program.config.env
        held_out = 0 if self.evaluated is trained else size_of(self.evaluated)
        return size_of(trained) * self._devices + held_out

    @property
    def _devices(self) -> int:
        """How many of the run's devices use one memory."""
        return self.program.placement.local_devices if is_cpu() else 1

    @property
    def _share(self) -> float:
        """Of the state that lies in one memory."""
        placement = self.program.placement
        return placement.mirrors * self._devices / placement.mesh.size
