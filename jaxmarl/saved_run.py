"""Guards the promise that opening a run folder runs no code from it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .config import section
from .envs import InputError, registry


def require_code_outside(config: Mapping[str, Any], run: Path) -> None:
    """Refuses a saved config whose world would be imported from the run folder itself."""
    name = str(section(config, "env").get("name", ""))
    if any(source.is_relative_to(run.resolve()) for source in registry.source_of(name)):
        raise InputError(
            f"The world of {run} is code inside that folder, which is not run unasked. "
            f"If you trust it, pass --config.env.name={name}"
        )
