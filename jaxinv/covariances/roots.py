"""The operators in which square roots of large covariances and precisions are kept."""

import functools
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jaxinv.linalg.fourier import from_fourier, to_fourier
from jaxinv.operators.base import Operator
from jaxinv.operators.explicit import HostMatrix
from jaxinv.operators.general import matmul
from jaxinv.operators.transposed import with_transpose
from jaxinv.support.checks import Shape


class _Endomorphism(Operator):
    input_shape: Shape = eqx.field(static=True)

    @property
    def output_shape(self) -> Shape:
        return self.input_shape


class Reshaped(Operator):
    """`operator`, taking its input in another shape of the same size."""

    operator: Operator
    input_shape: Shape = eqx.field(static=True)
    known_rank: int | None = eqx.field(static=True, default=None)

    @property
    def output_shape(self) -> Shape:
        return self.operator.output_shape

    @property
    def rank(self) -> int | None:
        return self.known_rank

    def normalised(self) -> tuple[Operator, float]:
        operator, gain = self.operator.normalised()
        return Reshaped(operator, self.input_shape, self.known_rank), gain

    def apply(self, x: Array) -> Array:
        return self.operator(x.reshape(self.operator.input_shape))

    def apply_adjoint(self, y: Array) -> Array:
        return self.operator.adjoint(y).reshape(self.input_shape)

    def stored_matrix(self) -> HostMatrix | None:
        return self.operator.stored_matrix()


class Filter(_Endomorphism):
    """Multiplies the half spectrum by a real, even `gain`."""

    proportional_to = "gain"

    gain: Array
    invertible: bool = eqx.field(static=True)

    def apply(self, x: Array) -> Array:
        return from_fourier(self.gain * to_fourier(x, x.shape), x.shape, x.shape)

    def apply_adjoint(self, y: Array) -> Array:
        return self.apply(y)

    @property
    def circulant(self) -> bool:
        return True

    @property
    def shift_invariant(self) -> bool:
        return True

    @property
    def rank(self) -> int | None:
        return math.prod(self.input_shape) if self.invertible else None

    def gram_spectrum(self, grid: Shape) -> Array:
        return self.gain**2 if grid == self.input_shape else super().gram_spectrum(grid)


class LowRankUpdate(_Endomorphism):
    """I + basis diag(gains) basisᵀ."""

    basis: Array
    gains: Array

    def apply(self, x: Array) -> Array:
        return x + matmul(self.basis, self.gains * matmul(x, self.basis))

    def apply_adjoint(self, y: Array) -> Array:
        return self.apply(y)


def chebyshev_series(mapped: Callable[[Array], Array], coefficients: Array, x: Array) -> Array:
    """Σ cₖ Tₖ(M) x by Clenshaw's recurrence, for a symmetric M with its spectrum in [−1, 1]."""

    def clenshaw(pair: tuple[Array, Array], coefficient: Array) -> tuple[tuple, None]:
        return (coefficient * x + 2 * mapped(pair[0]) - pair[1], pair[0]), None

    start = coefficients[-1] * x, jnp.zeros_like(x)
    (last, before), _ = jax.lax.scan(clenshaw, start, coefficients[-2:0:-1])
    return coefficients[0] * x + mapped(last) - before


class Chebyshev(_Endomorphism):
    """A Chebyshev series in a symmetric operator, whose spectrum lies within centre ± radius."""

    operator: Operator
    coefficients: Array
    centre: Array
    radius: Array

    def _series(self, x: Array) -> Array:
        def mapped(v: Array) -> Array:
            return (self.operator(v) - self.centre * v) / self.radius

        return chebyshev_series(mapped, self.coefficients, x)

    def apply(self, x: Array) -> Array:
        return self._series(x)

    def apply_adjoint(self, y: Array) -> Array:
        return self._series(y)


def _substitute(transposed: bool, *arrays: Array) -> np.ndarray:
    entries, rows, starts, right = map(np.array, arrays)
    size = right.shape[-1]
    entries, rows, starts = (a.reshape(a.shape[-1]) for a in (entries, rows, starts))
    lower = scipy.sparse.csc_array((entries.astype(float), rows, starts), (size, size))
    solved = scipy.sparse.linalg.spsolve_triangular(
        lower.T if transposed else lower,
        right.reshape(-1, size).T.astype(float),
        lower=not transposed,
        overwrite_A=True,
        unit_diagonal=True,
    )
    return solved.T.reshape(right.shape).astype(right.dtype)


class TriangularSolve(_Endomorphism):
    """L⁻¹ x, for a sparse lower triangle L with ones on its diagonal.

    Substitution is sequential, so it runs on the host, in float64.
    """

    columns: tuple[Array, Array, Array]
    """L in SciPy's compressed-column layout."""

    def _solve(self, transposed: bool, x: Array) -> Array:
        return jax.pure_callback(
            functools.partial(_substitute, transposed),
            jax.ShapeDtypeStruct(x.shape, x.dtype),
            *self.columns,
            x,
            vmap_method="expand_dims",
        )

    def _either_way(self, transposed: bool, x: Array) -> Array:
        this, other = (functools.partial(self._solve, way) for way in (transposed, not transposed))
        return with_transpose(this, other, x, x.shape)

    def apply(self, x: Array) -> Array:
        return self._either_way(False, x)

    def apply_adjoint(self, y: Array) -> Array:
        return self._either_way(True, y)
