"""Refuses work that cannot fit, before any of it is done."""

import math

import jax
import psutil

from jaxinv.energy.terms import Energy


def capacity() -> int:
    """The bytes of memory that one device has."""
    statistics = jax.local_devices()[0].memory_stats()
    return statistics["bytes_limit"] if statistics else psutil.virtual_memory().total


def working_values(energy: Energy) -> int:
    """About how many numbers a solver holds at once for one copy of the unknown."""
    return 10 * energy.size + 5 * sum(math.prod(t.operator.output_shape) for t in energy.terms)


def require_memory(values: float, cure: str) -> None:
    needed = values * jax.dtypes.canonicalize_dtype(float).itemsize
    if needed > capacity():
        raise ValueError(
            f"This needs about {needed / 1e9:,.1f} GB of memory, but the device has "
            f"{capacity() / 1e9:,.1f} GB. {cure}"
        )
