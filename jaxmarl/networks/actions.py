"""From an actor's outputs to actions. Arrays are [..., entries], with the heads side by side."""

import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from ..envs.backend import cpu_barrier

SMOOTHING_CLIP = 2.5  # standard deviations, as in TD3
FORBIDDEN = -1e9
SHORT_HEAD = 8  # entries


def split_heads(logits: jax.Array, heads: tuple[int, ...], axis: int = -1) -> list[jax.Array]:
    return jnp.split(logits, np.cumsum(heads)[:-1], axis)


def mask_heads(logits: jax.Array, mask: jax.Array, heads: tuple[int, ...]) -> jax.Array:
    """Forbids entries so that the heads' largest ones together make an action that `mask` allows.

    `mask` is [..., actions]. Each head chooses among what the heads before it have left.
    """
    masked = []
    for head in split_heads(logits, heads)[:-1]:
        table = mask.reshape(*mask.shape[:-1], -1, head.shape[-1])  # [..., later heads, this head]
        masked.append(jnp.where(table.any(-2), head, FORBIDDEN))
        chosen = jnp.arange(head.shape[-1]) == masked[-1].argmax(-1, keepdims=True)
        mask = (table & chosen[..., None, :]).any(-1)
    return jnp.concatenate([*masked, jnp.where(mask, logits[..., -heads[-1] :], FORBIDDEN)], -1)


def softmax_heads(logits: jax.Array, heads: tuple[int, ...], hard: bool) -> jax.Array:
    """A softmax for each head. If `hard`, its one-hot, with the gradient of the softmax."""
    each = _straight_through if hard else _softmax
    # With the entries leading, a CPU works on many rows at once.
    leading = cpu_barrier(logits.reshape(-1, logits.shape[-1]).T)
    vectors = jnp.concatenate([each(head) for head in split_heads(leading, heads, axis=0)])
    return cpu_barrier(vectors).T.reshape(logits.shape)


def _over_entries(combine: Any, x: jax.Array) -> jax.Array:
    """Reduces [entries, rows] to [1, rows]. A few entries are written out, so that they fuse."""
    if len(x) > SHORT_HEAD:
        return combine.reduce(x, keepdims=True)
    return functools.reduce(combine, jnp.split(x, len(x)))


@jax.custom_jvp
def _softmax(logits: jax.Array) -> jax.Array:
    weights = jnp.exp(logits - _over_entries(jnp.maximum, logits))
    return weights / _over_entries(jnp.add, weights)


@jax.custom_jvp
def _straight_through(logits: jax.Array) -> jax.Array:
    """Gives the one-hot of the largest logit. The softmax is computed only for a gradient."""
    places = np.arange(len(logits))[:, None]
    largest = jnp.where(logits == _over_entries(jnp.maximum, logits), places, len(places))
    return (places == _over_entries(jnp.minimum, largest)).astype(logits.dtype)


def _with_softmax_tangent(function: Any, primals: Any, tangents: Any) -> tuple[Any, Any]:
    soft, (change,) = _softmax(*primals), tangents
    return function(*primals), soft * (change - _over_entries(jnp.add, soft * change))


_softmax.defjvp(functools.partial(_with_softmax_tangent, _softmax))
_straight_through.defjvp(functools.partial(_with_softmax_tangent, _straight_through))


def best_action(logits: jax.Array, heads: tuple[int, ...]) -> jax.Array:
    """The integer action made of each head's largest entry. The first head varies fastest."""
    choices = [head.argmax(-1) for head in split_heads(logits, heads)]
    return jnp.ravel_multi_index(choices[::-1], heads[::-1], mode="clip")


def one_hot_heads(action: jax.Array, heads: tuple[int, ...]) -> jax.Array:
    """The vector of an integer action."""
    choices = jnp.unravel_index(action, heads[::-1])[::-1]
    return jnp.concatenate(list(map(jax.nn.one_hot, choices, heads)), -1)


def squash(logits: jax.Array) -> jax.Array:
    """A continuous action in [0, 1]."""
    return (jnp.tanh(logits) + 1) / 2


def jitter(action: jax.Array, normal: jax.Array, scale: float) -> jax.Array:
    """Adds clipped Gaussian noise, whose `scale` is a share of half the action range."""
    return (action + normal.clip(-SMOOTHING_CLIP, SMOOTHING_CLIP) * scale / 2).clip(0, 1)


def greedy(q: jax.Array, mask: jax.Array) -> jax.Array:
    """Returns the allowed action with the largest value.

    Args:
        q: `[..., actions]`. The value of each action.
        mask: `[..., actions]` bool. The allowed actions.

    Returns:
        Integers of shape `[...]`.
    """
    return jnp.where(mask, q, -jnp.inf).argmax(-1)


def value_of(q: jax.Array, action: jax.Array) -> jax.Array:
    """Picks each action's entry from an array of values.

    Args:
        q: `[..., actions]`. A value for each action, such as a Q value or a log-probability.
        action: `[...]`. The integer actions.

    Returns:
        An array of shape `[...]`.
    """
    chex.assert_equal_shape([q[..., 0], action])
    return jnp.where(jnp.arange(q.shape[-1]) == action[..., None], q, 0).sum(-1)
