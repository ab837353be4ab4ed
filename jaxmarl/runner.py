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
from .errors import RunError, warn
from .evaluation import TrainingEvaluator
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
        self.iteration, self.saved_at = 0, 0
        self.algorithm = algorithms.build(self.config.algo, self.config.env.spec)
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
            print(f"Training on {machine.describe_devices()}, in {self.folder}", flush=True)
            self.program.compile()
            self._begin(start, restore)
            if self.finished and not start.restoring:
                print("This run has finished. Raise total_steps or stop_return to extend it.")
            else:
                with machine.deferred_signals() as signals:
                    self._train(start, signals)
                    if not self.finished:
                        print(f"Stopped at step {self.step:,}. Resume with --workdir={self.folder}")
        best = self.history.runs[self.history.best_run]
        if best.best_step is not None:
            run = f" of run {self.history.best_run}" * (len(self.history.runs) > 1)
            print(
                f"Best policy: step {best.best_step:,}{run}, return {best.best_return:.2f} per agent"
            )
        print(f"Saved in {self.folder}", flush=True)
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
            print(f"Resuming from step {self.step:,} of {used.path.parents[1]}", flush=True)
            if not start.restoring:
                for damaged in start.candidates[: start.candidates.index(used)]:
                    checkpoints.set_aside(damaged)
                self.started -= self.history.seconds
                return
        standings = [Standing() for _ in self.config.runs()]
        origin = restore and str(restore.resolve())
        self.history = History(standings, jax.tree.map(np.array, self._policies()), 0.0, origin)

    def _train(self, start: Start, signals: list[int]) -> None:
        config = self.config
        workdir.prepare(self.folder, config.to_yaml(), None if start.restoring else self.step)
        random_return = self.evaluator.random_return(self._policies())
        print(f"Returns are means per agent. Random play gets {random_return:.2f}.", flush=True)
        total = config.iterations * config.num_envs
        with (
            contextlib.closing(checkpoints.Saver(self.folder, config.keep_checkpoints)) as saver,
            contextlib.closing(Progress(self.step, total)) as progress,
        ):
            if start.restoring:
                self._save(saver, rank=None)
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
        """Runs up to `length` iterations, stopping where something is due. Gives the next length."""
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

    def _drop_diverged(self, finite: np.ndarray) -> None:
        for number in self.history.live:
            if not finite[number]:
                self.history.runs[number].diverged_at = self.step
                if not self.history.live:
                    raise RunError(
                        f"Training turned NaN or infinite by step {self.step:,}, and stopped without "
                        "touching the checkpoints. Try a lower algo.lr, or check the world's rewards."
                    )
                warn(
                    f"Run {number} turned NaN or infinite by step {self.step:,}. The others go on."
                )

    def _log(self, evaluate: bool, progress: Progress) -> float | None:
        """Writes a line for each run. After an evaluation, gives the highest rank in it."""
        totals = jax.device_get(self.state.totals)
        self.state = self.program.cleared(self.state)
        scores, top_rank = {}, None
        if evaluate:
            scores, ranks = self.evaluator(self._policies())
            self._drop_diverged(np.isfinite(list(scores.values())).all(0))
            self.history.record(self.step, self._policies(), scores["return"], ranks)
            top_rank = float(ranks[self.history.live].max())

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
        return top_rank

    def _save(self, saver: checkpoints.Saver, rank: float | None) -> None:
        self.history.seconds, self.saved_at = time.monotonic() - self.started, self.iteration
        items = {
            "state": self.state,
            "policy": self._policies(),
            "best": self.history.best_policies,
        }
        notes = {
            "config": self.config.to_tree(),
            "spec": spec_to_notes(self.config.env.spec),
            "history": self.history.to_notes(),
        }
        saver.save(self.step, items, notes, rank)

    def _policies(self) -> Any:
        return self.algorithm.policy(self.state.learner)
