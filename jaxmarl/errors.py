"""How faults reach the user. Bad input is `envs.InputError`."""

import sys


class RunError(RuntimeError):
    """Training cannot go on. The commands print it without a traceback."""


def warn(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr, flush=True)
