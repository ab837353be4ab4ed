"""What `eval` and `render` share: a world and a player, from a run or from a baseline's name."""

from typing import Any, NamedTuple

from .. import machine
from ..config import make_env, section
from ..config_files import load_tree
from ..envs import Environment, InputError
from ..envs.checks import check_shapes
from ..envs.options import convert, suggest
from ..evaluation import Player, baseline_player, trained_player


class Match(NamedTuple):
    env: Environment
    player: Player
    label: str
    about: dict[str, Any]  # where the policy came from


def set_up(
    folder: str | None,
    overrides: dict[str, str],
    checkpoint: str | None = None,
    run: str | None = None,
    policy: str | None = None,
    config: str | None = None,
) -> Match:
    for key in overrides:
        if not key.startswith("env."):
            raise InputError(f"--config.{key} has no effect here. Only --config.env.KEY does.")
    if policy is not None and (checkpoint or run):
        raise InputError("--checkpoint and --run have no effect on a baseline --policy")
    machine.use_compilation_cache()
    if folder is None:
        if policy is None or not (config or overrides):
            raise InputError(
                "Give a run folder, or a baseline and a world: --policy=random --config=spread"
            )
        env = make_env(section(load_tree(config or {}, overrides), "env"))
        check_shapes(env)
        return _baseline_match(env, policy)
    if config is not None:
        raise InputError("A run has its own config. Change its world with --config.env.KEY=VALUE.")

    from ..policy import load_policy

    trained = load_policy(folder, checkpoint or "best", convert(run, int | None, "--run"))
    changes = {key.removeprefix("env."): value for key, value in overrides.items()}
    env = trained.make_env(**changes).held_out(2)  # not those that picked the best policy
    if changes := {key: value for key, value in changes.items() if key != "name"}:
        env = env.replace(**changes)  # Choosing held-out maps must not undo what was asked for.
    if policy is not None:
        return _baseline_match(env, policy)
    about = {"step": trained.origin.step, "run": trained.origin.run}
    return Match(env, trained_player(env, trained.act), "policy", about)


def _baseline_match(env: Environment, name: str) -> Match:
    baselines, known_as = env.baselines(), name.replace("-", "_")
    if known_as not in baselines:
        raise InputError(f"This world has no baseline {name!r}. {suggest(name, baselines)}")
    return Match(env, baseline_player(baselines[known_as]), known_as, {})
