"""Whether the networks or the replay of one run, or stage, can serve another."""

from typing import Any, NamedTuple

from .algorithms.options import LearnerOptions
from .envs import Spec, World
from .envs.base import DecisionWorld
from .trees import differences


class Setting(NamedTuple):
    tree: dict[str, Any]  # the resolved config
    spec: Spec


def network_misfit(old: Setting, new: Setting) -> str:
    """What keeps the weights from fitting, or nothing. The number of heads is left aside."""
    changed = differences(old.tree, new.tree)
    keys = [f"algo.{name}" for name in LearnerOptions.structural]
    return _spec_misfit(old, new) or ", ".join(changed[key] for key in keys if key in changed)


def replay_misfit(old: Setting, new: Setting) -> str:
    """DQN stores integer actions, and MADDPG vectors."""
    return _spec_misfit(old, new) or differences(old.tree, new.tree).get("algo.name", "")


def reward_changes(old: Setting, new: Setting, world: World) -> str:
    """The changes after which a stored step may be wrong in the new `world`."""
    changed = differences(old.tree, new.tree)
    harmless = {f"env.{name}" for name in world.episode_options}
    keys = [key for key in changed if key.startswith("env.") and key not in harmless]
    if isinstance(world, DecisionWorld):  # Its stored rewards are already discounted.
        keys += [key for key in changed if key in ("algo.gamma", "sweep.gamma")]
    return ", ".join(changed[key] for key in keys)


def _spec_misfit(old: Setting, new: Setting) -> str:
    if old.spec == new.spec:
        return ""
    changed = differences(old.tree, new.tree)
    causes = ", ".join(phrase for key, phrase in changed.items() if key.startswith("env."))
    return f"{causes or 'env'}, which turns {describe(old.spec)} into {describe(new.spec)}"


def describe(spec: Spec) -> str:
    groups = [
        f"{g.count} x {g.names[0]} (observes {g.obs_size}, acts {list(g.heads)})"
        for g in spec.groups
    ]
    return f"{', '.join(groups)} with {'continuous' if spec.continuous else 'discrete'} actions"
