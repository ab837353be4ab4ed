"""Decides where a run starts: afresh, from its own folder, or from another run's checkpoint."""

import dataclasses
from pathlib import Path
from typing import Any

from . import checkpoints, workdir
from .checkpoints import Checkpoint
from .config import Config, differences
from .config_files import read_yaml
from .envs import InputError, registry
from .policy import spec_from_notes
from .saved_run import require_code_outside

# These say when to look and when to stop. They do not change what is learned.
_SCHEDULE = {"total_steps", "stop_return", "log_every", "eval_every"}
_SCHEDULE |= {"checkpoint_every", "keep_checkpoints"}
# These change what is learned from here on, but fit the saved arrays.
_RETUNABLE = {"seed", "eval_episodes", "algo.batch_size", "algo.n_step", "algo.warmup_steps"}


@dataclasses.dataclass(frozen=True)
class Start:
    candidates: list[Checkpoint]  # newest first; none for a fresh run
    restoring: bool  # They belong to another run.


def find_start(config: Config, folder: Path, restore: Path | None) -> Start:
    own = checkpoints.of_run(folder)
    if own:
        notes = checkpoints.first_intact(own, Checkpoint.notes, quiet=True)
        _require_same(config, notes["config"], folder)
        # The same command again, after an interruption, resumes. Any other --restore is a mistake.
        if restore is not None and notes["history"]["restored_from"] != str(restore.resolve()):
            raise InputError(
                f"The workdir {folder} already holds a run that did not start from {restore}. "
                "Drop --restore to resume it, or choose a new workdir."
            )
        _require_same_world(config, notes)
        if notes["source"] != registry.source_digest(type(config.env)):
            raise InputError(
                f"The code of {type(config.env).__name__} has changed since {folder} was saved. "
                f"Choose a new workdir, and add --restore={folder} to keep its networks and replay."
            )
        return Start(own, restoring=False)
    if workdir.holds_run(folder):
        _require_same(config, _written_config(folder), folder)
    if restore is None:
        return Start([], restoring=False)

    found = checkpoints.under(restore)
    notes = checkpoints.first_intact(found, Checkpoint.notes, quiet=True)
    allowed = _SCHEDULE | _RETUNABLE | {f"algo.{rate}" for rate in config.algo.traced}
    if changes := _changes(notes["config"], config, allowed):
        raise InputError(f"The checkpoint {found[0].path} does not fit this config: {changes}")
    _require_same_world(config, notes)
    if found[0].step >= config.total_steps:
        raise InputError(
            f"The checkpoint {found[0].path} has already reached total_steps "
            f"({config.total_steps:,}). Raise that to train on from it."
        )
    return Start(found, restoring=True)


def _written_config(folder: Path) -> dict[str, Any]:
    """The config of a run that was stopped before its first checkpoint."""
    try:
        tree = read_yaml(folder / workdir.CONFIG)
        if isinstance(tree, dict) and {"env", "algo", "replay"} <= tree.keys():
            require_code_outside(tree, folder)
            return Config.from_tree(tree).to_tree()
    except InputError as error:
        raise InputError(
            f"The workdir {folder} holds a config that is not a run's: {error}"
        ) from None
    raise InputError(f"The workdir {folder} is not a run folder, and holds unrelated files")


def _require_same(config: Config, saved: dict[str, Any], folder: Path) -> None:
    if changes := _changes(saved, config, _SCHEDULE):
        raise InputError(
            f"The workdir {folder} holds a run with another config: {changes}. Choose a new "
            f"workdir, and add --restore={folder} to carry this run on with other rates."
        )


def _require_same_world(config: Config, notes: dict[str, Any]) -> None:
    if spec_from_notes(notes["spec"]) != config.env.learner_spec:
        raise InputError("The world's agents, observations or actions differ from the saved run's")
    if notes["fingerprint"] != config.env.fingerprint():
        raise InputError("The files in env.scenarios have changed since this run was saved")


def _changes(saved: dict[str, Any], config: Config, allowed: set[str]) -> str:
    changed = differences(saved, config.to_tree())
    return ", ".join(phrase for key, phrase in changed.items() if key not in allowed)
