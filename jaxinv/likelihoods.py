"""How data arise from the unknown. A NumPy masked array marks missing data."""

import abc
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv import potentials
from jaxinv.covariances.whitening import Covariance, whiten_covariance
from jaxinv.energy.terms import Term
from jaxinv.expressions.unknown import Unknown
from jaxinv.model.factor import Factor
from jaxinv.operators import Function, Operator
from jaxinv.operators.base import white_noise
from jaxinv.operators.linearity import applied
from jaxinv.support.checks import (
    Shape,
    ShapeLike,
    as_finite,
    as_inexact,
    as_nonnegative,
    as_positive,
    fitted,
    require,
    shaped,
)

__all__ = ["Custom", "Gaussian", "Laplace", "Likelihood", "Poisson", "StudentT", "Transmission"]

_FFT_ROUNDING = 1e-6
"""An FFT turns a rate of exactly 0 into noise of either sign, of this share of the largest."""


class Likelihood(Factor):
    """A factor that fixes the unknown's shape, through its operator."""

    operator: eqx.AbstractVar[Operator]


class Measurement(Likelihood):
    """A likelihood of `data`, of which those not `observed` are missing."""

    operator: Operator
    data: Array
    observed: Any

    @property
    def count(self) -> Any:
        """The number of real values that were observed."""
        seen = self.data.size if self.observed is None else (self.observed > 0).sum()
        return (1 + self.operator.complex_output) * seen

    def _store(self, A: Operator, data: Any, name: str) -> None:
        if not isinstance(A, Operator):
            raise TypeError(
                f"`A` must be an operator, not {type(A).__name__}: "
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

    def _per_datum(self, value: Any, name: str, check: Callable[..., Any]) -> Any:
        """Check one number, or one per datum; those of missing data may be anything."""
        if self.observed is not None and np.shape(value) == self.data.shape:
            value = as_inexact(value, name, exact=True)
            value = value.__array_namespace__().where(self.observed > 0, value, 1)
        return fitted(check(value, name, exact=True), self.data.shape, name)

    def _level(self, value: Any, name: str) -> Array | Unknown:
        """Check a noise level, which may be unknown."""
        if isinstance(value, Unknown):
            return value.replace(name=value.name or name).counting(self.count)
        return self._per_datum(value, name, as_positive)

    def expected_output(self) -> Array:
        """The A(x) that would explain the data best."""
        return self.data

    def with_data(self, data: Array) -> Self:
        """The same likelihood of other, unchecked data; this works under `jit` and `vmap`."""
        return eqx.tree_at(lambda likelihood: likelihood.data, self, data)

    @abc.abstractmethod
    def simulate(self, key: Array, x: Any) -> Array:
        """Data drawn for the unknown x, missing ones included."""


def _known(parameter: Array | Unknown) -> Array:
    if isinstance(parameter, Unknown):
        raise ValueError(f"Data cannot be simulated while `{parameter.label}` is unknown.")
    return parameter


class Gaussian(Measurement):
    """Gaussian noise: Σ (A(x) + mean − data)² / (2 sd²), or ½ rᵀ covariance⁻¹ r.

    `sd` is one number, one per datum, or `Unknown()`; in complex data each part has it.
    `covariance` is over the flattened data: dense, sparse or an operator.
    """

    sd: Array | Unknown | None
    covariance: Covariance | None
    mean: Array

    def __init__(
        self, A: Operator, data: Any, *, sd: Any = None, covariance: Any = None, mean: Any = 0
    ) -> None:
        if (sd is None) == (covariance is None):
            raise ValueError("Give exactly one of `sd` and `covariance`.")
        self._store(A, data, "data")
        self.mean = self._per_datum(mean, "mean", as_finite)
        self.sd = None if sd is None else self._level(sd, "sd")
        self.covariance = None
        if covariance is not None:
            self.covariance = whiten_covariance(covariance, A.output_shape, self.observed)

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        offset = self.mean - self.data
        if self.covariance is not None:
            whiten = self.covariance.whiten
            return (
                Term(potentials.Square(), whiten @ self.operator, offset=applied(whiten, offset)),
            )
        term = Term(potentials.Square(), self.operator, offset=offset, weight=self.observed)
        return (term.scaled_by(self.sd, -1),)  # type: ignore[arg-type]

    def simulate(self, key: Array, x: Any) -> Array:
        expected = self.operator(x) + self.mean
        if self.covariance is not None:
            return expected + self.covariance.sample(key, expected)
        return expected + _known(self.sd) * white_noise(key, expected)  # type: ignore[arg-type]


class _Robust(Measurement):
    """Additive noise with heavy tails."""

    scale: Array | Unknown

    def _store_scaled(self, A: Operator, data: Any, scale: Any) -> None:
        self._store(A, data, "data")
        if A.complex_output:
            raise TypeError(f"{type(self).__name__} noise is for real data; use Gaussian.")
        self.scale = self._level(scale, "scale")

    def _terms(self, potential: potentials.Potential) -> tuple[Term, ...]:
        term = Term(potential, self.operator, offset=-self.data, weight=self.observed)
        return (term.scaled_by(self.scale, -1),)


class Laplace(_Robust):
    """Noise with outliers: Σ |A(x) − data| / scale."""

    def __init__(self, A: Operator, data: Any, *, scale: Any) -> None:
        self._store_scaled(A, data, scale)

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        return self._terms(potentials.Absolute())

    def simulate(self, key: Array, x: Any) -> Array:
        return self.operator(x) + _known(self.scale) * jax.random.laplace(key, self.data.shape)


class StudentT(_Robust):
    """Noise with gross outliers: Σ (df + 1)/2 · log(1 + ((A(x) − data) / scale)² / df)."""

    df: Array

    def __init__(self, A: Operator, data: Any, *, scale: Any, df: Any) -> None:
        self._store_scaled(A, data, scale)
        self.df = self._per_datum(df, "df", as_positive)

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        return self._terms(potentials.Student(self.df))

    def simulate(self, key: Array, x: Any) -> Array:
        return self.operator(x) + _known(self.scale) * jax.random.t(key, self.df, self.data.shape)


class _Counting(Measurement):
    def _store_counts(self, A: Operator, counts: Any) -> None:
        self._store(A, counts, "counts")
        as_nonnegative(self.data, "counts", exact=True)
        if A.complex_output:
            raise TypeError("`A` gives complex values, which cannot be rates of counts.")

    @staticmethod
    def _draw(key: Array, rate: Array) -> Array:
        return jax.random.poisson(key, jnp.maximum(rate, 0)).astype(rate.dtype)


class Poisson(_Counting):
    """Photon counts: Σ (λ − counts · log λ), with the rate λ = A(x) + background."""

    background: Array

    def __init__(self, A: Operator, counts: Any, *, background: Any = 0) -> None:
        self._store_counts(A, counts)
        self.background = self._per_datum(background, "background", as_nonnegative)

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        potential = potentials.Counts(self.data, 0.0 if self.operator.pointwise else _FFT_ROUNDING)
        return (Term(potential, self.operator, offset=self.background, weight=self.observed),)

    def simulate(self, key: Array, x: Any) -> Array:
        return self._draw(key, self.operator(x) + self.background)


class Transmission(_Counting):
    """Counts behind an absorber: Poisson with the rate λ = blank · exp(−A(x))."""

    blank: Array

    def __init__(self, A: Operator, counts: Any, *, blank: Any) -> None:
        self._store_counts(A, counts)
        self.blank = self._per_datum(blank, "blank", as_positive)

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        potential = potentials.AttenuatedCounts(self.data, self.blank)
        return (Term(potential, self.operator, weight=self.observed),)

    def simulate(self, key: Array, x: Any) -> Array:
        return self._draw(key, self.blank * jnp.exp(-self.operator(x)))

    def expected_output(self) -> Array:
        return jnp.log(self.blank / (self.data + 0.5))


class Custom(Likelihood):
    """Any differentiable JAX function `log_density` of an unknown of the given shape.

    It may return an array of summands, which keeps float32 accurate for large unknowns.
    """

    operator: Function

    def __init__(self, log_density: Callable[[Array], Array], shape: ShapeLike) -> None:
        if not callable(log_density):
            raise TypeError("`log_density` must be a function of x.")
        self.operator = Function(log_density, shape)

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        return (Term(potentials.Negative(), self.operator),)
