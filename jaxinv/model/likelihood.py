"""What all likelihoods offer, and all that hold data."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.terms import Term
from jaxinv.expressions.algebra import given, is_expression, symbols
from jaxinv.expressions.unknown import as_parameter
from jaxinv.model.factor import UNNAMED, Factor, scale_normaliser
from jaxinv.operators import Operator
from jaxinv.support.checks import as_inexact, fitted, require, shaped
from jaxinv.support.pytree import replaced


class Likelihood(Factor):
    """A factor that brings in the variables, through its operator or expression."""

    operator: eqx.AbstractVar[Any]


class Measurement(Likelihood):
    """A likelihood of `data`, of which those not `observed` are missing."""

    operator: Any
    data: Array
    observed: Any

    @property
    def counts(self) -> Any:
        """How many real values were observed in each datum."""
        seen = np.ones(self.data.shape, bool) if self.observed is None else self.observed > 0
        return (1 + self.operator.complex_output) * seen

    @property
    def count(self) -> Any:
        """The number of real values that were observed."""
        return self.counts.sum()

    def _store(self, A: Any, data: Any, name: str) -> None:
        if not (isinstance(A, Operator) or is_expression(A)):
            raise TypeError(
                f"`A` must be an operator or an expression, not {type(A).__name__}: "
                "wrap a matrix in operators.Matrix, or a function in operators.Function."
            )
        self.operator = A
        missing = np.ma.getmaskarray(data) if np.ma.is_masked(data) else None
        values = as_inexact(data if missing is None else data.filled(0), name, exact=True)
        self.data = require(
            shaped(values, A.output_shape, name),
            np.isfinite,
            f"`{name}` holds NaN or infinity. Mark missing values with numpy.ma.masked_invalid.",
        )
        self.observed = None if missing is None else (~missing).astype(np.float32)
        if jnp.iscomplexobj(self.data) and not A.complex_output:
            raise TypeError(f"`{name}` is complex, but `A` gives real values.")

    def _per_datum(
        self, value: Any, name: str, check: Callable[..., Any], typical: Any = None
    ) -> Any:
        """Check one number, or one per datum; those of missing data may be anything."""
        per_datum = not is_expression(value) and np.shape(value) == self.data.shape
        if per_datum and self.observed is not None:
            value = as_inexact(value, name, exact=True)
            value = value.__array_namespace__().where(self.observed > 0, value, 1)
        return fitted(as_parameter(value, name, check, typical=typical), self.data.shape, name)

    def _scale_normaliser(self, width: Any) -> tuple[Term, ...]:
        return scale_normaliser(width**-1, self.counts) if is_expression(width) else ()

    def log_normaliser(self) -> Any:
        """For each datum: its log-density is −(its term's value + this), given all parameters."""
        raise TypeError(f"{type(self).__name__} does not define `log_normaliser`.")

    def total_log_normaliser(self) -> float:
        """Of all the data that were observed."""
        return float(np.sum(np.where(self.counts, self.log_normaliser(), 0), dtype=float))

    def observing(self, mask: np.ndarray) -> Self:
        """The same likelihood of only those data."""
        return replaced(self, observed=(mask & (self.counts > 0)).astype(np.float32))

    def expected_output(self) -> Array:
        """The A(x) that would explain the data best."""
        return self.data

    def with_data(self, data: Array) -> Self:
        """The same likelihood of other, unchecked data; this works under `jit` and `vmap`."""
        return eqx.tree_at(lambda likelihood: likelihood.data, self, data)

    def simulate(self, key: Array, x: Any) -> Array:
        """Data drawn for x, or for a dictionary of values by name; missing ones included."""
        values = x if isinstance(x, Mapping) else {UNNAMED: x}
        if is_expression(self.operator) and not isinstance(x, Mapping):
            names = {symbol.label for symbol in symbols(self.operator)}
            values = dict.fromkeys(names, x) if len(names) == 1 else values
        known = given(self, values)
        for symbol in symbols(known):
            raise ValueError(f"Data cannot be simulated while `{symbol.label}` is unknown.")
        if is_expression(self.operator):
            return known._draw(key, jnp.asarray(known.operator))
        return known._draw(key, known.operator(values[UNNAMED]))

    @abc.abstractmethod
    def _draw(self, key: Array, output: Array) -> Array:
        """Data, where the operator gives `output`."""
