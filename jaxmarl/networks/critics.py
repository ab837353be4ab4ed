"""The three kinds of critic in the MADDPG family. Their values are [batch, outputs]."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ..envs import Observation
from .architecture import Architecture
from .groups import STACKED, GroupNetwork, Groups, Params, by_group
from .mlp import MLP


@dataclasses.dataclass(frozen=True)
class LocalCritic:
    """DDPG: a value for each agent of one group, from its own observation and action."""

    architecture: Architecture
    groups: tuple[int, ...]  # whose rewards it learns, and whose actors it teaches
    activation: str = "relu"

    central: ClassVar[bool] = False

    @property
    def count(self) -> int:
        return self.architecture.spec.groups[self.groups[0]].count

    @property
    def copies(self) -> int:
        return 1 if self.architecture.share_parameters else self.count

    @property
    def outputs(self) -> int:
        """The number of values that each copy of the network gives."""
        return 1

    @property
    def sees_state(self) -> bool:
        """Whether the global state takes the place of all observations."""
        return self.central and self.architecture.spec.state_size > 0

    @property
    def network(self) -> GroupNetwork:
        hidden, layer_norm = self.architecture.hidden, self.architecture.layer_norm
        module = MLP(hidden, self.outputs, layer_norm, activation=self.activation)
        return GroupNetwork(module, self.copies)

    @property
    def encoders(self) -> dict[int, GroupNetwork]:
        """The encoders by group. A central critic uses one for all agents of a group."""
        groups = self.architecture.spec.groups
        if self.sees_state:
            return {}
        seen = range(len(groups)) if self.central else self.groups
        modules = {n: self.architecture.encoder(groups[n], in_critic=True) for n in seen}
        copies = 1 if self.central else self.copies
        return {n: GroupNetwork(one, copies) for n, one in modules.items() if one is not None}

    def seen(self, obs: Observation) -> Groups:
        """Gives the `obs` that the other methods take."""
        if self.sees_state:
            return [obs.state[:, None]]
        return by_group(self.architecture.spec, obs.agents, "obs_size")

    def init(self, key: jax.Array, obs: Groups, actions: Groups) -> Params:
        keys = jax.random.split(key, len(obs) + 1)
        encoders = {str(n): one.init(keys[n], obs[n]) for n, one in self.encoders.items()}
        inputs = self._inputs(self._encode(encoders, obs), actions)
        return {"encoders": encoders, "network": self.network.init(keys[-1], inputs)}

    def values(self, params: Params, obs: Groups, actions: Groups) -> jax.Array:
        """Gives the values of these actions."""
        inputs = self._inputs(self._encode(params["encoders"], obs), actions)
        return self._apply(params["network"], inputs).reshape(len(inputs), -1)

    def values_of_own_actions(
        self, params: Params, obs: Groups, stored: Groups, proposed: Groups
    ) -> jax.Array:
        """Gives the values if the agents that it teaches act as proposed, and others as stored."""
        actions = [proposed[g] if g in self.groups else stored[g] for g in range(len(stored))]
        return self.values(params, obs, actions)

    def select(self, per_agent: Groups, combine: Callable[..., jax.Array]) -> jax.Array:
        """Lays out numbers such as rewards like the values. A team's are `combine`d into one."""
        return per_agent[self.groups[0]]

    def _encode(self, params: Params, obs: Groups) -> Groups:
        encoded = {n: one.apply(params[str(n)], obs[n]) for n, one in self.encoders.items()}
        return [encoded.get(number, own) for number, own in enumerate(obs)]

    def _inputs(self, features: Groups, actions: Groups) -> jax.Array:
        """Gives [batch, agents, inputs], or for a central critic [batch, 1, everyone's inputs]."""
        if not self.central:
            return jnp.concatenate([features[self.groups[0]], actions[self.groups[0]]], -1)
        return jnp.concatenate([x.reshape(len(x), 1, -1) for x in (*features, *actions)], -1)

    def _apply(self, params: Params, inputs: jax.Array, *shift: jax.Array) -> jax.Array:
        if self.copies == 1:  # The MLP broadcasts a central critic's inputs against the shifts.
            return jnp.asarray(self.network.module.apply(params, inputs, *shift))
        return self.network.apply(params, inputs, *shift)


class AgentCritic(LocalCritic):
    """MADDPG: a value for each agent of one group, from all observations and actions.

    Agents that share parameters have one network, with an output for each.
    """

    central = True

    @property
    def outputs(self) -> int:
        return self.count // self.copies

    def values_of_own_actions(
        self, params: Params, obs: Groups, stored: Groups, proposed: Groups
    ) -> jax.Array:
        # Each agent changes only its own action. The first layer is linear, so the change passes
        # through that action's rows of it, and no agent needs its own copy of the joint input.
        group, agents, weights = self.groups[0], np.arange(self.count), params["network"]
        features = self._encode(params["encoders"], obs)
        start = sum(part[0].size for part in (*features, *stored[:group]))
        kernel = weights.get(STACKED, weights)["params"]["hidden_0"]["kernel"]
        rows = kernel[..., start : start + stored[group][0].size, :]
        rows = rows.reshape(self.copies, self.count, -1, kernel.shape[-1])
        # With the agents leading, as in the layers. An einsum would transpose the whole batch.
        change = (proposed[group] - stored[group]).swapaxes(0, 1)
        shift = (change @ rows[agents % self.copies, agents]).swapaxes(0, 1)
        values = self._apply(weights, self._inputs(features, stored), shift)
        return (values * np.eye(self.count)).sum(-1) if self.copies == 1 else values[..., 0]


class TeamCritic(LocalCritic):
    """One value for a whole team's mean reward, which all of its actors climb together."""

    central = True

    @property
    def copies(self) -> int:
        return 1

    def select(self, per_agent: Groups, combine: Callable[..., jax.Array]) -> jax.Array:
        members = jnp.concatenate([per_agent[group] for group in self.groups], 1)
        return combine(members, axis=1, keepdims=True)
