"""Chooses between code that suits a CPU and code that suits an accelerator.

A CPU branches for free, and gains from skipping work. A GPU pays for each kernel that it launches,
and waits for the host at each branch and at each test of a loop whose length is not known.
"""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import jax

Tree = TypeVar("Tree")

_LEVEL = "xla_backend_optimization_level"


def is_cpu() -> bool:
    """Unlike `lax.platform_dependent`, a branch on this traces only one of its sides."""
    return jax.default_backend() == "cpu"


def compiler_options() -> dict[str, int]:
    """Gives the options of the large programs, unless the user has chosen a level.

    On a CPU, LLVM's level 1 compiles them up to a third sooner, and they run no slower.
    """
    return {_LEVEL: 1} if is_cpu() and _LEVEL not in os.environ.get("XLA_FLAGS", "") else {}


def jit_large(function: Callable[..., Any], **options: Any) -> Any:
    """Wraps one of the large programs in `jax.jit`, with their `compiler_options`."""
    return jax.jit(function, compiler_options=compiler_options(), **options)


def cpu_barrier(tree: Tree) -> Tree:
    """Keeps a CPU's compiler from fusing these arrays into what reads them."""
    return jax.lax.optimization_barrier(tree) if is_cpu() else tree
