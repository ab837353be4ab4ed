"""A spec from a simulator's spaces."""

import dataclasses
import itertools
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ..arguments import frozen
from ..base import AgentGroup, Spec
from ..options import InputError, suggest

MAX_AGENTS = 1024
MAX_CHOICES = 65_536  # of a discrete action or observation


def spec_of(env: Any, teams: Mapping[str, tuple[str, ...]]) -> Spec:
    """Neighbours with equal spaces, whose names differ only in a number, form a group."""
    agents = list(env.possible_agents)
    if not 1 <= len(agents) <= MAX_AGENTS:
        raise InputError(f"A simulator must have 1 to {MAX_AGENTS:,} agents, not {len(agents):,}")
    seen, masked = zip(*(_without_mask(env.observation_space(a)) for a in agents), strict=True)
    acts = [env.action_space(agent) for agent in agents]
    continuous = {isinstance(space, spaces.Box) for space in acts}
    team_of = _team_of_each([str(agent) for agent in agents], teams)
    members = [
        AgentGroup((name,), team_of[name], **_observing(name, sees, does), **_acting(name, does))
        for name, sees, does in zip(map(str, agents), seen, acts, strict=True)
    ]
    if len(continuous) > 1:
        raise InputError("The agents' action spaces must be all discrete or all Box")
    if any(masked) and True in continuous:
        raise InputError("An action_mask is supported only with discrete actions")

    def kind(member: AgentGroup) -> tuple[AgentGroup, str | None]:
        stem = re.sub(r"\d+$", "", member.names[0])
        return dataclasses.replace(member, names=(stem,)), member.action_dtype

    groups = tuple(
        dataclasses.replace(shared, names=tuple(member.names[0] for member in like))
        for (shared, _), like in itertools.groupby(members, kind)
    )
    dtypes = {str(space.dtype) if isinstance(space, spaces.Box) else "bool" for space in seen}
    stored_as = dtypes.pop() if dtypes in ({"uint8"}, {"bool"}) else "float32"
    return Spec(groups, continuous.pop(), any(masked), stored_as)


def stacked(spec: Spec, frames: int) -> Spec:
    if frames == 1:
        return spec
    if len({group.obs_shape for group in spec.groups}) > 1:
        raise InputError("env.frame_stack needs all agents to observe the same shape")
    groups = [dataclasses.replace(g, obs_shape=(frames, *g.obs_shape)) for g in spec.groups]
    return dataclasses.replace(spec, groups=tuple(groups), frames=frames)


def _without_mask(space: Any) -> tuple[Any, bool]:
    if isinstance(space, spaces.Dict) and set(space) - {"action_mask"} == {"observation"}:
        return space["observation"], "action_mask" in space.spaces
    return space, False


def _team_of_each(names: list[str], teams: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    """Without `teams`, those with `adversary` in their name oppose the others, as in mpe2."""
    if not teams:
        return {name: "adversary" if "adversary" in name else "good" for name in names}
    team_of: dict[str, str] = {}
    for team, members in teams.items():
        for name in members:
            if name not in names:
                raise InputError(f"env.teams.{team} names no agent: {name}. {suggest(name, names)}")
            if name in team_of:
                raise InputError(f"env.teams puts {name} into both {team_of[name]} and {team}")
            # A lone team's name shows nowhere, and must not keep a saved run from fitting.
            team_of[name] = team if len(teams) > 1 or team == "adversary" else "good"
    if left_out := [name for name in names if name not in team_of]:
        raise InputError(f"env.teams must place every agent, but lacks {', '.join(left_out)}")
    return team_of


def _observing(name: str, space: Any, acts: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Discrete) and space.n <= MAX_CHOICES:
        return {"obs_shape": (int(space.n),), "obs_start": int(space.start)}
    if not isinstance(space, spaces.Box | spaces.MultiBinary) or 0 in space.shape:
        raise InputError(
            f"The observation space of {name} is not supported: {space}. Supported are Box, "
            f"MultiBinary and Discrete (up to {MAX_CHOICES:,}). {_remedy(space, acts)}"
        )
    pixels = isinstance(space, spaces.Box) and space.dtype == np.uint8
    scale = 1 / max(int(space.high.max()), 1) if pixels else 1.0  # type: ignore[union-attr]
    return {"obs_shape": tuple(map(int, space.shape)), "obs_scale": scale}


def _remedy(space: Any, acts: Any) -> str:
    """How to get from an observation space that is not supported to one that is."""
    if isinstance(space, spaces.Tuple) and isinstance(acts, spaces.Tuple):
        return (
            "Its spaces look like tuples of agents. Let a factory return it as a PettingZoo "
            "parallel environment, with a name for each."
        )
    if _flattens(space):
        return "Let a factory return gymnasium.wrappers.FlattenObservation(env)."
    if isinstance(space, spaces.Dict) and (keys := [k for k in space if _flattens(space[k])]):
        return (
            "Let a factory return gymnasium.wrappers.FlattenObservation("
            f"gymnasium.wrappers.FilterObservation(env, {keys}))."
        )
    return "Let a factory turn it into numbers with gymnasium.wrappers.TransformObservation."


def _flattens(space: Any) -> bool:
    try:
        return isinstance(spaces.flatten_space(space), spaces.Box)
    except NotImplementedError:
        return False


def _acting(name: str, space: Any) -> dict[str, Any]:
    return _action_bounds(name, space) | {"action_dtype": str(space.dtype)}


def _action_bounds(name: str, space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Box) and space.is_bounded() and space.dtype.kind == "f":  # type: ignore[union-attr]
        low, high = space.low.astype(np.float32), space.high.astype(np.float32)
        if low.ndim == 1 and (low == 0).all() and (high == 1).all():  # as in the JAX worlds
            return {"heads": (low.size,)}
        # Rounded inwards, so that a float32 action at a bound lies inside a float64 space.
        low = np.where(low < space.low, np.nextafter(low, high), low)
        high = np.where(high > space.high, np.nextafter(high, low), high)
        return {"heads": (low.size,), "low": frozen(low), "high": frozen(high)}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        heads = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        if math.prod(heads) <= MAX_CHOICES:
            return {"heads": tuple(heads), "low": frozen(space.start) or None}
    raise InputError(
        f"The action space of {name} is not supported: {space}. Supported are Discrete and "
        f"MultiDiscrete (up to {MAX_CHOICES:,} actions in all), and a bounded Box of floats."
    )
