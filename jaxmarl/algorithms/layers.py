"""The one kind of layer that has weights."""

import flax.linen as nn
import jax
import jax.numpy as jnp


class Dense(nn.Module):
    """[count, batch, inputs], or [batch, inputs] for all copies alike -> [count, batch, width]."""

    copies: int
    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.copies, x.shape[-1], self.width)
        kernel = self.param("kernel", nn.initializers.zeros, shape)
        bias = self.param("bias", nn.initializers.zeros, (self.copies, 1, self.width))
        if self.copies == 1:
            # Agents become rows of one plain matrix product.
            return (x.reshape(-1, x.shape[-1]) @ kernel[0]).reshape(
                -1, x.shape[-2], self.width
            ) + bias
        return jnp.broadcast_to(x, (self.copies, *x.shape[-2:])) @ kernel + bias
