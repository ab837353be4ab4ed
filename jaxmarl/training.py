"""One stage under way: its compiled program, its state on the devices, and its evaluation."""

from typing import Any

import jax
import numpy as np

from . import algorithms, hosts
from .checkpoints import Checkpoint
from .config import Config
from .envs import SimulatorError, registry
from .envs.user_code import failure
from .evaluation import Evaluation, TrainingEvaluator
from .loop import TrainState
from .placement import Placement
from .program import NOTHING, Program
from .saved_run import spec_to_notes


class Training:
    state: TrainState

    def __init__(
        self, config: Config, stage: int, placement: Placement, has_replay: bool = False
    ) -> None:
        self.config, self.placement = config.by_stage[stage], placement
        env = self.config.env
        self.program = Program(self.config, placement, stage, has_replay)
        self.algorithm = algorithms.build(self.config.algo, env.learner_spec)
        self.evaluator = TrainingEvaluator(
            env, config.eval_episodes, self.algorithm.act, config.num_workers
        )
        self.notes = {  # Taken once, since files may be edited or moved while the run goes on.
            "config": config.to_tree(),
            "stage_config": self.config.to_tree(),
            "spec": spec_to_notes(env.learner_spec),
            "shards": placement.shards,
            "fingerprint": env.fingerprint(),
            "source": registry.source_digest(env),
        }
        self.iteration = 0  # since the stage began
        self.program.compile()

    def random_return(self) -> float:
        return self._by_leader(self.evaluator.random_return, self._blank_policies())

    def _blank_policies(self) -> Any:
        policy, runs = self.algorithm.policy(self.program.shapes.learner), self.placement.runs
        return jax.tree.map(lambda leaf: np.zeros((runs, *leaf.shape[1:]), leaf.dtype), policy)

    def begin(self, given: TrainState = NOTHING) -> None:
        self.state = self.program.init(given)
        self.iteration = int(self.state.counters.iteration)

    def load(self, checkpoint: Checkpoint) -> Any:
        """Takes the state from a checkpoint, and gives the best policies."""
        self.state = checkpoint.state(self.program.shapes)
        self.iteration = int(self.state.counters.iteration)
        return checkpoint.load("best", self._blank_policies())

    def resume(self) -> None:
        """Episodes start anew where they were not saved, as a host simulator's cannot be."""
        state = self.state
        if self.program.bridge is not None or state.collection is None or state.totals is None:
            self.begin(state._replace(collection=None))
        else:
            self.state = self.program.placed(state)

    def advance(self, iterations: int) -> np.ndarray:
        """Gives [runs] bool: which are still finite. A simulator's failure ends it early."""
        self.state, finite = self.program.chunk(self.state, iterations)
        self.iteration = int(self.state.counters.iteration)
        return hosts.whole(finite).reshape(self.placement.runs, -1).all(1)

    def check_simulators(self) -> None:
        if (bridge := self.program.bridge) is not None:
            if isinstance(bridge.error, KeyboardInterrupt):  # the second Ctrl-C
                raise KeyboardInterrupt
            with hosts.together():
                if isinstance(bridge.error, SimulatorError):
                    raise bridge.error
                if bridge.error is not None:
                    raise SimulatorError(f"The simulator {failure(bridge.error)}") from bridge.error

    def policies(self) -> Any:
        """NumPy arrays [runs, ...]. The shards of a run all have the same."""
        policies = hosts.whole(self.algorithm.policy(self.state.learner))
        return jax.tree.map(lambda leaf: leaf[: self.placement.runs], policies)

    def take_totals(self) -> dict[str, Any]:
        """Those since the last call, as [runs, shards]."""
        totals = hosts.whole(self.state.totals)
        self.state = self.program.cleared(self.state)
        return jax.tree.map(lambda leaf: leaf.reshape(self.placement.runs, -1), totals)

    def evaluate(self, policies: Any, best: Any) -> Evaluation:
        return self._by_leader(self.evaluator, policies, best)

    def _by_leader(self, function: Any, *arguments: Any) -> Any:
        """All hosts get its result, so that they make the same decisions."""
        with hosts.together():
            result = function(*arguments) if hosts.is_leader() else None
        return hosts.all_objects(result)[0]

    def close(self) -> None:
        self.program.close()
        self.evaluator.referee.close()
