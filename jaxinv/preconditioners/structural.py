"""Linear changes of variables, x = L w, under which a posterior is nearly round.

(L Lᵀ)⁻¹ is the mass matrix of Hamiltonian Monte Carlo, and the preconditioner of L-BFGS.
"""

import abc
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
import scipy.linalg
import scipy.ndimage
from jax import Array

from jaxinv.energy.terms import Energy, Term, total
from jaxinv.energy.widths import Precisions, is_even, precisions, uneven_scales, wall_precision
from jaxinv.linalg.fourier import from_fourier, to_fourier
from jaxinv.operators.algebra import Composition
from jaxinv.operators.base import Operator
from jaxinv.operators.general import matmul
from jaxinv.support.checks import Shape

_ALWAYS_DENSE = 128
_DENSE_WITHOUT_STRUCTURE = 2500
_LARGEST_JACOBIAN = 10**8


class Metric(eqx.Module):
    shape: Shape = eqx.field(static=True)

    @property
    @abc.abstractmethod
    def latent_shape(self) -> Shape:
        """The shape of w."""

    def encode(self, w: Array) -> Array:
        """w in the basis that `push` and `pull` use; trajectories stay in it."""
        return w

    def decode(self, encoded: Array) -> Array:
        return encoded

    @abc.abstractmethod
    def push(self, encoded: Array) -> Array:
        """L w."""

    @abc.abstractmethod
    def pull(self, gradient: Array) -> Array:
        """Lᵀ g, encoded."""

    @abc.abstractmethod
    def spread(self) -> Array:
        """The sd of each unknown when w is white noise."""

    @abc.abstractmethod
    def refitted(self, moves: np.ndarray, pulls: np.ndarray) -> "Metric":
        """A better metric, given rows of differences between draws and between their gradients.

        It makes both equally large in every direction that it can resolve, which for a
        Gaussian gives the covariance even from chains that have not mixed.
        """


class DenseMetric(Metric):
    factor: Array

    @property
    def latent_shape(self) -> Shape:
        return (len(self.factor),)

    def push(self, encoded: Array) -> Array:
        return matmul(self.factor, encoded).reshape(self.shape)

    def pull(self, gradient: Array) -> Array:
        return matmul(gradient.ravel(), self.factor)

    def spread(self) -> Array:
        return jnp.linalg.norm(self.factor, axis=1).reshape(self.shape)

    def refitted(self, moves: np.ndarray, pulls: np.ndarray) -> "DenseMetric":
        factor = np.asarray(self.factor, np.float64)
        count, size = len(moves), len(factor)
        moves = np.linalg.solve(factor, moves.reshape(count, size).T)
        pulls = factor.T @ pulls.reshape(count, size).T
        if count < 3 * size:  # too few to learn correlations from
            stretch = _balance((moves**2).sum(1), (pulls**2).sum(1))
            factor *= np.exp(scipy.ndimage.gaussian_filter1d(np.log(stretch), size / count))
        else:
            stretch = _balance((moves**2).sum(1), (pulls**2).sum(1))[:, None]
            spread, stiffness = (a @ a.T for a in (moves / stretch, pulls * stretch))
            ridge = (np.trace(spread) / count**2 + 1e-300) * np.eye(size)
            root = _power(stiffness + ridge, 0.5)
            mean_root = np.linalg.solve(root, _power(root @ (spread + ridge) @ root, 0.25))
            factor = factor @ (stretch * mean_root)
        return DenseMetric(self.shape, jnp.asarray(factor.astype(self.factor.dtype)))


