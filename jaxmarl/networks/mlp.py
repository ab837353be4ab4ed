"""The multilayer perceptron that actors, critics and Q networks are made of."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from .layers import dense


class Activation(NamedTuple):
    function: Callable[[jax.Array], jax.Array]
    gain: float  # scales the first weights of the layers that it follows


# The absolute value passes on both signs, where ReLU drops one, so its layers start smaller.
ACTIVATIONS = {"relu": Activation(nn.relu, 1.0), "abs": Activation(jnp.abs, 0.5)}


class MLP(nn.Module):
    """An optional encoder, hidden layers and a linear output: [rows, inputs] -> [rows, outputs]."""

    hidden: tuple[int, ...]
    outputs: int
    layer_norm: bool = False
    encoder: nn.Module | None = None
    output_gain: float = 1.0  # scales the first weights of the output layer
    activation: str = "relu"

    @nn.compact
    def __call__(self, x: jax.Array, shift: jax.Array | None = None) -> jax.Array:
        """Gives the outputs. `shift` is added to those of the first hidden layer."""
        return self.head(self.features(x, shift))

    @nn.nowrap
    def features(self, x: jax.Array, shift: jax.Array | None = None) -> jax.Array:
        x = x if self.encoder is None else self.encoder(x)
        if self.layer_norm and not self.hidden:  # The user's network has taken their place.
            return jax.nn.standardize(x)
        activate, gain = ACTIVATIONS[self.activation]
        for depth, width in enumerate(self.hidden):
            x = dense(width, f"hidden_{depth}", gain)(x)
            if depth == 0 and shift is not None:
                x = x + shift
            x = activate(jax.nn.standardize(x) if self.layer_norm else x)
        return x

    @nn.nowrap
    def head(self, features: jax.Array) -> jax.Array:
        return dense(self.outputs, "output", self.output_gain)(features)
