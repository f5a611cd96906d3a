"""Parameters that are inferred along with x."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxinv.support.checks import as_positive
from jaxinv.support.pytree import as_pytree_function, replaced

_DEFAULT_LOG_SD = 4.0


class Unknown(eqx.Module):
    """Stands in for a prior's `alpha`, or a likelihood's `sd` or `scale`, to have it inferred.

    `prior` is a proper log-density of the positive value, as a JAX function or an object with
    `log_prob`. By default the value is log-normal, with a median that follows the data's scale
    and an sd of 4 in the logarithm. `name` defaults to the argument's.
    """

    prior: Callable[[Array], Array] | None
    name: str | None = eqx.field(static=True)
    typical: Array | None
    """The default prior's median, and where inference starts. The posterior sets it."""
    count: Any
    """How many dimensions the parameter scales: the density carries scale ** count."""

    def __init__(self, prior: Any = None, *, name: str | None = None) -> None:
        if name is not None and not (isinstance(name, str) and name):
            raise TypeError(f"`name` must be a non-empty string, not {name!r}.")
        prior = getattr(prior, "log_prob", prior)
        self.prior = None if prior is None else as_pytree_function(prior, "prior")
        self.name = name
        self.typical = None
        self.count = None

    def replace(self, **changes: Any) -> "Unknown":
        return replaced(self, **changes)

    def counting(self, dimensions: Any) -> "Unknown":
        """With `count` set. None, for a rank that is not known, makes it 0."""
        return self.replace(count=0.0 if dimensions is None else 1.0 * dimensions)

    def relative(self) -> "Unknown":
        """The same parameter, in units of its typical value."""
        prior = self.prior and jax.tree_util.Partial(_of_multiple, self.prior, self.typical)
        return self.replace(prior=prior, typical=1.0)

    @property
    def label(self) -> str:
        assert self.name is not None, "`as_parameter` names every Unknown that enters a model"
        return self.name

    def log_prior(self, value: Array) -> Array:
        if self.prior is not None:
            return jnp.reshape(self.prior(value), ())
        assert self.typical is not None, "the posterior sets it"
        return -((jnp.log(value / self.typical) / _DEFAULT_LOG_SD) ** 2) / 2 - jnp.log(value)


def _of_multiple(function: Callable[[Array], Array], unit: Array, value: Array) -> Array:
    return function(unit * value)


def as_parameter(value: Any, name: str) -> Array | Unknown:
    """A positive number or array, or an Unknown that takes the argument's name by default."""
    if isinstance(value, Unknown):
        return value.replace(name=value.name or name)
    return as_positive(value, name, exact=True)
