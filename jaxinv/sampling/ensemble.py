"""All the chains of one run, as the host sees them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.sampling import chains
from jaxinv.sampling.chains import Group, Sampler, Schedule
from jaxinv.sampling.devices import device_groups
from jaxinv.sampling.gibbs import Gibbs
from jaxinv.sampling.streaming import Frame, Stream, framed
from jaxinv.support.clock import Clock

_TRACE_LENGTH = 8192
"""The most draws that are kept of a hyperparameter, or of another single number."""

Recent = tuple[Array, Array, Array]


def _emptied(_: None, group: Group) -> Group:
    streams = {name: stream.emptied() for name, stream in group.streams.items()}
    return group._replace(streams=streams, tallies=jnp.zeros_like(group.tallies))


def _next_batch(_: None, group: Group) -> Group:
    return group._replace(streams={name: s.next_batch() for name, s in group.streams.items()})


def _handed_over(pair: tuple[Gibbs, Gibbs], group: Group) -> Group:
    old, new = pair
    return group._replace(chains=jax.vmap(lambda c: new.moved(c, old.position(c)))(group.chains))


def _start(slots: tuple[tuple[str, int], ...], sampler: Sampler, start: tuple) -> Group:
    keys, x, t = start
    states = jax.vmap(sampler.gibbs.init)(x, t)
    values = chains.quantities(sampler, states)
    streams = {name: Stream.empty(values[name], count) for name, count in slots}
    return Group(keys, states, streams, jnp.zeros(sampler.gibbs.acceptances + 1))


@functools.cache
def _starter(slots: tuple[tuple[str, int], ...]) -> Callable:
    return functools.partial(_start, slots)


def _recent(sampler: Sampler, group: Group) -> dict[str, Recent]:
    """Each chain's present values, with its sums and its share of the squares in this batch."""
    return {
        name: (values, stream.sums, stream.squares / len(values) + 0 * values)
        for name, values in chains.quantities(sampler, group.chains).items()
        for stream in [group.streams[name]]
    }


@jax.jit
def _reframed(frames: dict[str, Frame], recent: dict[str, Recent], draws: int) -> dict[str, Frame]:
    return {name: framed(frame, *recent[name], draws) for name, frame in frames.items()}


class Ensemble:
    def __init__(
        self, sampler: Sampler, x: np.ndarray, t: np.ndarray, keep: int, rng: np.random.Generator
    ) -> None:
        """Chains that start at the rows of x, with those of t for their parameters."""
        self.sampler, self.layout = sampler, sampler.gibbs.energy.layout
        self.chains, self.size, self.time = len(x), x[0].size, 0
        self.devices = device_groups(self.chains, self.size)
        keys = rng.integers(2**32, size=(self.chains, 2), dtype=np.uint32)
        found = jax.eval_shape(
            lambda: chains.quantities(sampler, jax.vmap(sampler.gibbs.init)(x, t))
        )
        shapes = {name: values.shape[1:] for name, values in found.items()}
        self.frames = {
            name: Frame(*jax.device_put([np.zeros(shape, x.dtype), np.ones(shape, x.dtype)]))
            for name, shape in shapes.items()
        }
        room = max(keep * self.size, _TRACE_LENGTH)
        wanted = {name: min(_TRACE_LENGTH, room // math.prod(s)) for name, s in shapes.items()}
        wanted |= dict.fromkeys(self.layout.names, keep)
        self.slots = {name: count // self.chains for name, count in wanted.items()}
        by_group = jax.tree.map(
            lambda a: a.reshape(self.devices.groups, len(a) // self.devices.groups, *a.shape[1:]),
            (keys, x, t),
        )
        starter = _starter(tuple(sorted(self.slots.items())))
        self.groups = self.devices.map(starter, sampler, self.devices.scatter(by_group))

    @property
    def gibbs(self) -> Gibbs:
        return self.sampler.gibbs

    @gibbs.setter
    def gibbs(self, gibbs: Gibbs) -> None:
        self.sampler = self.sampler._replace(gibbs=gibbs)

    def hand_over(self, gibbs: Gibbs) -> None:
        """To kernels that keep their states about other centres."""
        self.update(_handed_over, (self.gibbs, gibbs))
        self.gibbs = gibbs

    def snapshot(self) -> Any:
        """A tree of everything that changes."""
        groups = self.devices.gather(lambda group: group, self.groups)
        return (self.gibbs.kernels, self.gibbs.parameter_kernel), self.frames, groups, self.time

    def restore(self, snapshot: Any) -> None:
        *shared, groups, time = snapshot
        kernels, self.frames = jax.tree.map(jnp.array, shared)
        self.gibbs = Gibbs(self.gibbs.energy, kernels[0], self.gibbs.blocks, kernels[1])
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

    def next_batch(self) -> None:
        self.update(_next_batch)

    def reframe(self, draws: int) -> None:
        """Centre the frames on the present batch, which has so many draws, and begin another."""
        self.frames = _reframed(self.frames, self.recent(), draws)
        self.next_batch()

    def by_chain(self, function: Callable) -> Any:
        """`function(sampler, group)`, left on the device."""
        return self.devices.by_chain(self.devices.map(function, self.sampler, self.groups))

    def recent(self) -> dict[str, Recent]:
        return self.by_chain(_recent)

    def tallies(self) -> np.ndarray:
        return self.devices.total(lambda group: group.tallies, self.groups).astype(float)
