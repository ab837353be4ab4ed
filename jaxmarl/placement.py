"""Which devices a program's lanes lie on."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from . import machine
from .config import Config
from .envs import InputError

DEVICES = "devices"
SPLIT, COPIED = PartitionSpec(DEVICES), PartitionSpec()  # along the leading axis; on every device


@dataclasses.dataclass(frozen=True)
class Placement:
    """Lanes do not depend on it, so a saved run goes on with any number of devices."""

    mesh: Mesh
    runs: int
    shards: int

    @classmethod
    def of(cls, config: Config, saved_shards: int | None = None) -> "Placement":
        """Takes as many devices from each host as the sizes divide by."""
        processes, runs = jax.process_count(), config.num_runs
        sizes = [config.num_envs, *(stage.algo.batch_size for stage in config.by_stage)]
        shards = saved_shards or config.shards or 1
        if math.gcd(*sizes) % shards:
            raise InputError(f"The run has {shards} shards, which must divide algo.batch_size")
        if runs == 1 and not (saved_shards or config.shards):
            what, count = "num_envs and algo.batch_size", math.gcd(*sizes)
            each = _most_that_divides(count, processes, machine.devices_for_one_run())
            shards = each * processes
        else:
            what, count = f"the number of {'runs' if runs > 1 else 'shards'}", runs * shards
            each = _most_that_divides(count, processes, jax.local_device_count())
        if not each:
            raise InputError(f"With {processes} processes, {what} must divide by {processes}")
        devices = [one for p in range(processes) for one in jax.local_devices(p)[:each]]
        return cls(Mesh(np.array(devices), (DEVICES,)), runs, shards)

    @property
    def local_devices(self) -> int:
        return self.mesh.size // jax.process_count()

    @property
    def axes(self) -> tuple[str, ...]:
        return (DEVICES,) * (self.mesh.size > 1)

    def describe(self) -> str:
        words = machine.describe_device()
        if self.mesh.size > 1:
            words += f", {self.mesh.size} of {jax.device_count()} devices"
        if jax.process_count() > 1:
            words += f" in {jax.process_count()} processes"
        return words + f", as {self.shards} shards" * (self.shards > 1)

    def spread(self, function: Callable[..., Any], inputs: Any, outputs: Any) -> Any:
        """Runs `function` on each device, with its own part of the arguments that are split."""
        if self.mesh.size == 1:
            return function
        # Unchecked, `pmean` of the devices' own gradients is their mean. Checked, it is their sum.
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
        )

    def sharding(self, spec: PartitionSpec) -> jax.sharding.Sharding:
        if self.mesh.size == 1:
            return jax.sharding.SingleDeviceSharding(self.mesh.devices[0])
        return NamedSharding(self.mesh, spec)

    def put(self, tree: Any, spec: PartitionSpec) -> Any:
        """Arrays that every host has whole go to their devices. Those already there stay."""
        sharding = self.sharding(spec)

        def put(leaf: Any) -> jax.Array:
            if jax.process_count() == 1:
                return jax.device_put(leaf, sharding)
            if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
                return leaf
            return jax.make_array_from_callback(leaf.shape, sharding, np.asarray(leaf).__getitem__)

        return jax.tree.map(put, tree)


def _most_that_divides(count: int, processes: int, devices: int) -> int:
    return max((k for k in range(1, devices + 1) if count % (k * processes) == 0), default=0)
