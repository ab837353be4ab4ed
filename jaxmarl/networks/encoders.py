"""Encoders turn flat observations of any type into features: [rows, values] -> [rows, features]."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from ..envs import AgentGroup, Spec
from ..envs.backend import is_cpu
from .layers import dot, glorot

BLOCK_VALUES = 2**19  # of patches that a CPU gathers at once
CENTRED_GAIN = 4.0  # Differences between nearby pixels are far smaller than the pixels.


class Picture(NamedTuple):
    """An observation, read as [before, height, width, after]. Both ends hold channels."""

    before: int
    height: int
    width: int
    after: int

    @classmethod
    def of(cls, group: AgentGroup, spec: Spec) -> "Picture | None":
        """Reads a group's observation as an image, or gives None if it is not one.

        Channels come first only if that axis is clearly theirs.
        """
        shape = group.obs_shape[spec.frames > 1 :]
        if len(shape) == 2 and group.obs_scale != 1:  # grey pixels
            return cls(spec.frames, *shape, 1)
        if len(shape) not in (3, 4):
            return None
        *stacks, first, middle, last = shape
        before = spec.frames * math.prod(stacks)
        if first < last and first != middle:
            return cls(before * first, middle, last, 1)
        return cls(before, first, middle, last)

    @property
    def side(self) -> int:
        return min(self.height, self.width)


class Convolution(NamedTuple):
    filters: int
    size: int  # a multiple of the stride
    stride: int
    centred: bool = False  # Each filter's weights sum to 0, so an even grey gives no signal.


CONVOLUTIONS = {  # by name: the shortest side that they need, and the layers
    "nature": (36, (Convolution(32, 8, 4), Convolution(64, 4, 2), Convolution(64, 3, 1))),
    "light": (36, (Convolution(16, 4, 4), Convolution(32, 3, 3))),
    "contrast": (36, (Convolution(16, 4, 4, centred=True), Convolution(32, 3, 3))),
    "small": (3, (Convolution(16, 3, 1),)),
    "flat": (0, ()),
}


def patches(x: jax.Array, layer: Convolution) -> jax.Array:
    """Gathers what a filter sees: [n, before, height, width, after] -> [n, rows, columns, values].

    XLA's own convolution is 15 times slower inside a loop on a CPU than this and one matrix
    product. The stride is folded into the channels, so that the slices are few and contiguous.
    """
    count, before, height, width, after = x.shape
    stride, reach = layer.stride, layer.size // layer.stride
    high, wide = height // stride, width // stride
    x = x[:, :, : high * stride, : wide * stride]
    x = x.reshape(count, before, high, stride, wide, stride, after).transpose(0, 2, 4, 1, 3, 5, 6)
    x = x.reshape(count, high, wide, -1)
    rows, columns = high - reach + 1, wide - reach + 1
    shifts = [(down, right) for down in range(reach) for right in range(reach)]
    return jnp.concatenate([x[:, i : i + rows, j : j + columns] for i, j in shifts], -1)


def convolved_by_patches(
    x: jax.Array, kernel: jax.Array, layer: Convolution, scale: jax.Array
) -> jax.Array:
    """Multiplies the scaled patches by the kernel, for a few images at a time.

    Each block's patches stay in the cache, and the gradient gathers them anew. This also keeps the
    working space small. Above 32 MB, glibc would get it from the system anew for every call.
    """

    def convolve(images: jax.Array) -> jax.Array:
        return dot(patches(images, layer) * scale, kernel)  # Bytes are quicker to gather.

    overlap = (layer.size // layer.stride) ** 2  # the number of patches that hold a value
    count = 2 ** max(math.floor(math.log2(BLOCK_VALUES / (x[0].size * overlap))), 0)
    if len(x) <= count:
        return convolve(x)
    blocks = jnp.pad(x, [(0, -len(x) % count)] + [(0, 0)] * 4).reshape(-1, count, *x.shape[1:])
    results = jax.lax.map(jax.checkpoint(convolve, prevent_cse=False), blocks)
    return jax.lax.collapse(results, 0, 2)[: len(x)]


def convolved(x: jax.Array, kernel: jax.Array, layer: Convolution) -> jax.Array:
    """Gives `patches(x, layer) @ kernel` by XLA's own convolution, which on a GPU is cuDNN's."""
    count, before, height, width, after = x.shape
    stride, reach = layer.stride, layer.size // layer.stride
    filters = kernel.reshape(reach, reach, before, stride, stride, after, -1)
    filters = filters.transpose(0, 3, 1, 4, 2, 5, 6).reshape(
        layer.size, layer.size, -1, layer.filters
    )
    image = x.transpose(0, 2, 3, 1, 4).reshape(count, height, width, -1)
    return jax.lax.conv_general_dilated(
        image, filters, (stride, stride), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


class ConvLayer(nn.Module):
    """Scales [n, before, height, width, after], and gives [n, rows, columns, filters]."""

    layer: Convolution
    scale: float

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        layer, scale = self.layer, jnp.float32(self.scale)
        inputs = layer.size**2 * x.shape[1] * x.shape[-1]
        kernel = self.param("kernel", glorot(), (inputs, layer.filters), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (layer.filters,), jnp.float32)
        if layer.centred:
            kernel = CENTRED_GAIN * (kernel - kernel.mean(0))
        if is_cpu():
            return convolved_by_patches(x, kernel, layer, scale) + bias
        return convolved(x * scale, kernel, layer) + bias


class ConvEncoder(nn.Module):
    """Scales an image, and passes it through convolutions."""

    picture: Picture
    scale: float
    layers: tuple[Convolution, ...]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.reshape(len(x), *self.picture)
        for depth, layer in enumerate(self.layers):
            convolve = ConvLayer(layer, 1 if depth else self.scale, name=f"convolution_{depth}")
            x = nn.relu(convolve(x))[:, None]
        return x.reshape(len(x), -1)


class ScalingEncoder(nn.Module):
    """Gives scaled float32 values, or the features that the user's `network` makes of them."""

    shape: tuple[int, ...]  # of one observation, as `network` gets it
    scale: float
    network: nn.Module | None = None

    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.astype(jnp.float32) * jnp.float32(self.scale)
        return x if self.network is None else self.network(x.reshape(len(x), *self.shape))
