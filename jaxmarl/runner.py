"""The host side of training. Between compiled chunks it evaluates, logs, saves and stops."""

import contextlib
import dataclasses
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from . import algorithms, checkpoints, machine, workdir
from .config import Config
from .config_files import load_config
from .envs import registry
from .errors import RunError, say, warn
from .evaluation import Scores, TrainingEvaluator
from .history import History, Standing
from .loop import TrainState
from .policy import Policy, load_policy, spec_to_notes
from .program import Program
from .progress import Progress
from .resume import Start, find_start

CHUNK_SECONDS = 0.5  # how long Ctrl-C and the progress bar may have to wait


@dataclasses.dataclass(frozen=True)
class Result:
    workdir: Path
    step: int
    best_return: float | None

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl."""
        return workdir.read_metrics(self.workdir)

    @property
    def policy(self) -> Policy:
        """The best policy."""
        return load_policy(self.workdir)


def train(
    config: Any,
    workdir: str | os.PathLike[str] | None = None,
    restore: str | os.PathLike[str] | None = None,
) -> Result:
    """Trains in `workdir`, or resumes the run that it holds. By default that is new, in runs/.

    `config` is a bundled name, a path, a mapping or what a `get_config()` returns. With `restore`,
    a new folder starts from the newest checkpoint under that path.
    """
    started = time.monotonic()
    machine.use_compilation_cache()
    config = load_config(config)
    config.check_fit()
    program = Program(config)
    source = None if restore is None else Path(restore).expanduser()
    if source is not None:
        checkpoints.under(source)  # A wrong path is refused before any folder is made.
    folder = _new_folder(config) if workdir is None else Path(workdir).expanduser()
    return Runner(program, folder, started).run(source)


def _new_folder(config: Config) -> Path:
    Path("runs").mkdir(exist_ok=True)
    prefix = f"{type(config.env).__name__.lower()}-{time.strftime('%Y%m%d-%H%M%S')}-"
    return Path("runs", Path(tempfile.mkdtemp(prefix=prefix, dir="runs")).name)


class Runner:
    state: TrainState
    history: History

    def __init__(self, program: Program, folder: Path, started: float) -> None:
        self.program, self.config, self.folder = program, program.config, folder
        self.started = started
        self.notes = {  # Taken once, since files may be edited or moved while the run goes on.
            "config": self.config.to_tree(),
            "spec": spec_to_notes(self.config.env.learner_spec),
            "fingerprint": self.config.env.fingerprint(),
            "source": registry.source_digest(type(self.config.env)),
        }
        self.iteration, self.saved_at = 0, 0
        self.algorithm = algorithms.build(self.config.algo, self.config.env.learner_spec)
        self.evaluator = TrainingEvaluator(
            self.config.env, self.config.eval_episodes, self.algorithm.act
        )

    @property
    def step(self) -> int:
        return self.iteration * self.config.num_envs

    @property
    def finished(self) -> bool:
        return self.iteration >= self.config.iterations or self.history.reached(
            self.config.stop_return
        )

    def run(self, restore: Path | None) -> Result:
        with workdir.claimed(self.folder):
            start = find_start(self.config, self.folder, restore)
            say(f"Training on {machine.describe_devices()}, in {self.folder}")
            self.program.compile()
            self._begin(start, restore)
            if self.finished:
                say("This run has finished. Raise total_steps or stop_return to extend it.")
            else:
                with machine.deferred_signals() as signals:
                    self._train(start, signals)
                    if not self.finished:
                        say(f"Stopped at step {self.step:,}. Resume with --workdir={self.folder}")
        best = self.history.runs[self.history.best_run]
        if best.best_step is not None:
            run = f" of run {self.history.best_run}" * (len(self.history.runs) > 1)
            say(f"Best policy: step {best.best_step:,}{run}, return {best.best_return:.2f}")
        say(f"Saved in {self.folder}")
        return Result(self.folder, self.step, best.best_return)

    def _begin(self, start: Start, restore: Path | None) -> None:
        """Sets the state and the history, afresh or from a checkpoint."""

        def read(checkpoint: checkpoints.Checkpoint) -> checkpoints.Checkpoint:
            self.state = checkpoint.load("state", self.program.shapes)
            best = checkpoint.load("best", self.algorithm.policy(self.program.shapes.learner))
            self.history = History.from_notes(checkpoint.notes()["history"], jax.device_get(best))
            return checkpoint

        if not start.candidates:
            self.state = self.program.init()
            self.iteration = self.saved_at = int(self.state.counters.iteration)
        else:
            used = checkpoints.first_intact(start.candidates, read)
            self.iteration = self.saved_at = int(self.state.counters.iteration)
            say(f"Resuming from step {self.step:,} of {used.path.parents[1]}")
            if not start.restoring:
                for damaged in start.candidates[: start.candidates.index(used)]:
                    checkpoints.set_aside(damaged)
                self.started -= self.history.seconds
                return
        standings = [Standing() for _ in self.config.runs()]
        origin = None if restore is None else str(restore.resolve())
        self.history = History(standings, jax.tree.map(np.array, self._policies()), 0.0, origin)

    def _train(self, start: Start, signals: list[int]) -> None:
        config = self.config
        workdir.prepare(self.folder, config.to_yaml(), None if start.restoring else self.step)
        if config.warmup_iterations >= config.iterations:
            warn("total_steps ends within algo.warmup_steps, so nothing will be learned.")
        with contextlib.ExitStack() as stack:
            saver = checkpoints.Saver(self.folder, config.keep_checkpoints)
            stack.callback(saver.close)
            if start.restoring:
                self._save(saver, rank=None)
            random_return = self.evaluator.random_return(self._policies())
            say(f"Returns are means per agent. Random play gets {random_return:.2f}.")
            progress = Progress(self.step, config.iterations * config.num_envs)
            stack.callback(progress.close)
            length = 1
            while not self.finished and not signals:
                length = self._advance(length)
                saver.check()
                progress.advance(self.step)
                at_end = self.iteration == config.iterations
                evaluate, rank = at_end or self._passed(config.eval_every), None
                if evaluate or self._passed(config.log_every):
                    rank = self._log(evaluate, progress)
                if self.finished or self._passed(config.checkpoint_every):
                    self._save(saver, rank)
            if self.saved_at != self.iteration:
                self._save(saver, rank=None)

    def _passed(self, interval: int) -> bool:
        """Whether the last iteration reached or crossed a multiple of `interval` steps."""
        return self.step % interval < self.config.num_envs

    def _advance(self, length: int) -> int:
        """Runs `length` iterations, or up to where something is due. Gives the next length."""
        config = self.config
        intervals = config.log_every, config.eval_every, config.checkpoint_every
        stops = [-(-(self.step // every + 1) * every // config.num_envs) for every in intervals]
        stops += [config.iterations, config.warmup_iterations, self.iteration + length]
        iterations = min(stop for stop in stops if stop > self.iteration) - self.iteration

        before = time.monotonic()
        self.state, finite = self.program.chunk(self.state, iterations)
        self.iteration += iterations
        self._drop_diverged(np.asarray(finite))
        if self.iteration == config.warmup_iterations:
            return 1  # Updates begin, and iterations are about to take much longer.
        fitting = iterations * CHUNK_SECONDS / (time.monotonic() - before)
        return max(1, min(int(fitting), 8 * length))

    def _drop_diverged(self, finite: Any) -> None:
        for number in self.history.live:
            if not finite[number]:
                self.history.runs[number].diverged_at = self.step
                if not self.history.live:
                    raise RunError(
                        f"Training turned NaN or infinite by step {self.step:,}, and stopped. "
                        "The checkpoints are untouched. Try a lower algo.lr, or check the world."
                    )
                warn(
                    f"Run {number} turned NaN or infinite by step {self.step:,}. The others go on."
                )

    def _log(self, evaluate: bool, progress: Progress) -> float | None:
        """Writes a line for each run. If it evaluates, it gives this step's rank."""
        totals = jax.device_get(self.state.totals)
        self.state = self.program.cleared(self.state)
        scores, rank = self._evaluate() if evaluate else ({}, None)
        seconds, lines = round(time.monotonic() - self.started, 3), []
        for number in self.history.live:
            line: dict[str, Any] = {"step": self.step, "seconds": seconds}
            if len(self.history.runs) > 1:
                line["run"] = number
            for group in totals.values():
                line |= {f"train/{name}": mean for name, mean in group.means(number).items()}
            lines.append(line | {f"eval/{name}": float(x[number]) for name, x in scores.items()})
        workdir.append_metrics(self.folder, lines)
        progress.show(self.step, lines)
        return rank

    def _evaluate(self) -> tuple[Scores, float | None]:
        history = self.history
        evaluation = self.evaluator(self._policies(), history.best_policies)
        self._drop_diverged(np.isfinite(sum(evaluation.figures.values())))
        history.record(self.step, self._policies(), evaluation)
        if evaluation.lead is None:
            return evaluation.figures, float(evaluation.rank[history.live].max())
        is_best = history.runs[history.best_run].best_step == self.step
        return evaluation.figures, self.step if is_best else None

    def _save(self, saver: checkpoints.Saver, rank: float | None) -> None:
        self.history.seconds, self.saved_at = time.monotonic() - self.started, self.iteration
        items = {
            "state": self.state,
            "policy": self._policies(),
            "best": self.history.best_policies,
        }
        saver.save(self.step, items, self.notes | {"history": self.history.to_notes()}, rank)

    def _policies(self) -> Any:
        return self.algorithm.policy(self.state.learner)
