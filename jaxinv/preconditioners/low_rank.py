"""The Hessian as the priors' plus a term of low rank, where the data inform few directions.

Its rank does not grow as a grid is refined (Flath et al., Bui-Thanh et al.).
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.fitting import is_measured
from jaxinv.energy.linearisation import (
    BATCH,
    counted_values,
    firmness,
    jacobian_images,
    jacobian_rows,
)
from jaxinv.energy.terms import Energy
from jaxinv.energy.widths import signs
from jaxinv.operators.algebra import has_structure
from jaxinv.operators.general import matmul
from jaxinv.preconditioners.bases import Basis
from jaxinv.preconditioners.preconditioner import Preconditioner
from jaxinv.preconditioners.prior_roots import PriorRoot, prior_blocks, triangular_root
from jaxinv.support.precision import placed

_MOST_ROWS, _MOST_ENTRIES = 512, 2**26
_FEW_ELEMENTS = 128
_MOST_SEARCHED = 2**16
"""Beyond so many elements, a vain search among many data would cost more than a solve."""
_VAGUE = 100
"""An element without a prior is given this many times the width that the data alone leave it."""


class Informed(NamedTuple):
    """`rows`ᵀ `rows` stands for the likelihoods' Hessian, while they have this `firmness`."""

    rows: Array
    firmness: Array
    vague: Array


class LowRankBasis(Basis):
    """x = L S w, for the priors' root L, and S Sᵀ = (I + AᵀA)⁻¹ with A = `rows` L.

    S is Andrews's square root, which needs only the Cholesky factor C of I + A Aᵀ.
    """

    root: PriorRoot
    sights: Array
    """Aᵀ."""
    lower: Array
    mixing: Array
    """S = I − Aᵀ mixing A."""

    @classmethod
    def of(cls, energy: Energy, informed: Informed) -> Self:
        """For any values of the model's parameters."""
        root = PriorRoot.of(energy, informed.vague)
        ratio = firmness(energy.only(is_measured)) / informed.firmness
        sights, eye = ratio * root.adjoint(informed.rows.T), jnp.eye(len(informed.rows))
        lower = jnp.linalg.cholesky(eye + matmul(sights.T, sights))
        first = jax.scipy.linalg.solve_triangular(lower + eye, eye, lower=True)
        mixing = jax.scipy.linalg.solve_triangular(lower, first, trans=1, lower=True)
        return cls(energy.shape, root, sights, lower, mixing)

    @property
    def coordinate_shape(self) -> tuple[int]:
        return (len(self.sights),)

    def encode(self, white: Array) -> Array:
        return white

    def decode(self, coordinates: Array) -> Array:
        return coordinates

    def shrunk(self, white: Array, mixing: Array) -> Array:
        return white - matmul(self.sights, matmul(mixing, matmul(white, self.sights)))

    def point(self, coordinates: Array) -> Array:
        return self.root.colour(self.shrunk(coordinates, self.mixing)).reshape(self.shape)

    def of_gradient(self, gradient: Array) -> Array:
        return self.shrunk(self.root.adjoint(gradient.ravel()), self.mixing.T)

    def coordinates(self, x: Array) -> Array:
        return self.shrunk(self.root.whiten(x.ravel()), -matmul(self.mixing.T, self.lower))

    def spread(self) -> Array:
        def draw(number: Array) -> Array:
            return self.point(signs(number, self.root.sds))

        return jnp.sqrt(jnp.mean(jax.lax.map(draw, jnp.arange(16)) ** 2, 0))

    def log_volumes(self) -> Array:
        """Terms whose sum is log det(L S)."""
        return jnp.concatenate([jnp.log(self.root.sds), -jnp.log(jnp.diagonal(self.lower))])


def has_exact_root(energy: Energy) -> bool:
    return any(map(triangular_root, prior_blocks(energy)))


