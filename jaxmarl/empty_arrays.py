"""Keeps arrays without elements, such as the messages of silent agents, out of a program's inputs.

Across several devices, JAX 0.10 loses their sharding, and the compiler of JAX 0.11 crashes.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Empty:
    """Stands in for such an array, as a pytree without leaves."""

    shape: tuple[int, ...]  # after the axis of lanes
    dtype: Any


def removed(tree: Any) -> Any:
    """With an `Empty` in place of each array without elements."""
    return jax.tree.map(lambda x: x if x.size else Empty(x.shape[1:], x.dtype), tree)


def restored(tree: Any, lanes: int) -> Any:
    """The inverse of `removed`."""

    def is_empty(node: Any) -> bool:
        return isinstance(node, Empty)

    def array(node: Any) -> Any:
        return jnp.zeros((lanes, *node.shape), node.dtype) if is_empty(node) else node

    return jax.tree.map(array, tree, is_leaf=is_empty)
