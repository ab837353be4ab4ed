"""Decides where a run starts: afresh, from its own folder, or from another run's checkpoint."""

import dataclasses
from pathlib import Path
from typing import Any

from . import checkpoints, workdir
from .checkpoints import Checkpoint
from .config import Config
from .config_files import read_yaml
from .envs import InputError, World, registry
from .envs.base import DecisionWorld
from .envs.host import HostWorld
from .errors import warn
from .saved_run import require_code_outside, spec_from_notes
from .trees import differences, flatten

# These say when to look and when to stop. They do not change what is learned.
_SCHEDULE = {"total_steps", "stop_return", "log_every", "eval_every"}
_SCHEDULE |= {"checkpoint_every", "keep_checkpoints", "num_workers", "record"}
# These change what is learned from here on, but fit the saved arrays.
_RETUNABLE = {"seed", "eval_episodes", "algo.batch_size", "algo.n_step", "algo.warmup_steps"}


@dataclasses.dataclass(frozen=True)
class Start:
    candidates: list[Checkpoint]  # newest first; none for a fresh run
    restoring: bool  # They belong to another run.
    shards: int | None = None  # as they were saved


def find_start(config: Config, folder: Path, restore: Path | None) -> Start:
    own = checkpoints.of_run(folder)
    if own:
        notes = checkpoints.first_intact(own, Checkpoint.notes, quiet=True)
        _require_same(config, notes["config"], folder, notes["history"]["stage"])
        # The same command again, after an interruption, resumes. Any other --restore is a mistake.
        if restore is not None and notes["history"]["restored_from"] != str(restore.resolve()):
            raise InputError(
                f"The workdir {folder} already holds a run that did not start from {restore}. "
                "Drop --restore to resume it, or choose a new workdir."
            )
        world = _require_same_world(config, notes)
        edited = notes["source"] != registry.source_digest(world)
        if edited and isinstance(world, HostWorld):  # Most likely it was mended after a crash.
            warn("The simulator's code has changed. The replay still holds steps of the old one.")
        elif edited:
            raise InputError(
                f"The code of {type(world).__name__} has changed since {folder} was saved. "
                f"Choose a new workdir, and add --restore={folder} to keep its networks and replay."
            )
        return Start(own, restoring=False, shards=notes["shards"])
    if workdir.holds_run(folder):
        _require_same(config, _written_config(folder, config), folder, 0)
    if restore is None:
        return Start([], restoring=False)

    found = checkpoints.under(restore)
    notes = checkpoints.first_intact(found, Checkpoint.notes, quiet=True)
    stage = notes["history"]["stage"]
    retunable = _RETUNABLE | {f"algo.{rate}" for rate in config.algo.traced}
    if isinstance(config.env, DecisionWorld):  # Its stored rewards are already discounted.
        retunable.remove("algo.gamma")
    allowed = _SCHEDULE | retunable | {f"stages.{stage}.{key}" for key in retunable}
    if changes := _changes(notes["config"], config, allowed | {"warm_start"}, stage):
        raise InputError(f"The checkpoint {found[0].path} does not fit this config: {changes}")
    _require_same_world(config, notes)
    if found[0].step >= config.total_steps:
        raise InputError(
            f"The checkpoint {found[0].path} has already reached total_steps "
            f"({config.total_steps:,}). Raise that to train on from it."
        )
    return Start(found, restoring=True, shards=notes["shards"])


def _written_config(folder: Path, config: Config) -> dict[str, Any]:
    """The config of a run that was stopped before its first checkpoint."""
    try:
        tree = read_yaml(folder / workdir.CONFIG)
        if isinstance(tree, dict) and {"env", "algo", "replay"} <= tree.keys():
            ours = flatten(config.to_tree())
            require_code_outside(
                tree, folder, [k for k, x in flatten(tree).items() if ours.get(k) == x]
            )
            return Config.from_tree(tree).to_tree()
    except InputError as error:
        raise InputError(
            f"The workdir {folder} holds a config that is not a run's: {error}"
        ) from None
    raise InputError(f"The workdir {folder} is not a run folder, and holds unrelated files")


def _require_same(config: Config, saved: dict[str, Any], folder: Path, stage: int) -> None:
    if changes := _changes(saved, config, _SCHEDULE, stage):
        raise InputError(
            f"The workdir {folder} holds a run with another config: {changes}. Choose a new "
            f"workdir, and add --restore={folder} to carry this run on with other rates."
        )


def _require_same_world(config: Config, notes: dict[str, Any]) -> World:
    world = config.by_stage[notes["history"]["stage"]].env
    if spec_from_notes(notes["spec"]) != world.learner_spec:
        raise InputError("The world's agents, observations or actions differ from the saved run's")
    if notes["fingerprint"] != world.fingerprint():
        raise InputError("The files in env.scenarios have changed since this run was saved")
    return world


def _without_folders(tree: dict[str, Any]) -> dict[str, Any]:
    """A project may move. Its code is compared by its digest."""
    paths = {key: str(tree["env"].get(key)) for key in ("name", "factory")}
    names = {key: path.rpartition("/")[2] for key, path in paths.items() if ".py:" in path}
    return tree | {"env": tree["env"] | names}


def _changes(saved: dict[str, Any], config: Config, allowed: set[str], stage: int) -> str:
    """Stages that have not begun may change freely, and so may the end of the one under way."""
    if len(config.by_stage) <= stage:
        return f"stages (it is in stage {stage})"
    old, new = (
        tree | {"stages": tree["stages"][: stage + 1]} for tree in (saved, config.to_tree())
    )
    allowed = allowed | {f"stages.{stage}.steps", f"stages.{stage}.stop_return"}
    changed = differences(*map(_without_folders, (old, new)))
    return ", ".join(changed[key] for key in changed if not {key, key.split(".")[0]} & allowed)
