"""Hyperparameters: positive numbers that are inferred along with the variables."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxinv.expressions.algebra import Symbol, as_name, is_expression, map_symbols
from jaxinv.support.checks import Shape, as_positive
from jaxinv.support.pytree import as_pytree_function, replaced

DEFAULT_LOG_SD = 4.0
"""Two sds span seven decades."""


class _Identity:
    """Survives copying. All compare equal, so that a new Unknown compiles nothing."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity)

    def __hash__(self) -> int:
        return 0


class Unknown(Symbol):
    """Stands in for a positive number, such as `alpha`, `sd` or a PSF's width, to have it inferred.

    `prior` is a proper log-density of the value, as a JAX function or an object with `log_prob`.
    By default the value is log-normal, with a median that follows the data's scale and an sd of 4
    in the logarithm. `name` defaults to the argument's; as a factor it is `"gain"`, and as a
    summand `"background"`. One object, or one name, in several places is one parameter.
    """

    prior: Callable[[Array], Array] | None
    typical: Any
    """The default prior's median. The posterior sets it, if the place where it stands has not."""
    name: str | None = eqx.field(static=True)
    role: str | None = eqx.field(static=True)
    """The default name."""
    owner: str | None = eqx.field(static=True)
    """What is put before the default name, if another parameter has it too."""
    _identity: _Identity = eqx.field(static=True)

    def __init__(self, prior: Any = None, *, name: str | None = None) -> None:
        prior = getattr(prior, "log_prob", prior)
        self.prior = None if prior is None else as_pytree_function(prior, "prior")
        self.name = None if name is None else as_name(name)
        self.typical = self.role = self.owner = None
        self._identity = _Identity()

    @property
    def shape(self) -> Shape:
        return ()

    @property
    def is_complex(self) -> bool:
        return False

    @property
    def positive(self) -> bool:
        return True

    @property
    def label(self) -> str:
        return self.name or self.role or "parameter"

    @property
    def key(self) -> str | int:
        """Equal for the occurrences of one parameter."""
        return self.name or id(self._identity)

    def replace(self, **changes: Any) -> "Unknown":
        return replaced(self, **changes)

    def in_role(self, role: str) -> "Unknown":
        return self.replace(role=self.role or role)

    def log_prior(self, value: Array) -> Array:
        if self.prior is not None:
            return jnp.reshape(self.prior(value), ())
        return -((jnp.log(value / self.typical) / DEFAULT_LOG_SD) ** 2) / 2 - jnp.log(value)


def map_unknowns(function: Callable[[Unknown], Any], tree: Any) -> Any:
    return map_symbols(lambda s: function(s) if isinstance(s, Unknown) else s, tree)


def as_parameter(
    value: Any,
    name: str,
    check: Callable[..., Any] = as_positive,
    *,
    typical: Any = None,
    owner: str | None = None,
) -> Any:
    """The numbers that `check` makes of an argument, or an expression that stands for them.

    An Unknown takes the argument's name by default, and this `typical` value and `owner`.
    """
    if not is_expression(value):
        return check(value, name, exact=True)
    if value.is_complex:
        raise TypeError(f"`{name}` must be real, not complex.")
    if isinstance(value, Unknown) and typical is not None:
        value = value.replace(typical=typical)
    return map_unknowns(lambda u: u.replace(role=name, owner=owner), value)
