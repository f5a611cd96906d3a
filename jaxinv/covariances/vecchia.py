"""Vecchia's triangular root of a precision: what some earlier neighbours leave unpredicted.

Each prediction comes from the true covariance of the elements that exist, so borders are like any
other place. From coarse to fine, as Guinness advises, a few dozen neighbours serve every scale.
"""

import abc
import math
from collections.abc import Callable, Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jaxinv.covariances.ordering import Ordering
from jaxinv.operators import Operator
from jaxinv.operators.explicit import HostMatrix
from jaxinv.operators.inverses import Inverse
from jaxinv.support.checks import Shape

NUGGET = 1e-8
"""White noise with this share of the variance keeps a very smooth field above float32's grain."""


def regressions(places: np.ndarray, correlations: Iterable[Callable]) -> np.ndarray:
    """For each correlation and kind: the neighbours' weights, and the log of the sd that is left.

    `places` are the neighbours', from the element, and 0 for one that is absent.
    """
    used, points = places.any(-1), np.pad(places, ((0, 0), (0, 1), (0, 0)))
    squares = sum((own[:, None] - own[..., None]) ** 2 for own in np.moveaxis(points, -1, 0))
    distinct, index = np.unique(squares, return_inverse=True)
    ridge = np.eye(used.shape[1]) * np.where(used, NUGGET, 1)[:, None]

    def table(correlation: Callable) -> np.ndarray:
        among = correlation(np.sqrt(distinct))[index]
        matrices = among[:, :-1, :-1] * (used[:, None] & used[..., None]) + ridge
        right = used * among[:, -1, :-1]
        weights = np.linalg.solve(matrices, right[..., None])[..., 0]
        return np.column_stack([weights, np.log(1 + NUGGET - np.vecdot(weights, right)) / 2])

    return np.stack([table(correlation) for correlation in correlations])


class Vecchia(Operator):
    """W = D⁻¹ (I − B), for the predictions B and the sds D that they leave."""

    ordering: Ordering
    table: Any
    """The `regressions`."""
    input_shape: Shape = eqx.field(static=True)
    spacing: tuple[float, ...] = eqx.field(static=True)

    @abc.abstractmethod
    def gram_spectrum(self, grid: Shape) -> Array: ...

    @property
    def output_shape(self) -> Shape:
        return self.input_shape

    @property
    def rank(self) -> int:
        return math.prod(self.input_shape)

    @property
    def log_sds(self) -> Array:
        return jnp.asarray(self.table)[self.ordering.kinds, -1].reshape(self.input_shape)

    def _read(self, elements: Array) -> tuple[Array, Array]:
        """Their neighbours, and those neighbours' weights."""
        kinds = jnp.asarray(self.ordering.kinds).at[elements].get(mode="clip")
        jumps, weights = (
            jnp.asarray(rows).at[kinds].get(mode="promise_in_bounds")
            for rows in (self.ordering.jumps, self.table[:, :-1])
        )
        return elements[:, None] + jumps, weights

    def swept(self, x: Array, *, transposed: bool, inverse: bool) -> Array:
        """(I − B) x, or with the transpose or the inverse. x may have a last axis of columns."""
        columns = x.shape[len(self.input_shape) :]
        flat, sign = x.reshape(self.rank, *columns), 1 if inverse else -1
        plain: Any = {"wrap_negative_indices": False}

        def add(result: Array, elements: Array) -> tuple[Array, None]:
            (neighbours, weights), source = self._read(elements), result if inverse else flat
            weights = sign * (weights[..., None] if columns else weights)
            if transposed:
                own = source.at[elements].get(mode="fill", fill_value=0, **plain)
                return result.at[neighbours].add(weights * own[:, None], **plain), None
            sums = jnp.sum(weights * source.at[neighbours].get(mode="clip", **plain), 1)
            return result.at[elements].add(sums, unique_indices=True, **plain), None

        batches = jnp.asarray(self.ordering.batches)
        return jax.lax.scan(add, flat, batches, reverse=transposed)[0].reshape(x.shape)

    def apply(self, x: Array) -> Array:
        return jnp.exp(-self.log_sds) * self.swept(x, transposed=False, inverse=False)

    def apply_adjoint(self, y: Array) -> Array:
        return self.swept(jnp.exp(-self.log_sds) * y, transposed=True, inverse=False)

    def left_inverse(self) -> Inverse:
        return lambda w: self.swept(jnp.exp(self.log_sds) * w, transposed=False, inverse=True)

    def stored_matrix(self) -> HostMatrix:
        kinds, jumps, _ = map(np.asarray, self.ordering)
        table, elements = np.asarray(self.table, float), np.arange(len(kinds), dtype=np.int32)
        entries = np.exp(-table[:, -1:]) * np.column_stack([-table[:, :-1], np.ones(len(table))])
        columns = elements[:, None] + np.pad(jumps, ((0, 0), (0, 1)))[kinds]
        ends = np.arange(len(kinds) + 1) * entries.shape[1]
        parts = entries[kinds].ravel(), columns.ravel(), ends
        return scipy.sparse.csr_array(parts, (len(kinds),) * 2)
