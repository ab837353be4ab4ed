"""jaxmarl train"""

from pathlib import Path
from typing import Any

from .. import hosts
from ..config_files import load_tree
from ..saved_run import require_code_outside
from ..workdir import CONFIG, holds_run
from .config import resolve


def run_command(
    overrides: dict[str, str],
    config: str | None = None,
    workdir: str | None = None,
    restore: str | None = None,
    profile: bool = False,
    **cluster: str,
) -> None:
    hosts.join(**cluster)  # before anything can start JAX on this host alone
    source: Any = config
    if config is None and (folder := _run_to_continue(workdir, restore)):
        source = load_tree(folder / CONFIG, {})
        require_code_outside(source, folder, overrides)
    resolved = resolve(source, overrides)

    from ..launch import train  # After the config, so that its faults are reported at once.

    train(resolved, workdir, restore, profile)


def _run_to_continue(workdir: str | None, restore: str | None) -> Path | None:
    if workdir is not None and holds_run(Path(workdir).expanduser()):
        return Path(workdir).expanduser()
    if restore is None:
        return None
    from .. import checkpoints

    return checkpoints.under(Path(restore).expanduser())[0].path.parents[1]
