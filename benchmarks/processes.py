"""Runs the trainer as a user does, and measures the whole process."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRAIN = Path(__file__).resolve().parents[1] / "train.py"


def timed_training(workdir: Path, *flags: str, cache: str | None = None) -> tuple[float, float]:
    """Seconds from start to exit, and peak memory in MB. By default nothing is compiled yet."""
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"XDG_CACHE_HOME": cache or empty}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        words = [sys.executable, str(TRAIN), f"--workdir={workdir}", *flags]
        started = time.monotonic()
        process = subprocess.Popen(words, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"Training failed: {' '.join(words)}")
    return seconds, usage.ru_maxrss * 1024 / 1e6
