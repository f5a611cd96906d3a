"""Posteriors in float64 by quadrature, forward–backward and sparse solves. None uses jaxinv."""

import functools
from typing import NamedTuple

import numpy as np
import scipy.signal
import scipy.sparse
import scipy.sparse.linalg


class Marginals(NamedTuple):
    """NaN where an element's value was not computed."""

    mean: np.ndarray
    std: np.ndarray
    kurtosis: np.ndarray
    reach: np.ndarray
    """How far from the mean a draw lies less than once in 10¹¹ times."""


def _marginals(points, masses):
    masses = masses / masses.sum(-1, keepdims=True)
    mean = (points * masses).sum(-1)
    squares = (points - mean[..., None]) ** 2
    variance = (squares * masses).sum(-1)
    beyond = np.minimum(masses.cumsum(-1), masses[..., ::-1].cumsum(-1)[..., ::-1])
    reach = np.sqrt(np.max(squares, -1, where=beyond > 1e-11, initial=0))
    return Marginals(mean, variance**0.5, (squares**2 * masses).sum(-1) / variance**2, reach)


def quadrature(energy, landmarks, lower, upper):
    """Marginals and least energies of independent elements; `energy` takes a row for each.

    The points crowd geometrically about each element's landmarks, to resolve spikes and walls.
    """
    steps = np.geomspace(1e-9, 1e9, 2500)
    steps = np.concatenate([-steps, [0], steps])
    points = np.hstack([mark[:, None] + steps for mark in np.broadcast_arrays(*landmarks)])
    points = np.sort(np.clip(points, lower, upper))
    with np.errstate(all="ignore"):
        values = np.nan_to_num(energy(points), nan=np.inf, posinf=np.inf)
    least = values.min(1)
    masses = np.exp(least[:, None] - values) * np.gradient(points, axis=1)
    return _marginals(points, masses), least


def forward_backward(grid, site_energy, sites, spread):
    """Marginals of a chain on an even grid; `spread` convolves with the density of a step."""
    edges = np.ones(grid.size)
    edges[[0, -1]] = 0.5
    own = np.array([site_energy(site) for site in range(sites)])
    own = np.exp(own.min(1, keepdims=True) - own) * edges
    masses = own.copy()
    for order in (range(sites), reversed(range(sites))):
        message = np.ones(grid.size)
        for site in order:
            masses[site] *= message
            message = spread(message * own[site])
            message /= message.max()
    return _marginals(grid, masses)


def laplace_steps(alpha, grid):
    decay = [1, -np.exp(-alpha * (grid[1] - grid[0]))]

    def spread(mass):
        up, down = (scipy.signal.lfilter([1], decay, row) for row in (mass, mass[::-1]))
        return up + down[::-1] - mass

    return spread


def cauchy_steps(alpha, grid):
    kernel = 1 / (1 + (alpha * (grid[1] - grid[0]) * np.arange(1 - grid.size, grid.size)) ** 2)
    return lambda mass: scipy.signal.fftconvolve(kernel, mass, "valid")


def difference_matrix(shape):
    def along(axis):
        factors = [scipy.sparse.eye_array(n, format="csr") for n in shape]
        factors[axis] = factors[axis][1:] - factors[axis][:-1]
        return factors[0] if len(shape) == 1 else scipy.sparse.kron(*factors)

    return scipy.sparse.vstack([along(axis) for axis in range(len(shape))], format="csr")


