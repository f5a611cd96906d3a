"""What likelihoods and priors have in common."""

import abc
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.terms import Term, total
from jaxinv.expressions.algebra import Monomial, Values, Variable, is_expression, symbols
from jaxinv.expressions.unknown import Unknown
from jaxinv.potentials import Logarithm
from jaxinv.support.checks import Shape, as_inexact, shaped
from jaxinv.support.pytree import Pytree

UNNAMED = "x"
"""The variable of a factor that names none."""


class Factor(Pytree):
    """One factor of the posterior density."""

    @abc.abstractmethod
    def terms(self, shape: Shape) -> tuple[Term, ...]:
        """The factor's energy, for a variable of the given shape."""

    def normalisers(self, shape: Shape) -> tuple[Term, ...]:
        """Terms on the factor's unknown parameters alone: the logarithm of its integral."""
        return ()

    @property
    def whitens(self) -> bool:
        """Whether `terms` applies an operator to its data or mean, in the working precision."""
        return getattr(self, "covariance", None) is not None

    def energy(self, x: Any, hyperparameters: Mapping[str, Any] | None = None) -> Array:
        """−log density, less what depends on nothing unknown. x may be a dictionary by name."""
        values = by_name(x, hyperparameters)
        shape = values[UNNAMED].shape if UNNAMED in values else ()
        return energy_of((*self.terms(shape), *self.normalisers(shape)), values)

    def log_density(self, x: Any, hyperparameters: Mapping[str, Any] | None = None) -> Array:
        """−`energy`, exactly: −∞ outside the support, and nothing is smoothed."""
        return -self.energy(x, hyperparameters)


def by_name(x: Any, others: Values | None = None, name: str = UNNAMED) -> dict[str, Array]:
    given = {**(x if isinstance(x, Mapping) else {name: x}), **(others or {})}
    return {name: as_inexact(value, name) for name, value in given.items()}


def energy_of(terms: tuple[Term, ...], values: dict[str, Array]) -> Array:
    safe, possible = dict(values), jnp.array(True)
    for symbol in symbols(terms):
        if (name := symbol.label) not in values:
            cure = "give it a value by name" if isinstance(symbol, Variable) else None
            cure = cure or f"pass hyperparameters={{{name!r}: value}}"
            raise ValueError(f"`{name}` is unknown: {cure}.")
        value = shaped(values[name], symbol.shape, name)
        if isinstance(symbol, Unknown):  # a stand-in keeps NaN out of the gradient
            safe[name], possible = jnp.where(value > 0, value, 1), possible & (value > 0)

    def value_of(term: Term) -> Array:
        if not is_expression(term.operator):
            return term.given(safe).value(safe[UNNAMED])
        return term.replace(operator=None).given(safe).values(term.operator(safe)).sum()

    return jnp.where(possible, total(map(value_of, terms)), jnp.inf)


def scale_normaliser(scale: Any, dimensions: Any) -> tuple[Term, ...]:
    """For a density with the factor `scale` ** `dimensions`: one count, or one for each output."""
    if not is_expression(scale):
        return ()
    if isinstance(scale, Monomial) and not scale.base.shape:  # the coefficient is a constant
        scale = scale.base**scale.exponent
    if not scale.shape:
        dimensions = dimensions.sum() if np.ndim(dimensions) else dimensions
    return (Term(Logarithm(), scale, weight=1.0 * dimensions),)