class FourierMetric(Metric):
    """L filters by `gain`, cuts `grid` down to `shape`, and scales each pixel if told to."""

    gain: Array
    scales: Array | None
    grid: Shape = eqx.field(static=True)

    @property
    def latent_shape(self) -> Shape:
        return self.grid

    def encode(self, w: Array) -> Array:
        return to_fourier(w, self.grid)

    def decode(self, encoded: Array) -> Array:
        return from_fourier(encoded, self.grid, self.grid)

    def _scaled(self, x: Array) -> Array:
        return x if self.scales is None else self.scales * x

    def push(self, encoded: Array) -> Array:
        return self._scaled(from_fourier(self.gain * encoded, self.grid, self.shape))

    def pull(self, gradient: Array) -> Array:
        return self.gain * to_fourier(self._scaled(gradient), self.grid)

    def spread(self) -> Array:
        return self._scaled(jnp.sqrt(jnp.mean(self.gain**2)))

    def refitted(self, moves: np.ndarray, pulls: np.ndarray) -> "FourierMetric":
        gain, scales = np.asarray(self.gain), None
        if self.scales is not None:
            scales = np.asarray(
                self.scales
            )  # only the correction is smoothed, so spikes stay sharp
            scales = scales * _balance(_local_power(moves / scales), _local_power(pulls * scales))
            scales = (scales / np.exp(np.log(scales).mean())).astype(gain.dtype)
            moves, pulls = moves / scales, pulls * scales
        # A taper keeps the jump between opposite edges from leaking into every frequency.
        taper = math.prod(np.ix_(*(np.hanning(n + 2)[1:-1].astype(gain.dtype) for n in self.shape)))
        powers = [
            sum(np.abs(scipy.fft.rfftn(row * taper, self.grid) * weight) ** 2 for row in rows)
            for rows, weight in ((moves, 1 / gain), (pulls, gain))
        ]
        reach = (400 / len(moves)) ** (1 / gain.ndim) / 3
        modes = ["wrap"] * (gain.ndim - 1) + ["mirror"]
        gain = gain * _balance(
            *(scipy.ndimage.gaussian_filter(p, reach, mode=modes) for p in powers)
        )
        gain = _made_even(gain.astype(self.gain.dtype), self.grid)
        return FourierMetric(self.shape, jnp.asarray(gain), jax.device_put(scales), self.grid)


