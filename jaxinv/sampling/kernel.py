"""What the driver asks of a Markov kernel."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.terms import Energy


class Info(NamedTuple):
    acceptance: Array
    diverged: Array


class Kernel(eqx.Module):
    """One exact transition of some blocks, under the conditional energy that it is handed.

    `init`, `step`, `position`, `moved` and `observe` are compiled, and see one chain. The other
    methods run during warm-up, and return a kernel of the same structure.
    """

    name: ClassVar[str]
    shortest: ClassVar[float] = 0
    longest: ClassVar[float]
    """The fewest and the most steps that a trajectory may have on average."""
    correlation: ClassVar[float] = 0
    """The correlation between successive draws at which the sampler is most efficient."""
    shortest_window: ClassVar[int] = 8
    """The fewest transitions from which warm-up can learn."""
    longest_first_window: ClassVar[int] = 50
    most_windows: ClassVar[int] = 14
    observed_draws: ClassVar[int] = 2**31
    """The most that `refitted` has a use for."""

    length: Array
    """The mean length of a trajectory, in the kernel's own units."""

    @classmethod
    @abc.abstractmethod
    def build(cls, energy: Energy, centre: Array, steady: "Steadiness") -> Self:
        """An untuned kernel for draws near `centre`, and for energies like this one."""

    def init(self, x: Array) -> Any:
        """The state of a chain that starts at or near x."""
        return x

    @abc.abstractmethod
    def step(self, key: Array, state: Any, energy: Energy, jitter: Array) -> tuple[Any, Info]:
        """The next state. `jitter`, in [0, 1), is common to all chains, to keep them in step."""

    def position(self, state: Any) -> Array:
        return state

    def moved(self, state: Any, x: Array) -> Any:
        """The state, after something else has taken the chain to x."""
        return x

    def observe(self, state: Any, energy: Energy) -> tuple[Array, ...]:
        """What `refitted` learns from."""
        return ()

    def paced(self, acceptance: float | None, agility: float, forgiving: float) -> Self:
        """The kernel for the next warm-up transition, given the last one's mean acceptance."""
        return self

    def refitted(self, observations: Sequence[tuple[Array, ...]]) -> Self:
        """The kernel after a window, given `observe` of all the chains at several times."""
        return self

    def on_target(self, acceptance: float) -> bool:
        return True

    @property
    def steps(self) -> float:
        """The mean number of steps in a trajectory."""
        return float(self.length)

    def bounded(self, stretch: float) -> float:
        """As much of this stretch of the trajectories as the kernel allows."""
        return min(max(stretch, self.shortest / self.steps), self.longest / self.steps)

    def stretched(self, stretch: float) -> Self:
        return retuned(self, length=float(self.length) * self.bounded(stretch))


class Steadiness(NamedTuple):
    """For each term of a conditional energy, what stays as it is from step to step."""

    hessians: tuple[bool, ...]
    """All but the offset, and one factor of the scale."""
    offsets: tuple[bool, ...]
    wholly: bool
    """Whether no parameter enters any of them."""


def retuned[Module: eqx.Module](module: Module, **changes: Any) -> Module:
    """A copy in which each changed array keeps its type, so that nothing is recompiled."""
    for name, value in changes.items():
        if isinstance(value, int | float | np.generic | np.ndarray):
            changes[name] = jnp.asarray(np.asarray(value, getattr(module, name).dtype))
    return dataclasses.replace(module, **changes)


def jittered_steps(mean: Array, jitter: Array) -> Array:
    """From half to one and a half times `mean`, so that no period of the motion resonates."""
    return jnp.maximum(jnp.round(mean * (0.5 + jitter)).astype(jnp.int32), 1)
