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


class Confined(eqx.Module):
    """An array within walls. Its coordinate is a free distance from the start, in `unit`."""

    start: Any
    unit: Any
    walls: SoftWalls | None
    span: tuple[Any, Any]
    """The least and the largest plausible value."""

    def _free(self, value: Any) -> Any:
        return value if self.walls is None else self.walls.outside(value)

    def value(self, t: Array) -> Array:
        free = self._free(self.start) + self.unit * t
        return free if self.walls is None else self.walls.inside(free)

    def of_value(self, value: Any) -> Any:
        return np.asarray((self._free(value) - self._free(self.start)) / self.unit)

    def grid(self, points: int) -> np.ndarray:
        """Coordinates that span the plausible values of one number."""
        least, most = (float(np.ravel(end)[0]) for end in self.span)
        return self.of_value(np.linspace(least, most, points + 2)[1:-1]).ravel()

    def energies(self, t: Array) -> Array:
        free = self._free(self.start) + self.unit * t
        return jnp.zeros(()) if self.walls is None else self.walls.energies(free)


class Positive(eqx.Module):
    """An Unknown, in units of its starting value."""

    unknown: Unknown
    start: Any
    log: Confined
    """Its logarithm, within the support of its prior."""
    offset: Any
    """The logarithm of the start over the typical value."""

    def value(self, t: Array) -> Array:
        return jnp.exp(self.log.value(t))

    def of_value(self, value: Any) -> Any:
        """The coordinate of a value in the user's units."""
        return self.log.of_value(np.log(value / self.start))

    def grid(self, points: int) -> np.ndarray:
        return self.log.grid(points)

    def energies(self, t: Array) -> Array:
        log = self.log.value(t)
        if self.unknown.prior is None:
            return ((log + self.offset) / DEFAULT_LOG_SD) ** 2 / 2
        return self.log.energies(t) - self.unknown.log_prior(self.start * jnp.exp(log)) - log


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

    def wall_precision(self, t: Array) -> Array:
        """Behind a soft wall the energy is straight, so its slope tells the width."""
        return jax.grad(lambda t: total(map(jnp.sum, self._own_energies(t))))(t) ** 2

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
