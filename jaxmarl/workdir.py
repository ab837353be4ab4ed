"""The run folder: who may write in it, its config and its metrics."""

import contextlib
import json
import os
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from .envs import InputError

CONFIG, METRICS, CHECKPOINTS, LOCK = "config.yaml", "metrics.jsonl", "checkpoints", ".lock"
PROFILE = "profile"
_PARTIAL = ".partial"
_HARMLESS = {LOCK, _PARTIAL, ".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep", "lost+found"}


def new_folder(label: str) -> Path:
    """A name in runs/ that no other run has."""
    return Path("runs", f"{label}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}")


def holds_run(path: Path) -> bool:
    return (path / CONFIG).is_file() and (path / CHECKPOINTS).is_dir()


@contextlib.contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Keeps other runs out of a folder that is new, empty or a run's. A kill releases it too."""
    if path.exists() and not path.is_dir():
        raise InputError(f"The workdir {path} is a file, not a folder")
    if path.exists() and not holds_run(path):
        names = sorted(entry.name for entry in path.iterdir() if not _is_leftover(entry))
        if names:
            raise InputError(
                f"The workdir {path} is not a run folder, and holds unrelated files "
                f"({', '.join(names[:3])}{', ...' * (len(names) > 3)}). Choose a new or empty one."
            )
    made = [folder for folder in (path, *path.parents) if not folder.exists()]
    path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path / LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"The workdir {path} is in use by a run that is still going") from None
    try:
        yield
    finally:
        lock.release()
        if made and {entry.name for entry in path.iterdir()} <= {LOCK}:  # The run never began.
            with contextlib.suppress(OSError):
                (path / LOCK).unlink(missing_ok=True)
                for folder in made:
                    folder.rmdir()


def _is_leftover(entry: Path) -> bool:
    empty_checkpoints = entry.name == CHECKPOINTS and entry.is_dir() and not any(entry.iterdir())
    return entry.name in _HARMLESS or entry.name.startswith(f"{LOCK}-") or empty_checkpoints


def prepare(path: Path, config_yaml: str, step: int | None) -> None:
    """Writes the config, and drops the metrics past `step`, which are about to be written again."""
    (path / CHECKPOINTS).mkdir(exist_ok=True)
    write_whole(path / CONFIG, config_yaml)

    (path / METRICS).touch()
    kept = 0
    for line, end in _lines(path / METRICS):
        if step is None or line["step"] > step:
            break
        kept = end
    os.truncate(path / METRICS, kept)


def write_whole(path: Path, text: str) -> None:
    """A kill leaves the old text or the new."""
    with path.with_name(_PARTIAL).open("w", encoding="utf-8") as file:
        file.write(text)
        _flush(file)
    path.with_name(_PARTIAL).replace(path)


def append_metrics(path: Path, lines: list[dict[str, Any]]) -> None:
    """They are on disk before the checkpoint of their step is, so a resume never lacks one."""
    with (path / METRICS).open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(line, allow_nan=False) + "\n" for line in lines)
        _flush(file)


def read_metrics(path: Path) -> list[dict[str, Any]]:
    return [line for line, _ in _lines(path / METRICS)]


def _lines(file: Path) -> Iterator[tuple[dict[str, Any], int]]:
    """Each line with the offset of its end. A last line that a kill cut short is left out."""
    end = 0
    with file.open("rb") as texts:
        for number, text in enumerate(texts, 1):
            end += len(text)
            if text.strip() and text.endswith(b"\n"):
                try:
                    line = json.loads(text)
                    float(line["step"] + line["seconds"] + line.get("run", 0))
                except (ValueError, TypeError, KeyError, RecursionError):
                    problem = "is not a JSON object with step and seconds. Mend or remove it."
                    raise InputError(f"Line {number} of {file} {problem}") from None
                yield line, end


def _flush(file: Any) -> None:
    file.flush()
    os.fsync(file.fileno())
