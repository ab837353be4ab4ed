"""Between PettingZoo's dicts by agent name, in each agent's own space, and padded arrays."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .base import AgentGroup, Observation, Spec
from .options import InputError


def mask_of(name: Any, observations: Mapping[Any, Any], infos: Any) -> Any:
    """Libraries put an agent's action mask into its observation, or else its info."""
    holders = (observations[name], (infos or {}).get(name))
    masks = (one.get("action_mask") for one in holders if isinstance(one, Mapping))
    return next((mask for mask in masks if mask is not None), None)


class Translator:
    def __init__(self, spec: Spec) -> None:
        self.spec, self._unmasked = spec, spec.action_mask
        members = [(name, group) for group in spec.groups for name in group.names]
        self._agents = {name: (row, group) for row, (name, group) in enumerate(members)}
        self._bounds = {id(g): (np.asarray(g.low), np.asarray(g.high)) for g in spec.groups}

    def observation(self, observations: Mapping[Any, Any], infos: Any = None) -> Observation:
        """NumPy arrays. Agents that are left out are zero, and not active."""
        spec = self.spec
        rows = np.zeros((len(self._agents), *spec.obs_shape), spec.obs_dtype)
        mask, active = self._unmasked.copy(), np.zeros(len(rows), bool)
        for name in (name for name in observations if str(name) not in self._agents):
            raise InputError(f"The known agents are {', '.join(spec.names)}, not {name}")
        for name, seen in observations.items():
            row, group = self._agents[str(name)]
            allowed = mask_of(name, observations, infos)
            if allowed is not None and not spec.continuous and len(group.heads) == 1:
                mask[row, : group.num_actions] = allowed if np.any(allowed) else True
            seen = seen.get("observation") if isinstance(seen, Mapping) else seen
            if group.obs_start is not None:
                seen = np.asarray(seen)[..., None] == group.obs_start + np.arange(
                    group.obs_shape[-1]
                )
            if (shape := np.shape(seen)) != group.obs_shape:
                raise InputError(f"{name} should observe shape {group.obs_shape}, not {shape}")
            rows.reshape(len(rows), -1)[row, : group.obs_size] = np.ravel(seen)
            active[row] = True
        return Observation._make((rows, mask, active, None))

    def own_observations(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """[..., agents, *spec.obs_shape] -> each agent's part, without padding."""
        leading = rows.shape[: rows.ndim - len(self.spec.obs_shape) - 1]
        flat = rows.reshape(*leading, len(self._agents), -1)
        return {
            name: flat[..., row, : group.obs_size].reshape(*leading, *group.obs_shape)
            for name, (row, group) in self._agents.items()
        }

    def own_actions(self, actions: np.ndarray, names: Collection[Any]) -> dict[Any, Any]:
        """`actions` are integers [agents] or vectors [agents, entries]."""
        return {name: self._own(actions, str(name)) for name in names}

    def _own(self, actions: np.ndarray, name: str) -> Any:
        row, group = self._agents[name]
        action, (low, high) = actions[row], self._bounds[id(group)]
        if self.spec.continuous:
            share = action[: group.vector_size]
            if group.low is None:
                return share
            scaled = low + share.reshape(low.shape) * (high - low)
            return scaled.astype(np.float32).clip(low.astype(np.float32), high.astype(np.float32))
        number = _most_likely(action, group) if action.ndim else int(action)
        if low.ndim == 0:
            return number + (group.low or 0)
        return low + np.array(np.unravel_index(number, group.heads, order="F")).reshape(low.shape)


def _most_likely(vector: np.ndarray, group: AgentGroup) -> int:
    heads = np.split(vector[: group.vector_size], np.cumsum(group.heads)[:-1])
    return int(np.ravel_multi_index([head.argmax() for head in heads], group.heads, order="F"))
