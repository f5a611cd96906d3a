"""What likelihoods and priors have in common."""

import abc
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxinv.energy.terms import Term, total
from jaxinv.support.checks import Shape, as_inexact
from jaxinv.support.pytree import Pytree


class Factor(Pytree):
    """One factor of the posterior density."""

    @abc.abstractmethod
    def terms(self, shape: Shape) -> tuple[Term, ...]:
        """The factor's energy, for an unknown of the given shape."""

    def energy(self, x: Any, hyperparameters: Mapping[str, Any] | None = None) -> Array:
        """−log density, less what depends on neither x nor an unknown parameter."""
        x = as_inexact(x, "x")
        return total(_with_normaliser(term, x, hyperparameters) for term in self.terms(x.shape))

    def log_density(self, x: Any, hyperparameters: Mapping[str, Any] | None = None) -> Array:
        """−`energy`, exactly: −∞ outside the support, and nothing is smoothed."""
        return -self.energy(x, hyperparameters)


def _with_normaliser(term: Term, x: Array, hyperparameters: Mapping[str, Any] | None) -> Array:
    if term.unknown is None:
        return term.value(x)
    name = term.unknown.label
    if name not in (hyperparameters or {}):
        raise ValueError(f"`{name}` is unknown: pass hyperparameters={{{name!r}: value}}.")
    value = as_inexact(hyperparameters[name], name)  # type: ignore[index]
    safe = jnp.where(value > 0, value, 1)
    energy = term.given({name: safe}).value(x) - term.unknown.count * term.power * jnp.log(safe)
    return jnp.where(value > 0, energy, jnp.inf)
