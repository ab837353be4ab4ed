"""A team's value from its agents' values, [agents, batch] -> [batch]. Both rise with each."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from .layers import Dense
from .networks import MLP

MIXING_WIDTH = 32
HYPERNETWORK = (64,)


class VDN(nn.Module):
    """Their sum (Sunehag et al. 2018)."""

    def __call__(self, values: jax.Array, state: jax.Array) -> jax.Array:
        return values.sum(0)


class QMIX(nn.Module):
    """A network whose non-negative weights depend on the state (Rashid et al. 2018)."""

    @nn.compact
    def __call__(self, values: jax.Array, state: jax.Array) -> jax.Array:
        agents, batch = values.shape
        first = MLP(1, HYPERNETWORK, agents * MIXING_WIDTH, name="first")(state)
        first_bias = Dense(1, MIXING_WIDTH, name="first_bias")(state)[0]
        second = MLP(1, HYPERNETWORK, MIXING_WIDTH, name="second")(state)[0]
        second_bias = MLP(1, (MIXING_WIDTH,), 1, name="second_bias")(state)[0, :, 0]
        weights = jnp.abs(first).reshape(batch, agents, MIXING_WIDTH)
        hidden = nn.elu((values.T[..., None] * weights).sum(1) + first_bias)
        return (hidden * jnp.abs(second)).sum(-1) + second_bias


MIXERS: dict[str, nn.Module] = {"vdn": VDN(), "qmix": QMIX()}
