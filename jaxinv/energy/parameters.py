"""The unknowns that shape the terms, such as α, a noise level or a PSF, as one free vector."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.layout import Layout
from jaxinv.energy.terms import Term, total
from jaxinv.energy.walls import SoftWalls
from jaxinv.expressions.algebra import Values, given
from jaxinv.expressions.unknown import DEFAULT_LOG_SD, Unknown


class Positive(eqx.Module):
    """An Unknown, in units of its starting value. Its coordinate is the logarithm."""

    unknown: Unknown
    start: Any
    offset: Any
    """The logarithm of the start over the typical value."""

    def __init__(self, unknown: Unknown, start: Any) -> None:
        self.unknown, self.start = unknown, np.float64(start)
        self.offset = np.log(self.start / np.float64(unknown.typical))

    def value(self, t: Array) -> Array:
        return jnp.exp(t)

    def of_value(self, value: Any) -> Any:
        """The coordinate of a value in the user's units."""
        return np.log(value / self.start)

    def grid(self, points: int) -> np.ndarray:
        """Coordinates that span the plausible values. A width's start is a quarter of its most."""
        return np.linspace(np.log(1 / 16), np.log(4), points)

    def energies(self, t: Array) -> Array:
        if self.unknown.prior is not None:
            return -self.unknown.log_prior(self.start * jnp.exp(t)) - t
        return ((t + self.offset) / DEFAULT_LOG_SD) ** 2 / 2


class Confined(eqx.Module):
    """A Variable inside an operator. Its coordinate is a distance from the start, in `unit`."""

    start: Any
    unit: Any
    walls: SoftWalls
    span: tuple[Any, Any]
    """The least and the largest plausible value."""

    def _free(self, t: Array) -> Array:
        return self.walls.outside(self.start) + self.unit * t

    def value(self, t: Array) -> Array:
        return self.walls.inside(self._free(t))

    def of_value(self, value: Any) -> Any:
        return np.asarray((self.walls.outside(value) - self._free(0.0)) / self.unit)  # type: ignore[arg-type]

    def grid(self, points: int) -> np.ndarray:
        least, most = (float(np.ravel(end)[0]) for end in self.span)
        return self.of_value(np.linspace(least, most, points + 2)[1:-1]).ravel()

    def energies(self, t: Array) -> Array:
        return self.walls.energies(self._free(t))


class Parameters(eqx.Module):
    """Coordinates t that are 0 at the start, and the energy that depends on them alone."""

    coordinates: tuple[Positive | Confined, ...] = ()
    terms: tuple[Term, ...] = ()
    """Normalisers and priors, whose operators are expressions."""
    layout: Layout = eqx.field(static=True, default=Layout((), ()))

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def size(self) -> int:
        return sum(self.layout.sizes)

    def _named(self) -> list[tuple[str, Positive | Confined]]:
        return list(zip(self.names, self.coordinates, strict=True))

    @property
    def units(self) -> dict[str, float]:
        """What turns each of `values` into the user's number."""
        return {n: float(c.start) if isinstance(c, Positive) else 1.0 for n, c in self._named()}

    @property
    def start(self) -> dict[str, np.ndarray]:
        return {
            n: np.ones(()) if isinstance(c, Positive) else np.asarray(c.start)
            for n, c in self._named()
        }

    def _split(self, t: Array) -> dict[str, Array]:
        return self.layout.split(t.reshape(self.layout.shape))

    def values(self, t: Array) -> dict[str, Array]:
        return {name: c.value(self._split(t)[name]) for name, c in self._named()}

    def coordinate(self, name: str) -> Positive | Confined:
        return self.coordinates[self.names.index(name)]

    def of_values(self, values: Values) -> np.ndarray:
        """t, for values in the user's units."""
        return np.ravel(self.layout.join((c.of_value(values[n]) for n, c in self._named()), np))

    def mask(self, names: set[str]) -> np.ndarray:
        return np.repeat([name in names for name in self.names], self.layout.sizes)

    def _own_energies(self, t: Array) -> list[Array]:
        return [c.energies(self._split(t)[name]) for name, c in self._named()]

    def energy(self, t: Array) -> Array:
        terms = given(self.terms, self.values(t))
        energies = [*self._own_energies(t), *(term.values(term.operator) for term in terms)]
        return total(map(jnp.sum, energies))

    def change(self, t: Array, later: Array) -> Array:
        """Of `energy`, summed after subtracting."""
        own = jax.tree.map(jnp.subtract, self._own_energies(later), self._own_energies(t))
        old, new = (given(self.terms, self.values(each)) for each in (t, later))
        changes = (
            term.change_to(other, term.operator, other.operator - term.operator, symbolic)
            for term, other, symbolic in zip(old, new, self.terms, strict=True)
        )
        return total(changes, total(map(jnp.sum, own)))