def _made_even(gain: np.ndarray, grid: Shape) -> np.ndarray:
    """Equal at opposite frequencies, as a real filter's gain must be for L to be real."""
    axes = tuple(range(len(grid) - 1))
    for column in {0, grid[-1] // 2 if grid[-1] % 2 == 0 else 0}:
        plane = gain[..., column]
        gain[..., column] = (plane + np.roll(np.flip(plane), 1, axes)) / 2 if axes else plane
    return gain


def _local_power(rows: np.ndarray) -> np.ndarray:
    """Mean squares, shared with the neighbours in an image that has few rows."""
    power = np.asarray(np.mean(rows**2, axis=0, dtype=np.float64))
    if power.ndim == 1 or len(rows) > 100:
        return power
    return np.exp(scipy.ndimage.gaussian_filter(np.log(power + 1e-300), 0.7))


def _balance(move_power: np.ndarray, pull_power: np.ndarray) -> np.ndarray:
    known = (move_power > 0) & (pull_power > 0)
    ratio = (np.where(known, move_power, 1) / np.where(known, pull_power, 1)) ** 0.25
    return np.where(known, ratio, np.median(ratio[known]) if known.any() else 1)


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (
        vectors * np.maximum(np.abs(values), 1e-14 * np.abs(values).max()) ** exponent @ vectors.T
    )


def floored(spectrum: Array) -> Array:
    """A spectrum that can be inverted, whatever the model leaves unseen."""
    spectrum = jnp.nan_to_num(spectrum, posinf=0)
    return jnp.where(spectrum.max() > 0, spectrum + 1e-8 * spectrum.max(), 1)


def typical_curvature(energy: Energy, x: Array) -> Array:
    return jnp.exp(jnp.log(floored(energy.spectrum(x, energy.grid))).mean())


@jax.jit
def fourier_gain(energy: Energy, x: Array) -> Array:
    return jax.lax.rsqrt(floored(energy.spectrum(x, energy.grid)))


@jax.jit
def _scaled_gain(energy: Energy, x: Array, found: Precisions, scales: Array) -> Array:
    """`fourier_gain` for x / scales, in which each term counts by its share of the diagonal."""

    def spectrum(term: Term, diagonal: Array) -> Array:
        own = term.gram_spectrum(x, energy.grid)
        return jnp.nan_to_num(own / own.mean()) * jnp.mean(scales**2 * diagonal)

    rest = jnp.maximum(found.whole - total(found.by_term), 0)
    flat = jnp.mean(scales**2 * rest) + jnp.zeros_like(to_fourier(x, energy.grid).real)
    return jax.lax.rsqrt(floored(total(map(spectrum, energy.terms, found.by_term), flat)))


@jax.jit
def weighted_jacobian(term: Term, x: Array) -> Array:
    """Rows J with JᵀJ the term's typical Hessian; for an black_box term, the Hessian itself."""
    if term.potential.black_box:
        return jax.jacrev(term.gradient)(x).reshape(x.size, x.size)

    def output(x: Array) -> Array:
        weighted = jnp.sqrt(term.curvature) * term.operator(x)
        return jnp.stack([weighted.real, weighted.imag]) if jnp.iscomplexobj(weighted) else weighted

    return jax.jacfwd(output)(x).reshape(-1, x.size)


def _dense_metric(energy: Energy, x: Array, walls: bool) -> DenseMetric:
    hessian = np.zeros((energy.size, energy.size))
    if walls and energy.bounded:
        hessian += np.diag(np.ravel(wall_precision(energy, x)))
    for term in energy.terms:
        rows = np.nan_to_num(np.asarray(weighted_jacobian(term, x), np.float64), posinf=0, neginf=0)
        if not term.potential.black_box:
            hessian += rows.T @ rows
        elif rows.any():
            hessian += _power((rows + rows.T) / 2, 1)
    diagonal = np.diag(hessian)
    unseen = np.median(diagonal[diagonal > 0]) if diagonal.any() else 1
    hessian += np.diag(np.where(diagonal > 0, 1e-9 * diagonal, unseen))
    factor = scipy.linalg.solve_triangular(scipy.linalg.cholesky(hessian), np.eye(energy.size))
    return DenseMetric(energy.shape, jnp.asarray(factor.astype(x.dtype)))


def _has_structure(operator: Operator) -> bool:
    """Whether a Fourier spectrum describes the operator well."""
    if isinstance(operator, Composition):
        return _has_structure(operator.outer) and _has_structure(operator.inner)
    overrides = type(operator).gram_spectrum is not Operator.gram_spectrum
    return operator.linear and (operator.has_fourier_majorant or overrides)


def is_small(energy: Energy) -> bool:
    """Whether dense linear algebra is the better tool for this model."""
    outputs = max(math.prod(term.operator.output_shape) for term in energy.terms)
    structured = all(_has_structure(term.operator) for term in energy.terms)
    limit = _ALWAYS_DENSE if structured else _DENSE_WITHOUT_STRUCTURE
    return energy.size <= limit and outputs * energy.size <= _LARGEST_JACOBIAN


def structural_metric(energy: Energy, x: Array, *, walls: bool = False) -> Metric:
    """The metric that the model's operators and typical curvatures suggest near x.

    With `walls`, it is for a sampler, whose draws a bound may squeeze.
    """
    if is_small(energy):
        return _dense_metric(energy, x, walls)
    # A black box's curvature at one point is no guide to its widths.
    if not energy.black_box and (not is_even(energy) or (walls and energy.bounded)):
        found = precisions(energy, x)
        if walls and energy.bounded:
            found = found._replace(whole=np.add(found.whole, wall_precision(energy, x)))
        if (scales := uneven_scales(found.whole)) is not None:
            gain = _scaled_gain(energy, x, found, scales)
            return FourierMetric(energy.shape, gain, jnp.asarray(scales), energy.grid)
    return FourierMetric(energy.shape, fourier_gain(energy, x), None, energy.grid)


def with_scales(metric: Metric, wanted: bool, energy: Energy, x: Array) -> Metric:
    """The metric with or without a scale for each element, whatever the values of the model."""
    if not isinstance(metric, FourierMetric) or wanted == (metric.scales is not None):
        return metric
    scales = jnp.asarray(np.ones(energy.shape, x.dtype)) if wanted else None
    return FourierMetric(energy.shape, fourier_gain(energy, x), scales, energy.grid)
