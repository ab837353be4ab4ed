"""Flax's dense layer, as the bundled networks use it."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from ..envs.backend import cpu_barrier, is_cpu

BLOCK_ROWS = range(400, 127, -1)
LARGEST_BLOCKED_KERNEL = 2**16


def dense(width: int, name: str, gain: float = 1.0) -> nn.Dense:
    """Makes a layer whose gradient is quick on a CPU."""
    return nn.Dense(width, kernel_init=glorot(gain), dot_general=dot, name=name)


def glorot(gain: float = 1.0) -> nn.initializers.Initializer:
    return nn.initializers.variance_scaling(gain**2, "fan_avg", "uniform")


def dot(x: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    return product(x.reshape(-1, x.shape[-1]), kernel).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Multiplies [rows, inputs] by the kernel, with a gradient that is arranged for a CPU."""
    return x @ kernel


def _backward(saved: tuple[jax.Array, jax.Array], cotangent: jax.Array) -> tuple[jax.Array, ...]:
    """A CPU copies the operand that it transposes, so a much smaller one takes that place."""
    x, kernel = saved
    if not is_cpu():
        return cotangent @ kernel.T, x.T @ cotangent
    inputs, outputs = kernel.shape
    if 2 * len(x) <= inputs:
        of_x = cpu_barrier(kernel @ cpu_barrier(cotangent.T)).T
    else:
        of_x = cotangent @ kernel.T
    if kernel.size > LARGEST_BLOCKED_KERNEL:
        return of_x, x.T @ cotangent
    if 2 * outputs <= inputs:
        return of_x, _summed_in_blocks(cotangent, x).T
    return of_x, _summed_in_blocks(x, cotangent)


def _summed_in_blocks(left: jax.Array, right: jax.Array) -> jax.Array:
    """Gives `left.T @ right`. As one product, it would overrun the cache and use one core."""
    rows = next((size for size in BLOCK_ROWS if len(left) % size == 0), len(left))
    blocks = [one.reshape(-1, rows, one.shape[-1]) for one in (left, right)]
    return cpu_barrier(jnp.einsum("bri,bro->bio", *blocks)).sum(0)


product.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _backward)
