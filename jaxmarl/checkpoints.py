"""Orbax checkpoints: one folder for each step, with a format version and checksums."""

import contextlib
import dataclasses
import errno
import json
import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
from orbax.checkpoint import v1 as ocp

from . import hosts
from . import stored_arrays as stored
from .envs import InputError
from .errors import RunError, warn
from .trees import differences
from .workdir import CHECKPOINTS

FORMAT_VERSION = 2
STATE_ITEMS = ("learner", "replay", "collection", "totals")
PIECE_BYTES = 2**22
_FILE_FAULTS = (None, errno.ENOENT, errno.EISDIR, errno.ENOTDIR)
_MACHINE_FAULTS = "RESOURCE_EXHAUSTED|PERMISSION_DENIED|UNAVAILABLE|Stale file handle"
_MARKER = "_CHECKPOINT_METADATA"

T = TypeVar("T")

# Orbax warns of this at each save, although it is what we ask for.
logging.getLogger("absl").addFilter(lambda entry: "merge of OCDBT" not in str(entry.msg))


class Damaged(InputError):
    """A checkpoint that is incomplete, or whose bytes have changed."""


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Holds the `STATE_ITEMS`, and the items `policy` and `best`.

    Reading never changes the folder, and never waits for another host.
    """

    path: Path

    @property
    def step(self) -> int:
        return int(self.path.name)

    def notes(self) -> dict[str, Any]:
        """What was saved beside the arrays: config, spec, progress."""
        with self._reading():
            notes = ocp.checkpointables_metadata(self.path).custom_metadata
            version = notes["format_version"]
        if version != FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format {version}, but this release reads format "
                f"{FORMAT_VERSION}. Open it with the version that wrote it."
            )
        return notes

    def load(self, item: str, like: Any) -> Any:
        """One item, with the structure, shapes and any shardings of `like`."""
        notes, wanted = self.notes(), stored.named(like)
        for misfit in differences(notes["arrays"][item], stored.described(wanted)).values():
            raise InputError(f"The {item} of {self.path} does not fit: {misfit}")
        with self._reading():
            arrays = ocp.load_checkpointables(self.path, {item: wanted})[item]
        expected = notes["checksums"][item]
        if any(expected[lane] != found for lane, found in stored.own_checksums(arrays).items()):
            raise Damaged(f"The checkpoint {self.path} is damaged: its {item} fails the checksum")
        return stored.rebuilt(arrays, like)

    def state(self, like: Any) -> Any:
        """The loop's state. Episodes and totals that a world's new code cannot use are None."""
        notes = self.notes()

        def part(item: str) -> Any:
            own = getattr(like, item)
            fits = notes["arrays"][item] == stored.described(stored.named(own))
            return self.load(item, own) if fits or item in ("learner", "replay") else None

        counters = {
            k: x.dtype.type(notes["counters"][k]) for k, x in like.counters._asdict().items()
        }
        parts = {item: part(item) for item in STATE_ITEMS}
        return like._replace(counters=like.counters._replace(**counters), **parts)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        context = ocp.Context()
        context.multiprocessing.active_processes = {jax.process_index()}
        context.multiprocessing.primary_host = jax.process_index()
        try:
            with context:
                yield
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            passing = isinstance(error, OSError) and error.errno not in _FILE_FAULTS
            if passing or isinstance(error, MemoryError) or re.search(_MACHINE_FAULTS, str(error)):
                raise RunError(f"Could not read {self.path}: {_cause(error)}") from error
            raise Damaged(f"The checkpoint {self.path} is damaged: {_cause(error)}") from error


def of_run(run: Path) -> list[Checkpoint]:
    """A run folder's checkpoints, newest first."""
    folders = (run / CHECKPOINTS).glob("*")
    found = [Checkpoint(path.resolve()) for path in folders if re.fullmatch("[0-9]+", path.name)]
    return sorted(found, key=lambda checkpoint: -checkpoint.step)


def under(path: Path) -> list[Checkpoint]:
    """The checkpoints, newest first, of the run under `path` that was saved last."""
    if not path.is_dir():
        raise InputError(f"There is no checkpoint under {path}: it is not a folder")
    path = path.resolve()
    if path.name.isdecimal() and (path / _MARKER).exists():
        return [Checkpoint(path)]
    if found := of_run(path) or (path.name == CHECKPOINTS and of_run(path.parent)):
        return found
    markers = [m for m in path.rglob(f"{CHECKPOINTS}/*/{_MARKER}") if m.parent.name.isdecimal()]
    if not markers:
        raise InputError(f"There is no checkpoint under {path}")
    return of_run(max(markers, key=lambda marker: marker.stat().st_mtime).parents[2])