def blur_matrix(psf, shape, boundary):
    """Of `scipy.ndimage.convolve`, for a PSF with odd sides."""
    mode = {"periodic": "wrap", "reflect": "symmetric"}[boundary]
    index = np.pad(
        np.arange(np.prod(shape)).reshape(shape), [(k // 2,) * 2 for k in psf.shape], mode
    )
    windows = np.lib.stride_tricks.sliding_window_view(index, psf.shape)
    rows = np.repeat(np.arange(np.prod(shape)), psf.size)
    entries = np.tile(psf[::-1, ::-1].ravel(), np.prod(shape))
    return scipy.sparse.csr_array((entries, (rows, windows.ravel())))


def gaussian(precision, pull, elements):
    """The whole mean, and the sd of the given elements."""
    factors = scipy.sparse.linalg.splu(precision.tocsc(), "MMD_AT_PLUS_A")
    units = np.zeros((len(pull), len(elements)))
    units[elements, np.arange(len(elements))] = 1
    std = np.full(len(pull), np.nan)
    std[elements] = np.sqrt((units * factors.solve(units)).sum(0))
    return Marginals(factors.solve(pull), std, np.full(len(pull), 3.0), 6.7 * std)


class Waves:
    """A periodic Gaussian blur of a field under α Σ (Dx)², where each frequency stands alone."""

    def __init__(self, shape, psf_shape):
        self.shape, self.offsets = shape, [np.arange(k) - k // 2 for k in psf_shape]
        self.angles = [2 * np.pi * np.fft.fftfreq(n) for n in shape]
        self.roughness = sum(np.ix_(*(2 - 2 * np.cos(angle) for angle in self.angles))).ravel()

    def transfer(self, width):
        profiles = (np.exp(-((offset / width) ** 2) / 2) for offset in self.offsets)
        triples = zip(profiles, self.offsets, self.angles, strict=True)
        lines = (np.cos(np.outer(angle, o)) @ p / p.sum() for p, o, angle in triples)
        return functools.reduce(np.multiply.outer, lines).ravel()

    def _image(self, spectrum):
        return np.fft.ifftn(spectrum.reshape(self.shape), norm="ortho").real

    def simulated(self, rng, width, sd, alpha):
        white = np.fft.fftn(rng.normal(size=self.shape), norm="ortho").ravel()
        x = white / np.sqrt(2 * alpha * np.where(self.roughness > 0, self.roughness, np.inf))
        return self._image(self.transfer(width) * x) + sd * rng.normal(size=self.shape)

    def _log_evidence(self, powers, width, sds, alphas):
        """The level of x is flat, so the data's own level says nothing."""
        signal = (self.transfer(width)[1:] ** 2 / (2 * self.roughness[1:])) / alphas[:, None]
        variances = signal + sds[:, None, None] ** 2
        return -(np.log(variances) + powers[1:] / variances).sum(-1) / 2

    def marginals(self, y, medians, log_sd, points=33):
        """Of x, the width, sd and α under log-normal priors, on a grid that closes in on them."""
        spectrum = np.fft.fftn(y, norm="ortho").ravel()
        ends = np.log(medians)[:, None] + 7 * log_sd * np.array([-1, 1])
        for _ in range(30):
            axes = np.linspace(*ends.T, points).T
            widths, sds, alphas = np.exp(axes)
            logs = np.array(
                [self._log_evidence(abs(spectrum) ** 2, w, sds, alphas) for w in widths]
            )
            logs -= sum(np.ix_(*((axes - np.log(medians)[:, None]) / log_sd) ** 2)) / 2
            held = np.argwhere(logs > logs.max() - 16)
            edges = np.stack([held.min(0), held.max(0)], 1)
            # A coarse grid may miss a thin ridge's top, so one that cuts the mass must grow again.
            cut = edges == [0, points - 1]
            if not cut.any() and np.ptp(edges, axis=1).min() > 0.7 * points:
                break
            edges += np.where(cut, points // 3, 2) * [-1, 1]
            ends = axes[:, :1] + edges * np.diff(axes[:, :2])
        masses = np.exp(logs - logs.max())
        of_parameters = _marginals(
            np.exp(axes), np.array([np.einsum(f"ijk->{axis}", masses) for axis in "ijk"])
        )
        means, variance, count = [], 0, 2000
        picks = np.searchsorted(masses.cumsum(), masses.sum() * (np.arange(count) + 0.5) / count)
        for i, j, k in np.transpose(np.unravel_index(picks, masses.shape)):
            gain = self.transfer(widths[i]) / sds[j]
            precision = gain**2 + 2 * alphas[k] * self.roughness
            means.append(self._image(gain / sds[j] * spectrum / precision).ravel())
            variance += np.mean(1 / precision) / count
        std = np.sqrt(variance + np.var(means, 0))
        # A mixture of Gaussians has heavier tails than one; this allows for them.
        of_x = np.mean(means, 0), std, np.full(y.size, 4.0), 9 * std
        return Marginals(*map(np.concatenate, zip(of_x, of_parameters, strict=True)))
