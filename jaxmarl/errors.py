"""How messages and faults reach the user. Bad input is `envs.InputError`."""

import os
import sys
from typing import TextIO

_quiet = False


class RunError(RuntimeError):
    """Training cannot go on. The commands print it without a traceback."""


def keep_quiet(quiet: bool) -> None:
    """Of several hosts, one speaks."""
    global _quiet
    _quiet = quiet


def warn(message: str) -> None:
    say(f"Warning: {message}", sys.stderr)


def say(message: str, stream: TextIO | None = None) -> None:
    """Prints at once. A reader that has gone, as `tee` has after Ctrl-C, must not cost a save."""
    if _quiet:
        return
    stream = stream or sys.stdout
    try:
        print(message, file=stream, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