def _most_rows(energy: Energy) -> int:
    return min(_MOST_ROWS, _MOST_ENTRIES // energy.size)


def has_few_data(energy: Energy) -> bool:
    """Whether the whole Jacobian is affordable."""
    most = _most_rows(energy)
    most = most if has_exact_root(energy) else min(most, energy.size // 2)
    return bool(counted_values(energy.only(is_measured)).sum() <= most)


def may_have_low_rank(energy: Energy) -> bool:
    """Other linear models are better served by their spectra."""
    measured, believed = energy.only(is_measured), energy.without(is_measured)
    if energy.black_box or not measured.terms or not believed.linear:
        return False

    def has_root(block: Energy) -> bool:
        structured = all(has_structure(term.operator) for term in block.terms)
        return block.size <= _FEW_ELEMENTS or (
            bool(block.terms) and structured and not block.bounded
        )

    if has_exact_root(energy):
        wanted = energy.size <= _MOST_SEARCHED or has_few_data(energy)
    else:
        wanted = not measured.linear and energy.size > _FEW_ELEMENTS and has_few_data(energy)
    return wanted and all(map(has_root, prior_blocks(energy)))


@jax.jit
def _sights(energy: Energy, vague: Array, rows: Array) -> tuple[Array, Array]:
    return PriorRoot.of(energy, vague).adjoint(rows.T), firmness(energy.only(is_measured))


def principal(energy: Energy, rows: np.ndarray, count: int) -> tuple[Informed, np.ndarray]:
    """So many rows that are orthogonal in white coordinates, and all the eigenvalues, falling.

    With those, float32's Cholesky factor is accurate whatever the range of the eigenvalues.
    """
    batches = rows.reshape(-1, BATCH, rows.shape[1])
    sizes = np.linalg.norm(rows, axis=0).reshape(energy.shape)
    vague = placed(_VAGUE / np.where(sizes > 0, sizes, _VAGUE))
    columns, firmnesses = zip(*(_sights(energy, vague, batch) for batch in batches), strict=True)
    sights = np.concatenate(columns, 1, dtype=float)
    values, vectors = np.linalg.eigh(sights.T @ sights)
    turned = vectors[:, ::-1][:, :count].T @ rows
    return Informed(placed(turned), firmnesses[0], vague), values[::-1]


@jax.jit
def prior_draws(energy: Energy, noise: Array) -> Array:
    return PriorRoot.of(energy, jnp.ones(energy.shape)).colour(noise).T


def whole_jacobian(energy: Energy, x: Array) -> Informed:
    measured = energy.only(is_measured)
    counted = counted_values(measured)
    probes = np.zeros((-(-max(counted.sum(), 1) // BATCH) * BATCH, len(counted)), x.dtype)
    probes[np.arange(counted.sum()), np.flatnonzero(counted)] = 1
    return principal(energy, jacobian_rows(measured, x, probes), len(probes))[0]


def informed_at(
    energy: Energy, x: Array, negligible: float = 1.0, *, insist: bool = False
) -> Informed | None:
    """None if many directions have eigenvalues, over the priors', above `negligible`.

    `insist` takes as many as are affordable. With many data, the directions are found by Halko,
    Martinsson and Tropp's randomised method.
    """
    if not may_have_low_rank(energy):
        return None
    if has_few_data(energy):
        return whole_jacobian(energy, x)
    measured = energy.only(is_measured)
    counted = counted_values(measured)
    rng, most = np.random.default_rng(0), max(min(_most_rows(energy), energy.size), 2 * BATCH)
    probes, rows = np.zeros((0, len(counted))), np.zeros((0, energy.size), x.dtype)
    while (count := max(len(rows), 2 * BATCH)) + len(rows) <= most:
        noise = rng.standard_normal((count // BATCH, energy.size, BATCH), x.dtype)
        draws = np.concatenate([prior_draws(energy, batch) for batch in noise])
        images = np.concatenate([probes, jacobian_images(measured, x, draws)])
        probes = np.linalg.qr(images.T)[0].T
        rows = np.concatenate([rows, jacobian_rows(measured, x, probes[len(rows) :])])
        informed, values = principal(energy, rows, len(rows))
        # The last quarter is underestimated, and serves as oversampling.
        early, late = values[[3 * len(rows) // 8, 3 * len(rows) // 4]]
        if late < negligible:
            return informed
        if not insist and late * (late / early) ** (1.5 * np.log2(most / len(rows))) > negligible:
            break
    return informed if insist else None


@jax.jit
def low_rank(energy: Energy, informed: Informed) -> Preconditioner:
    return Preconditioner(LowRankBasis.of(energy, informed), jnp.ones(()))
