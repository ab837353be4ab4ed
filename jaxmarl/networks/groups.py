"""Runs a module that is written for one agent for all agents of a group, or of a world."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from ..envs import Observation, Spec

Params = dict[str, Any]
"""The weights of networks, as nested dicts of arrays in the form that Flax makes."""

Groups = list[jax.Array]  # a [batch, agents of the group, ...] array for each group of the spec
Tree = TypeVar("Tree")

STACKED = "stacked"  # Each array under this key has a leading axis of agents.


def by_group(spec: Spec, array: jax.Array, size: str | None = None) -> Groups:
    """Splits [batch, agents, ...] into the spec's groups.

    With `size`, the rest is flattened and cut to that attribute of the group, dropping padding.
    """
    if size is None:
        return [array[:, place] for place in spec.slices]
    flat = array.reshape(*array.shape[:2], -1)
    places = zip(spec.groups, spec.slices, strict=True)
    return [flat[:, place, : getattr(group, size)] for group, place in places]


def joined(parts: Groups) -> jax.Array:
    """Undoes `by_group`, and pads the last axis where groups differ."""
    if parts[0].ndim >= 3:
        width = max(part.shape[-1] for part in parts)
        parts = [jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, width - x.shape[-1])]) for x in parts]
    return jnp.concatenate(parts, 1)


def as_rows(tree: Tree) -> Tree:
    """Merges the first two axes of each array."""
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), tree)


def blank_observation(spec: Spec) -> Observation:
    """Gives a batch of one observation of zeros, to initialise networks with."""
    values = jnp.zeros((1, spec.num_agents, *spec.obs_shape), spec.obs_dtype)
    state = jnp.zeros((1, spec.state_size)) if spec.state_size else None
    active = jnp.ones((1, spec.num_agents), bool)
    return Observation(values, jnp.asarray(spec.action_mask[None]), active, state=state)


@dataclasses.dataclass(frozen=True)
class GroupNetwork:
    """A module for like agents, with one set of weights that all share, or one for each.

    The module takes arrays [rows, ...]. The arrays here are [batch, agents, ...].
    """

    module: nn.Module
    copies: int = 1

    def init(self, key: jax.Array, *inputs: Any) -> Params:
        """Draws the weights with the module's own initialisers."""
        first = jax.tree.map(lambda x: x[:, 0], inputs)
        if self.copies == 1:
            return dict(self.module.init(key, *first))
        keys = jax.random.split(key, self.copies)
        return {STACKED: jax.vmap(lambda key: self.module.init(key, *first))(keys)}

    def apply(self, params: Params, *inputs: Any) -> Any:
        """Gives the module's outputs for each agent."""
        if self.copies > 1:
            return self._apply_copies(params[STACKED], inputs)
        leading = jax.tree.leaves(inputs)[0].shape[:2]
        outputs = self.module.apply(params, *as_rows(inputs))
        return jax.tree.map(lambda x: x.reshape(*leading, *x.shape[1:]), outputs)

    def _apply_copies(self, stacked: Params, inputs: tuple[Any, ...]) -> Any:
        """Runs each copy on its agent's inputs. All copies share one that is [batch, 1, ...]."""
        axes = jax.tree.map(lambda x: None if x.shape[1] == 1 else 1, inputs)
        inputs = jax.tree.map(lambda x: x[:, 0] if x.shape[1] == 1 else x, inputs)
        return jax.vmap(self.module.apply, (0, *axes), 1)(stacked, *inputs)


@dataclasses.dataclass(frozen=True)
class AgentNetworks:
    """Maps each agent's own observation to its outputs. `Architecture.networks` makes one."""

    spec: Spec
    networks: Sequence[GroupNetwork]

    def init(self, key: jax.Array) -> Params:
        """Draws the initial weights, as a dict with the keys `"0"`, `"1"`, ... for the groups."""
        keys = jax.random.split(key, len(self.networks))
        seen = by_group(self.spec, blank_observation(self.spec).agents, "obs_size")
        return {
            str(number): network.init(keys[number], *self._example_inputs(seen[number]))
            for number, network in enumerate(self.networks)
        }

    def initial_memory(self) -> Any:
        """Gives the memory with which an episode begins. These networks have none."""
        return ()

    def step(self, params: Params, memory: Any, obs: Observation) -> tuple[jax.Array, Any]:
        """Gives what `apply` does, and the next memory."""
        return self.apply(params, obs), memory

    def apply(self, params: Params, obs: Observation) -> jax.Array:
        """Computes `[batch, agents, outputs]`, padded with zeros where groups differ."""
        return joined(self.apply_by_group(params, obs))

    def apply_by_group(self, params: Params, obs: Observation) -> Groups:
        """Gives [batch, agents of the group, outputs] for each group."""
        inputs = by_group(self.spec, obs.agents, "obs_size")
        return [net.apply(params[str(n)], inputs[n]) for n, net in enumerate(self.networks)]

    def _example_inputs(self, obs: jax.Array) -> tuple[jax.Array, ...]:
        return (obs,)
