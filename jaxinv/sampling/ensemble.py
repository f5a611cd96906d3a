"""All the chains of one run, as the host sees them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxinv.sampling import chains
from jaxinv.sampling.chains import Group, Sampler, Schedule
from jaxinv.sampling.devices import device_groups
from jaxinv.sampling.streaming import Frame, Stream
from jaxinv.support.clock import Clock

_TRACE_LENGTH = 8192
"""The most draws that are kept of a hyperparameter, or of another single number."""


def _quantities(sampler: Sampler, group: Group) -> dict[str, jax.Array]:
    return chains.quantities(sampler, group.states, group.given)


def _emptied(_: None, group: Group) -> Group:
    streams = {name: stream.emptied() for name, stream in group.streams.items()}
    return group._replace(streams=streams, tallies=jax.numpy.zeros_like(group.tallies))


def _start(
    slots: tuple[tuple[str, int], ...], sampler: Sampler, start: tuple[Any, Any, Any]
) -> Group:
    keys, x, given = start
    states = chains.over_chains(sampler.kernel.init, keys, x)
    values = chains.quantities(sampler, states, given)
    streams = {name: Stream.empty(values[name], count) for name, count in slots}
    return Group(keys, states, given, streams, jax.numpy.zeros(2))


@functools.cache
def _starter(slots: tuple[tuple[str, int], ...]) -> Callable:
    return functools.partial(_start, slots)


class Ensemble:
    def __init__(
        self,
        sampler: Sampler,
        starts: np.ndarray,
        given: dict[str, Any],
        keep: int,
        rng: np.random.Generator,
    ) -> None:
        self.sampler = sampler
        self.chains, self.shape = len(starts), starts.shape[1:]
        self.devices = device_groups(self.chains, starts[0].size)
        self.time = 0
        self._keys = rng.integers(2**32, size=(self.chains, 2), dtype=np.uint32)
        self._keep = keep
        self.restart(
            starts, {name: np.full(self.chains, v, starts.dtype) for name, v in given.items()}
        )

    def restart(self, x: np.ndarray, given: dict[str, np.ndarray]) -> None:
        """Put the chains at x, in states made by the present kernel."""
        self.groups = None
        one = jax.ShapeDtypeStruct(self.shape, x.dtype)
        shapes = {
            name: jax.eval_shape(lambda x, f=f: f(x), one).shape
            for name, f in self.sampler.functions.items()
        }
        shapes |= {"x": self.shape} | dict.fromkeys(given, ())
        self.frames = {
            name: Frame(*(jax.numpy.asarray(np.ones(shape, x.dtype)),) * 2)
            for name, shape in shapes.items()
        }
        room = max(self._keep * math.prod(self.shape), 0)
        wanted = {
            name: min(_TRACE_LENGTH, max(room, _TRACE_LENGTH) // math.prod(shape))
            for name, shape in shapes.items()
        }
        self.slots = {
            name: count // self.chains for name, count in (wanted | {"x": self._keep}).items()
        }
        by_group = jax.tree.map(
            lambda a: a.reshape(self.devices.groups, -1, *a.shape[1:]), (self._keys, x, given)
        )
        starter = _starter(tuple(sorted(self.slots.items())))
        self.groups = self.devices.map(starter, self.sampler, self.devices.scatter(by_group))

    def snapshot(self) -> Any:
        """A tree of everything that changes."""
        groups = self.devices.gather(lambda group: group, self.groups)
        return self.sampler.kernel, self.frames, groups, self.time

    def restore(self, snapshot: Any) -> None:
        *shared, groups, time = snapshot
        kernel, self.frames = jax.tree.map(jax.numpy.array, shared)
        self.sampler = self.sampler._replace(kernel=kernel)
        self.groups, self.time = self.devices.scatter(groups), int(time)

    def advance(self, steps: int, draws: int = 0, strides: dict[str, int] | None = None) -> Any:
        strides = strides or dict.fromkeys(self.frames, 1)
        schedule = jax.tree.map(np.int32, Schedule(self.time, draws, steps, strides))
        self.update(chains.advance, (self.sampler, self.frames, schedule))
        self.time += steps
        return self.groups

    def plan(self, clock: Clock, most: int) -> int:
        return int(self.devices.agree(clock.plan(most)))

    def update(self, function: Callable, shared: Any = None) -> None:
        self.groups = self.devices.map(function, shared, self.groups, donate=True)

    def forget(self) -> None:
        """Empty the streams."""
        self.update(_emptied)

    def _by_chain(self, function: Callable) -> Any:
        results = self.devices.map(function, self.sampler, self.groups)
        stacked = self.devices.gather(lambda result: result, results)
        return jax.tree.map(lambda a: np.asarray(a).reshape(self.chains, *a.shape[2:]), stacked)

    def quantities(self) -> dict[str, np.ndarray]:
        return self._by_chain(_quantities)

    def observations(self) -> tuple[np.ndarray, ...]:
        return self._by_chain(chains.observe)

    def tallies(self) -> np.ndarray:
        return self.devices.total(lambda group: group.tallies, self.groups).astype(float)
