"""What a run needs from the machine: memory, a compilation cache, and word of a shutdown."""

import contextlib
import math
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import psutil

from .envs import InputError

CACHE_BYTES = 2**30

_split_cpu = False  # whether this process's CPU devices are our doing


def split_cpu(devices: int) -> None:
    """Makes each core a device, up to `devices`, unless JAX has started or been told a number."""
    global _split_cpu
    told = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    told |= jax.distributed.is_initialized()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if (count := min(devices, cores or 1)) > 1 and not told and jax.config.jax_num_cpu_devices < 0:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", count)
            _split_cpu = True


def has_split_cpu() -> bool:
    return _split_cpu and jax.default_backend() == "cpu"


def describe_device() -> str:
    device = jax.local_devices()[0]
    return "cpu" if device.platform == "cpu" else f"{device.platform} ({device.device_kind})"


def size_of(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def readable(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


def free_memory() -> int:
    """Bytes on the device, which for a CPU means the host or its container."""
    if (stats := jax.local_devices()[0].memory_stats()) and "bytes_limit" in stats:
        return stats["bytes_limit"] - stats.get("bytes_in_use", 0)
    free = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - psutil.Process().memory_info().rss)
    return free


def require_memory(needs: dict[str, int]) -> None:
    """`needs` maps a description of each part to its bytes."""
    total, free = sum(needs.values()), free_memory()
    if total > free:
        largest = sorted(needs, key=lambda part: -needs[part])
        parts = "; ".join(f"{readable(needs[part])} for {part}" for part in largest)
        raise InputError(
            f"This run needs {readable(total)} of memory, but {describe_device()} has "
            f"{readable(free)} free: {parts}."
        )


def use_compilation_cache() -> None:
    """Keeps compiled programs in the user's cache folder, unless JAX has been told otherwise."""
    if jax.config.jax_compilation_cache_dir is not None:
        return
    with contextlib.suppress(OSError, RuntimeError):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxmarl"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Notes Ctrl-C or SIGTERM in the list, and acts on it after the block, once all is saved.

    A second Ctrl-C acts at once.
    """
    received: list[int] = []
    owner = os.getpid()

    def note(number: int, frame: Any) -> None:
        if os.getpid() != owner:  # a child that a simulator has forked
            os._exit(128 + number)
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    handlers = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