def first_intact(
    checkpoints: list[Checkpoint], read: Callable[[Checkpoint], T], quiet: bool = False
) -> T:
    """Reads the first checkpoint that can be read, and says which ones could not."""
    for checkpoint in checkpoints[:-1]:
        try:
            return read(checkpoint)
        except Damaged as error:
            if not quiet:
                warn(f"{error}. Trying the one before it.")
    return read(checkpoints[-1])


def set_aside(checkpoint: Checkpoint) -> None:
    """Moves a damaged checkpoint out of the way without deleting it."""
    folder = checkpoint.path.parents[1] / "damaged"
    folder.mkdir(exist_ok=True)
    checkpoint.path.rename(folder / f"{checkpoint.step}-{len(list(folder.iterdir()))}")
    warn(f"Moved the damaged checkpoint {checkpoint.step} to {folder}.")


class _BestAndLastOfEachStage:
    def should_preserve(self, checkpoints: Any, *, context: Any) -> list[bool]:
        best: dict[int, tuple[float, int]] = {}
        last = {one.metrics["stage"]: one.step for one in checkpoints if one.metrics}
        for one in checkpoints:
            if one.metrics and one.metrics["rank"] is not None:
                stage, entry = one.metrics["stage"], (one.metrics["rank"], one.step)
                best[stage] = max(best.get(stage, entry), entry)
        kept = {*last.values(), *(step for _, step in best.values())}
        return [one.step in kept for one in checkpoints]


class Saver:
    """Saves in the background. Older checkpoints go only after a new one is complete."""

    def __init__(self, run: Path, keep: int) -> None:
        policies = ocp.training.preservation_policies
        kept = policies.AnyPreservationPolicy([policies.LatestN(keep), _BestAndLastOfEachStage()])
        # Small pieces that go straight to disk. By default Orbax first gathers whole arrays.
        context = ocp.Context()
        context.array.saving.use_ocdbt = False
        context.array.saving.storage_options.chunk_byte_size = PIECE_BYTES
        self.folder = run.resolve() / CHECKPOINTS
        with hosts.together():
            for checkpoint in of_run(run) if hosts.is_leader() else ():
                _drop_unreadable_rank(checkpoint)
        with self._writing():
            self._checkpointer = ocp.training.Checkpointer(
                self.folder,
                context=context,
                preservation_policy=kept,
                cleanup_tmp_directories=True,
            )

    def save(
        self,
        step: int,
        state: Any,
        policies: dict[str, Any],
        notes: dict[str, Any],
        rank: float | None,
    ) -> None:
        items = {item: getattr(state, item) for item in STATE_ITEMS} | policies
        arrays = jax.tree.map(stored.one_copy, {item: stored.named(x) for item, x in items.items()})
        notes = notes | {
            "format_version": FORMAT_VERSION,
            "counters": {name: int(x) for name, x in state.counters._asdict().items()},
            "arrays": {item: stored.described(own) for item, own in arrays.items()},
            "checksums": {item: stored.all_checksums(own) for item, own in arrays.items()},
        }
        with self._writing():
            self._checkpointer.wait()
            self._checkpointer.save_checkpointables_async(
                step,
                arrays,
                force=True,
                metrics={"rank": rank, "stage": notes["history"]["stage"]},
                custom_metadata=notes,
            )

    def check(self) -> None:
        """Raises the error of a save that failed in the background."""
        if not self._checkpointer.is_saving_in_progress():
            with self._writing():
                self._checkpointer.wait()

    def close(self) -> None:
        with self._writing():
            self._checkpointer.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise RunError(
                f"Could not save a checkpoint in {self.folder}: {_cause(error)}. "
                "The earlier checkpoints are intact, and the same command resumes from them."
            ) from error


def _drop_unreadable_rank(checkpoint: Checkpoint) -> None:
    """Orbax would refuse to open the whole folder over it."""
    for file in checkpoint.path.glob("metrics/metrics"):
        try:
            metrics = json.loads(file.read_bytes())
            _ = float(metrics["rank"] or 0), int(metrics["stage"])
        except (ValueError, TypeError, KeyError):
            warn(f"The score of checkpoint {checkpoint.step} is damaged, and no longer counts.")
            file.unlink()


def _cause(error: BaseException) -> str:
    text = str(error)
    known = re.search("No space left on device|Disk quota exceeded|File too large", text)
    return known[0] if known else f"{type(error).__name__}: {text.partition(chr(10))[0][:160]}"
