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


def figure(value: float, decimals: int = 2) -> str:
    """A number for people. One that these decimals would hide gets two significant digits."""
    hidden = 0 < abs(value) < 10 ** (1 - decimals)
    return f"{value:#.2g}" if hidden else f"{value:.{decimals}f}"


def warn(message: str) -> None:
    say(f"Warning: {message}", sys.stderr)


def say(message: str, stream: TextIO | None = None) -> None:
    """Prints at once. A reader that has gone, as `tee` has after Ctrl-C, must not cost a save."""
    if _quiet:
        return
    stream = stream or sys.stdout
    try:
        print(message, file=stream, flush=True)
    except OSError:  # A closed pipe, or a terminal that has hung up.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
