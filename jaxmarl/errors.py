"""How messages and faults reach the user. Bad input is `envs.InputError`."""

import os
import sys
from typing import TextIO


class RunError(RuntimeError):
    """Training cannot go on. The commands print it without a traceback."""


def warn(message: str) -> None:
    say(f"Warning: {message}", sys.stderr)


def say(message: str, stream: TextIO | None = None) -> None:
    """Prints at once. A reader that has gone, as `tee` has after Ctrl-C, must not cost a save."""
    stream = stream or sys.stdout
    try:
        print(message, file=stream, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
