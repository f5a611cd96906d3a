"""How data arise from the variables. A NumPy masked array marks missing data."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from jaxinv import potentials
from jaxinv.covariances.whitening import Covariance, whiten_covariance
from jaxinv.energy.terms import Term
from jaxinv.expressions.algebra import Applied, apply, is_expression
from jaxinv.model.likelihood import Likelihood, Measurement
from jaxinv.operators import Function, Operator
from jaxinv.operators.base import white_noise
from jaxinv.operators.linearity import applied
from jaxinv.support.checks import Shape, ShapeLike, as_finite, as_nonnegative, as_positive
from jaxinv.support.pytree import as_pytree_function
from jaxinv.support.summands import Summands

__all__ = ["Custom", "Gaussian", "Laplace", "Likelihood", "Poisson", "StudentT", "Transmission"]

_FFT_ROUNDING = 1e-6
"""An FFT turns a rate of exactly 0 into noise of either sign, of this share of the largest."""
_TYPICAL_DF = 4.0
"""The usual choice for robust regression."""


class Gaussian(Measurement):
    """Gaussian noise: Σ (A(x) + mean − data)² / (2 sd²), or ½ rᵀ covariance⁻¹ r.

    `sd` is one number, one per datum, or `Unknown()`; in complex data each part has it.
    `covariance` is over the flattened data: dense, sparse or an operator.
    """

    sd: Any
    covariance: Covariance | None
    mean: Any

    def __init__(
        self, A: Any, data: Any, *, sd: Any = None, covariance: Any = None, mean: Any = 0
    ) -> None:
        if (sd is None) == (covariance is None):
            raise ValueError("Give exactly one of `sd` and `covariance`.")
        self._store(A, data, "data")
        self.mean = self._per_datum(mean, "mean", as_finite)
        self.sd = None if sd is None else self._per_datum(sd, "sd", as_positive)
        self.covariance = None
        if covariance is not None:
            self.covariance = whiten_covariance(covariance, A.output_shape, self.observed)

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        square, offset = potentials.Square(), self.mean - self.data
        if self.covariance is None:
            return (Term(square, self.operator, self.sd**-1, offset, self.observed),)
        whiten = self.covariance.whiten
        offset = (Applied if is_expression(offset) else applied)(whiten, offset)
        return (Term(square, whiten @ self.operator, offset=offset),)

    def normalisers(self, shape: Shape) -> tuple[Term, ...]:
        return self._scale_normaliser(self.sd)

    def log_normaliser(self) -> Any:
        if self.covariance is not None:
            raise ValueError("Under a `covariance`, one datum has no density of its own.")
        return (1 + self.operator.complex_output) * (np.log(self.sd) + np.log(2 * np.pi) / 2)

    def total_log_normaliser(self) -> float:
        if self.covariance is None:
            return super().total_log_normaliser()
        if (log_determinant := self.covariance.log_determinant) is None:
            raise ValueError(
                "The evidence needs the determinant of `covariance`: give it as a matrix."
            )
        parts = 1 + self.operator.complex_output
        return float(self.count * np.log(2 * np.pi) + parts * float(log_determinant)) / 2

    def _draw(self, key: Array, output: Array) -> Array:
        expected = output + self.mean
        if self.covariance is not None:
            return expected + self.covariance.sample(key, expected)
        return expected + self.sd * white_noise(key, expected)


class _Robust(Measurement):
    """Additive noise with heavy tails."""

    scale: Any

    def _store_scaled(self, A: Any, data: Any, scale: Any) -> None:
        self._store(A, data, "data")
        if A.complex_output:
            raise TypeError(f"{type(self).__name__} noise is for real data; use Gaussian.")
        self.scale = self._per_datum(scale, "scale", as_positive)

    def _terms(self, potential: potentials.Potential) -> tuple[Term, ...]:
        return (Term(potential, self.operator, self.scale**-1, -self.data, self.observed),)

    def normalisers(self, shape: Shape) -> tuple[Term, ...]:
        return self._scale_normaliser(self.scale)


class Laplace(_Robust):
    """Noise with outliers: Σ |A(x) − data| / scale."""

    def __init__(self, A: Any, data: Any, *, scale: Any) -> None:
        self._store_scaled(A, data, scale)

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        return self._terms(potentials.Absolute())

    def log_normaliser(self) -> Any:
        return np.log(2 * self.scale)

    def _draw(self, key: Array, output: Array) -> Array:
        return output + self.scale * jax.random.laplace(key, self.data.shape)


def _student_log_height(df: Array) -> Array:
    """Of the density at 0. Above 30 the two log-gammas cancel, and their series does not."""
    few = jax.scipy.special.gammaln((df + 1) / 2) - jax.scipy.special.gammaln(df / 2)
    return jnp.where(df < 30, few - jnp.log(df / 2) / 2, (1 / (6 * df**2) - 1) / (4 * df))


class StudentT(_Robust):
    """Noise with gross outliers: Σ (df + 1)/2 · log(1 + ((A(x) − data) / scale)² / df)."""

    df: Any

    def __init__(self, A: Any, data: Any, *, scale: Any, df: Any) -> None:
        self._store_scaled(A, data, scale)
        self.df = self._per_datum(df, "df", as_positive, _TYPICAL_DF)

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        return self._terms(potentials.Student(self.df))

    def log_normaliser(self) -> Any:
        return np.log(self.scale * self.df**0.5) + scipy.special.betaln(0.5, self.df / 2)

    def normalisers(self, shape: Shape) -> tuple[Term, ...]:
        if not is_expression(self.df):
            return super().normalisers(shape)
        counts = self.counts if self.df.shape else self.count
        height = Term(
            potentials.Negative(), apply(_student_log_height, self.df), weight=1.0 * counts
        )
        return (*super().normalisers(shape), height)

    def _draw(self, key: Array, output: Array) -> Array:
        return output + self.scale * jax.random.t(key, self.df, self.data.shape)


class _Counting(Measurement):
    def _store_counts(self, A: Any, counts: Any) -> None:
        self._store(A, counts, "counts")
        as_nonnegative(self.data, "counts", exact=True)
        if A.complex_output:
            raise TypeError("`A` gives complex values, which cannot be rates of counts.")

    def log_normaliser(self) -> Any:
        return scipy.special.gammaln(self.data + 1)

    @staticmethod
    def _counted(key: Array, rate: Array) -> Array:
        return jax.random.poisson(key, jnp.maximum(rate, 0)).astype(rate.dtype)


class Poisson(_Counting):
    """Photon counts: Σ (λ − counts · log λ), with the rate λ = A(x) + background."""

    background: Any

    def __init__(self, A: Any, counts: Any, *, background: Any = 0) -> None:
        self._store_counts(A, counts)
        self.background = self._per_datum(background, "background", as_nonnegative)

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        exact = isinstance(self.operator, Operator) and self.operator.pointwise
        potential = potentials.Counts(self.data, 0.0 if exact else _FFT_ROUNDING)
        return (Term(potential, self.operator, offset=self.background, weight=self.observed),)

    def _draw(self, key: Array, output: Array) -> Array:
        return self._counted(key, output + self.background)


class Transmission(_Counting):
    """Counts behind an absorber: Poisson with the rate λ = blank · exp(−A(x))."""

    blank: Any

    def __init__(self, A: Any, counts: Any, *, blank: Any) -> None:
        self._store_counts(A, counts)
        self.blank = self._per_datum(blank, "blank", as_positive, self._brightest)

    @property
    def _brightest(self) -> Any:
        return self.data.max() + 1

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        potential, offset = potentials.AttenuatedCounts(self.data, self.blank), None
        if is_expression(self.blank):  # as an offset, its changes are not lost to rounding
            potential = potentials.AttenuatedCounts(self.data, self._brightest)
            offset = -apply(jnp.log, self.blank / self._brightest)
        return (Term(potential, self.operator, offset=offset, weight=self.observed),)

    def _draw(self, key: Array, output: Array) -> Array:
        return self._counted(key, self.blank * jnp.exp(-output))

    def expected_output(self) -> Array:
        blank = self._brightest if is_expression(self.blank) else self.blank
        return jnp.log(blank / (self.data + 0.5))


class Custom(Likelihood):
    """Any differentiable JAX function `log_density` of a variable; it may return summands."""

    operator: Function

    def __init__(self, log_density: Callable[[Array], Array], shape: ShapeLike) -> None:
        self.operator = Function(Summands(as_pytree_function(log_density, "log_density")), shape)

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        return (Term(potentials.Negative(), self.operator),)
