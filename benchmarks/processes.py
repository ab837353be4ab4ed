"""Runs a program as a user does, and measures the whole process."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def _environment(cache: str) -> dict[str, str]:
    environment = os.environ | {"XDG_CACHE_HOME": cache}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    return environment


def _training(workdir: Path, flags: tuple[str, ...]) -> list[str]:
    return [sys.executable, "train.py", f"--workdir={workdir.resolve()}", *flags]


def measured(words: list[str], cache: str | None = None) -> tuple[str, float, float]:
    """Its output, seconds from start to exit, and peak MB. By default nothing is compiled yet."""
    with tempfile.TemporaryDirectory() as empty:
        environment = _environment(cache or empty)
        started = time.monotonic()
        with subprocess.Popen(words, cwd=ROOT, env=environment, stdout=subprocess.PIPE) as process:
            out = process.stdout.read().decode()
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.monotonic() - started
            process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"This failed: {' '.join(words)}")
    return out, seconds, usage.ru_maxrss * 1024 / 1e6


def timed_training(workdir: Path, *flags: str, cache: str | None = None) -> tuple[float, float]:
    return measured(_training(workdir, flags), cache)[1:]


def seconds_to_begin(workdir: Path, *flags: str, cache: str) -> float:
    """Times a run up to its score of random play, the last thing before training, and stops it."""
    words, started = _training(workdir, flags), time.monotonic()
    with subprocess.Popen(
        words, cwd=ROOT, env=_environment(cache), stdout=subprocess.PIPE, text=True
    ) as process:
        has_begun = any(line.startswith("Random play") for line in process.stdout)
        seconds = time.monotonic() - started
        process.terminate()
        process.communicate()
    if not has_begun:
        raise SystemExit(f"This failed: {' '.join(words)}")
    return seconds
