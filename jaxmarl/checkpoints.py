"""Orbax checkpoints: one folder for each step, with a format version and checksums."""

import contextlib
import dataclasses
import json
import logging
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from . import hosts
from .envs import InputError
from .errors import RunError, warn
from .workdir import CHECKPOINTS

FORMAT_VERSION = 1
PIECE_BYTES = 2**22
_MARKER = "_CHECKPOINT_METADATA"

T = TypeVar("T")

# Orbax warns of this at each save, although it is what we ask for.
logging.getLogger("absl").addFilter(lambda entry: "merge of OCDBT" not in str(entry.msg))


class Damaged(InputError):
    """A checkpoint that is incomplete, or whose bytes have changed."""


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Holds the items `learner`, `replay`, `loop`, `policy` and `best`.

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
                f"{FORMAT_VERSION}. Upgrade jaxmarl-trainer to open it."
            )
        return notes

    def load(self, item: str, like: Any) -> Any:
        """One item, with the structure, shapes and any shardings of `like`."""
        expected = self.notes()["checksums"][item]
        with self._reading():
            arrays = ocp.load_checkpointables(self.path, {item: _named(like)})[item]
        if any(expected[lane] != found for lane, found in _checksums(arrays).items()):
            raise Damaged(f"The checkpoint {self.path} is damaged: its {item} fails the checksum")
        return jax.tree.map_with_path(
            lambda path, leaf: (
                arrays[_name(path)] if leaf.size else np.zeros(leaf.shape, leaf.dtype)
            ),
            like,
        )

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        context = ocp.Context()
        context.multiprocessing.active_processes = {jax.process_index()}
        context.multiprocessing.primary_host = jax.process_index()
        try:
            with context:
                yield
        except (MemoryError, PermissionError):
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds.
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
        self, step: int, items: dict[str, Any], notes: dict[str, Any], rank: float | None
    ) -> None:
        arrays = {item: jax.tree.map(_one_copy, _named(tree)) for item, tree in items.items()}
        checksums = {
            item: _of_all_hosts(_checksums(named), named) for item, named in arrays.items()
        }
        with self._writing():
            self._checkpointer.wait()
            self._checkpointer.save_checkpointables_async(
                step,
                arrays,
                force=True,
                metrics={"rank": rank, "stage": notes["history"]["stage"]},
                custom_metadata=notes | {"format_version": FORMAT_VERSION, "checksums": checksums},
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


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".").replace("/", ":")


def _named(tree: Any) -> dict[str, Any]:
    """Leaves by path, without the empty ones, which Orbax cannot save."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if leaf.size}


def _one_copy(array: Any) -> Any:
    """Orbax would take a second to share out the writing of an array among its copies."""
    copied = (
        isinstance(array, jax.Array) and array.is_fully_addressable and array.is_fully_replicated
    )
    return array.addressable_data(0) if copied else array


def _checksums(arrays: dict[str, Any]) -> dict[int, int]:
    """For each entry of the leading axis that this host holds, wherever it lies.

    Orbax itself does not notice a changed byte inside an array.
    """
    scalars = b"".join(np.asarray(x).tobytes() for _, x in sorted(arrays.items()) if not x.ndim)
    sums: dict[int, int] = {}
    for _, array in sorted(arrays.items()):
        if isinstance(array, jax.Array) and array.ndim:
            blocks = {part.index[0].start or 0: part.data for part in array.addressable_shards}
        else:
            blocks = {0: array} if array.ndim else {}
        for first, block in blocks.items():
            for lane, values in enumerate(np.asarray(block), first):
                before = sums.get(lane, zlib.crc32(scalars))
                sums[lane] = zlib.crc32(np.ascontiguousarray(values).data, before)
    return sums


def _of_all_hosts(sums: dict[int, int], arrays: dict[str, Any]) -> list[int]:
    lanes = max(len(array) for array in arrays.values() if array.ndim)
    own = np.array([sums.get(lane, 0) for lane in range(lanes)], np.uint32)
    return hosts.from_each(own).max(0).tolist()


def _cause(error: BaseException) -> str:
    text = str(error)
    known = re.search("No space left on device|Disk quota exceeded|File too large", text)
    return known[0] if known else f"{type(error).__name__}: {text.partition(chr(10))[0][:160]}"
