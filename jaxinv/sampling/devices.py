"""Runs groups of chains side by side: on threads, or on all devices."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

_VECTORISED_BELOW = 2048
_FILLS_THE_CORES = 2**22
_FILLS_AN_ACCELERATOR = 2**22


def default_chains(size: int) -> int:
    devices = jax.device_count()
    if jax.default_backend() != "cpu":
        wanted = min(max(_FILLS_AN_ACCELERATOR // size, 4 if size <= 2**24 else 2), 32)
    elif size > 2**21:
        wanted = 2
    else:
        wanted = 4 if size > 2**18 else min(max((os.cpu_count() or 1) // 2, 4), 16)
    wanted = 2 ** (wanted.bit_length() - 1)
    return -(-wanted // devices) * devices


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(os.cpu_count() or 1, 2), "jaxinv")


def in_background(function: Callable, *arguments: Any) -> Future:
    x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]

    def run() -> Any:
        with jax.enable_x64(x64):  # the setting may be the calling thread's own
            return jax.block_until_ready(function(*arguments))

    return _threads().submit(run)


@functools.cache
def _compiled(function: Callable, donate: bool) -> Callable:
    return jax.jit(function, donate_argnums=(1,) if donate else ())


@jax.jit
def _concatenated(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *trees)


class Threads:
    """Groups on one device. XLA hardly uses a second core for one small image, but threads do."""

    def __init__(self, chains: int, size: int) -> None:
        self.groups = 1
        if jax.default_backend() == "cpu" and size <= _FILLS_THE_CORES:
            self.groups = chains if size >= _VECTORISED_BELOW else 2 - chains % 2

    def scatter(self, stacked: Any) -> Any:
        """Groups, from a tree of host arrays whose first axis runs over them."""
        return [jax.tree.map(lambda a: jnp.array(a[i]), stacked) for i in range(self.groups)]  # noqa: B023

    def map(self, function: Callable, shared: Any, groups: Any, *, donate: bool = False) -> Any:
        """`function(shared, group)` for every group. With `donate`, the old groups are used up."""
        compiled = _compiled(function, donate)
        if self.groups == 1:
            return [compiled(shared, groups[0])]
        running = [in_background(compiled, shared, group) for group in groups]
        return [each.result() for each in running]

    def gather(self, select: Callable, groups: Any) -> Any:
        """`select(group)`, stacked over the groups, where this process can read it."""
        if self.groups == 1:
            return jax.tree.map(lambda part: part[None], select(groups[0]))
        return jax.tree.map(lambda *parts: np.stack(parts), *map(select, groups))

    def by_chain(self, results: Any) -> Any:
        """What `map` gave for each chain, with one first axis over all of them."""
        return results[0] if self.groups == 1 else _concatenated(results)

    def total(self, select: Callable, groups: Any) -> np.ndarray:
        """The sum of one array over the groups."""
        return functools.reduce(np.add, (np.asarray(select(group)) for group in groups))

    def agree(self, value: float) -> float:
        """The least of the processes' values, so that all take the same decisions."""
        return value


@functools.cache
def _sharded(function: Callable, donate: bool, mesh: jax.sharding.Mesh) -> Callable:
    def on_device(shared: Any, block: Any) -> Any:
        result = function(shared, jax.tree.map(lambda array: array[0], block))
        return jax.tree.map(lambda array: array[None], result)

    # Inside shard_map an FFT stays on its device; outside, it would gather every chain.
    groups = PartitionSpec("groups")
    mapped = jax.shard_map(
        on_device, mesh=mesh, in_specs=(PartitionSpec(), groups), out_specs=groups, check_vma=False
    )
    return jax.jit(mapped, donate_argnums=(1,) if donate else ())


class Devices(Threads):
    """One group on each device, in this process and in all that `jax.distributed` joins."""

    def __init__(self, groups: int) -> None:
        self.groups = groups
        devices = np.array(jax.devices()[:groups])
        self.mesh = jax.sharding.Mesh(devices, ("groups",), axis_types=(AxisType.Auto,))
        self._placed: dict[int, tuple[Any, jax.Array]] = {}

    def _place(self, array: Any, *axes: str) -> jax.Array:
        array = np.asarray(array)
        sharding = NamedSharding(self.mesh, PartitionSpec(*axes))
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    def scatter(self, stacked: Any) -> Any:
        return jax.tree.map(lambda array: self._place(array, "groups"), stacked)

    def map(self, function: Callable, shared: Any, groups: Any, *, donate: bool = False) -> Any:
        # The model's arrays stay the same from call to call, and are copied to the devices once.
        leaves, structure = jax.tree.flatten(shared)
        placed = {id(a): self._placed.get(id(a)) or (a, self._place(a)) for a in leaves}
        self._placed = self._placed | placed if len(self._placed) < 4 * len(placed) + 64 else placed
        shared = jax.tree.unflatten(structure, [placed[id(array)][1] for array in leaves])
        return _sharded(function, donate, self.mesh)(shared, groups)

    def gather(self, select: Callable, groups: Any) -> Any:
        everywhere = NamedSharding(self.mesh, PartitionSpec())
        gathered = jax.jit(_unchanged, out_shardings=everywhere)(select(groups))
        return jax.tree.map(lambda array: np.asarray(array.addressable_data(0)), gathered)

    def total(self, select: Callable, groups: Any) -> np.ndarray:
        stacked = self.gather(select, groups)
        return stacked.sum(0, dtype=stacked.dtype)

    def by_chain(self, results: Any) -> Any:
        return jax.tree.map(np.concatenate, self.gather(_unchanged, results))

    def agree(self, value: float) -> float:
        if jax.process_count() == 1:
            return value
        return float(
            self.gather(_unchanged, self.scatter(np.full(self.groups, value, np.float32))).min()
        )


def _unchanged(tree: Any) -> Any:
    return tree


def device_groups(chains: int, size: int) -> Threads:
    devices = jax.device_count()
    if jax.process_count() > 1 and chains % devices:
        raise ValueError(f"`chains` must be a multiple of the {devices} devices, not {chains}.")
    groups = max(count for count in range(1, devices + 1) if chains % count == 0)
    return Devices(groups) if groups > 1 else Threads(chains, size)
