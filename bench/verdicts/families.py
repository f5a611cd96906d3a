"""Random problems. Each is drawn in natural units, and given to jaxinv as offset + unit · x."""

from collections.abc import Callable
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse
import scipy.special

import jaxinv as ji
from bench.verdicts import truths
from jaxinv import likelihoods, operators, priors

IMAGES = (20, 25), (48, 52), (125, 160)
CHAINS = (500,), (2500,), (6000,)
KINDS = 60
"""The distinct elements of a separable problem, of which a quarter are rare and extreme."""


class Problem(NamedTuple):
    posterior: ji.Posterior
    unit: float
    offset: float
    marginals: truths.Marginals | None
    map_errors: Callable | None
    """Of a flat x in natural units: U(x) − min U, and the worst element's distance in sds."""
    method: str = "auto"


def between(rng, least, most, size=None):
    return np.exp(rng.uniform(np.log(least), np.log(most), size))


def units(rng, shifts=True):
    unit = 10 ** rng.uniform(-25, 25) if rng.random() < 0.5 else 1.0
    shifted = shifts and rng.random() < 0.5
    return unit, unit * shifted * rng.choice([-1, 1]) * between(rng, 1e2, 1e8)


def holes(rng, shape):
    """Nothing, scattered elements, or a block; True where a datum is missing."""
    missing = rng.random(shape) < rng.choice([0, 0, 0.3])
    if rng.random() < 0.5:
        sides = [rng.integers(3, min(n // 2, 32)) for n in shape]
        corners = [rng.integers(n - side) for n, side in zip(shape, sides, strict=True)]
        missing[tuple(slice(c, c + side) for c, side in zip(corners, sides, strict=True))] = True
    missing.flat[rng.integers(missing.size)] = True  # so that all compile to one program
    return missing


def blocks(rng, shape):
    cuts = [np.cumsum(rng.random(n) < 0.06) for n in shape]
    return rng.random([cut[-1] + 1 for cut in cuts])[np.ix_(*cuts)]


def kinds(rng, shape):
    """Each element's kind, and which kinds are rare: 1.5% of the elements have those."""
    rare = np.arange(KINDS) < KINDS // 4
    chances = np.where(rare, 0.015 / rare.sum(), 0.985 / (~rare).sum())
    return rng.choice(KINDS, shape, p=chances), rare


def separable(posterior, unit, offset, kind, energy, landmarks, lower=-np.inf, upper=np.inf):
    """`energy(x, rows)` is that of the kinds `rows`, at a row of points for each."""
    kind, every = kind.ravel(), np.arange(KINDS)
    marginals, least = truths.quadrature(lambda x: energy(x, every), landmarks, lower, upper)

    def map_errors(x):
        excess = energy(np.clip(x, lower, upper)[:, None], kind)[:, 0] - least[kind]
        outside = np.abs(x - np.clip(x, lower, upper)) / marginals.std[kind]
        return excess.sum(), max(np.sqrt(2 * max(excess.max(), 0)), outside.max())

    marginals = truths.Marginals(*(field[kind] for field in marginals))
    return Problem(posterior, unit, offset, marginals, map_errors)


def walls(rng, size):
    """A box, with a few data far beyond it, uneven noise, and some elements unseen."""
    shape, (unit, offset) = IMAGES[size], units(rng)
    kind, rare = kinds(rng, shape)
    width, sd = between(rng, 2, 100), between(rng, 0.3, 3, KINDS)
    far = rng.choice([-1, 1], KINDS) * (width + between(rng, 10, 1e5, KINDS))
    y, seen = np.where(rare, far, rng.uniform(0, width, KINDS)), np.arange(KINDS) < KINDS - 4
    data = np.ma.array(offset + unit * y[kind], mask=~seen[kind])
    noise = likelihoods.Gaussian(operators.Identity(shape), data, sd=unit * sd[kind])
    posterior = ji.Posterior(noise, priors.Box(offset, offset + unit * width))
    nearest = np.clip(y, 0, width)

    def energy(x, k):
        rise = (x - nearest[k, None]) * (x + nearest[k, None] - 2 * y[k, None])
        return seen[k, None] * rise / (2 * sd[k, None] ** 2)

    return separable(posterior, unit, offset, kind, energy, [y, 0, width], 0, width)


def spikes(rng, size):
    """A Cauchy prior on each element, and a few sources that give it two modes."""
    shape, (unit, offset) = IMAGES[size], units(rng, shifts=False)
    kind, rare = kinds(rng, shape)
    alpha = between(rng, 0.3, 500)
    y = np.where(rare, between(rng, 3, rng.choice([10, 1e4]), KINDS), rng.normal(size=KINDS))
    noise = likelihoods.Gaussian(operators.Identity(shape), unit * y[kind], sd=unit)

    def energy(x, k):
        return (x - y[k, None]) ** 2 / 2 + np.log1p((alpha * x) ** 2)

    posterior = ji.Posterior(noise, priors.Cauchy(alpha / unit))
    return separable(posterior, unit, offset, kind, energy, [y, 0])


def sparse(rng, size):
    """L1 and positivity, weak or strong, with very bright sources and a Mask operator."""
    shape, (unit, offset) = IMAGES[size], units(rng, shifts=False)
    kind, rare = kinds(rng, shape)
    alpha, seen = between(rng, 1e-3, 30), np.arange(KINDS) < KINDS - 6
    y = np.where(rare, between(rng, 5, 1e7, KINDS), rng.normal(size=KINDS))
    mask = operators.Mask(seen[kind])
    noise = likelihoods.Gaussian(mask, unit * y[kind][seen[kind]], sd=unit)
    posterior = ji.Posterior(noise, priors.L1(alpha / unit), priors.Positive())
    best = seen * np.maximum(y - alpha, 0)

    def energy(x, k):
        step = x - best[k, None]
        return step * (seen[k, None] * ((x + best[k, None]) / 2 - y[k, None]) + alpha)

    return separable(posterior, unit, offset, kind, energy, [best, 0], 0)


def counts(rng, size):
    """Poisson data from empty elements to stars of 10⁸, with or without a stated bound."""
    shape, (unit, offset) = IMAGES[size], units(rng, shifts=False)
    kind, rare = kinds(rng, shape)
    background, alpha = rng.choice([0, between(rng, 0.1, 100)]), between(rng, 1e-10, 1e-2)
    sky = between(rng, 0.1, rng.choice([10, 1e8]))
    y = rng.poisson(background + np.where(rare, between(rng, 1e2, 1e8, KINDS), sky))
    gain = operators.Diagonal(np.full(shape, 1 / unit))
    noise, positive = likelihoods.Poisson(gain, y[kind], background=background), rng.random() < 0.6
    factors = [priors.Positive(), priors.L1(alpha / unit)] if positive else []
    slope, lower = 1 + positive * alpha, 0 if positive else -background
    best = np.maximum(y / slope - background, lower)

    def energy(x, k):
        ratio = (x + background) / np.maximum(best[k, None] + background, 1e-300)
        return slope * (x - best[k, None]) - scipy.special.xlogy(y[k, None], ratio)

    return separable(
        ji.Posterior(noise, *factors), unit, offset, kind, energy, [best, lower], lower
    )


def outliers(rng, size):
    """Student t noise against a Gaussian prior: an outlier may be believed, or not."""
    shape, (unit, offset) = IMAGES[size], units(rng)
    kind, rare = kinds(rng, shape)
    sd, df = between(rng, 0.3, 30), between(rng, 1, 6)
    y = np.hypot(1, sd) * np.where(rare, between(rng, 3, 1e3, KINDS), rng.normal(size=KINDS))
    data = offset + unit * y[kind]
    noise = likelihoods.StudentT(operators.Identity(shape), data, scale=unit, df=df)

    def energy(x, k):
        return (df + 1) / 2 * np.log1p((x - y[k, None]) ** 2 / df) + (x / sd) ** 2 / 2

    posterior = ji.Posterior(noise, priors.Gaussian(mean=offset, sd=unit * sd))
    return separable(posterior, unit, offset, kind, energy, [y, 0])


def convex_errors(energy, x, constraints, distance):
    """`map_errors`, from CVXPY's minimum of the expression `energy` in x."""
    cp.Problem(cp.Minimize(energy), constraints).solve(solver="CLARABEL")
    best = x.value.copy()
    least = energy.value

    def map_errors(found):
        x.value = found
        return energy.value - least, distance(found, best).max()

    return map_errors


def tv_chain(rng, size):
    """A signal with gaps under TV, in a box, with Gaussian or Laplace noise."""
    shape, (unit, offset) = CHAINS[size], units(rng)
    missing, sd = holes(rng, shape), between(rng, 0.02, 0.3)
    alpha, robust = min(between(rng, 0.02, 10) / sd, 60), rng.random() < 0.4
    lower, upper = (0.1, 0.9) if rng.random() < 0.4 else (-1.5, 2.5)
    y = blocks(rng, shape) + sd * (rng.laplace if robust else rng.normal)(size=shape)
    same, data = operators.Identity(shape), np.ma.array(offset + unit * y, mask=missing)
    noise = (
        likelihoods.Laplace(same, data, scale=unit * sd)
        if robust
        else likelihoods.Gaussian(same, data, sd=unit * sd)
    )
    box = priors.Box(offset + unit * lower, offset + unit * upper)
    posterior = ji.Posterior(noise, priors.TotalVariation(alpha / unit), box)
    grid = np.linspace(lower, upper, 2500)

    def site(i):
        z = ~missing[i] * (grid - y[i]) / sd
        return np.abs(z) if robust else z**2 / 2

    marginals = truths.forward_backward(grid, site, y.size, truths.laplace_steps(alpha, grid))
    x = cp.Variable(y.size)
    z = (x - y)[~missing] / sd
    energy = (cp.norm1(z) if robust else cp.sum_squares(z) / 2) + alpha * cp.norm1(cp.diff(x))

    def distance(found, best):  # without a square to hold it, the minimum is not unique
        return (~missing & (not robust)) * np.abs(found - best) / marginals.std

    errors = convex_errors(energy, x, [x >= lower, x <= upper], distance)
    return Problem(posterior, unit, offset, marginals, errors)


def cauchy_chain(rng, size):
    """Heavy-tailed steps, so that each edge may lie in several places."""
    shape, (unit, offset) = CHAINS[size], units(rng)
    sd = between(rng, 0.02, 0.2)
    alpha, y = between(rng, 0.3, 5) / sd, blocks(rng, shape) + sd * rng.normal(size=shape)
    noise = likelihoods.Gaussian(operators.Identity(shape), offset + unit * y, sd=unit * sd)
    edges = priors.Cauchy(alpha / unit, transform=operators.Differences(shape))
    grid = np.linspace(y.min() - 7 * sd, y.max() + 7 * sd, 1500)
    marginals = truths.forward_backward(
        grid, lambda i: (grid - y[i]) ** 2 / (2 * sd**2), y.size, truths.cauchy_steps(alpha, grid)
    )
    return Problem(ji.Posterior(noise, edges), unit, offset, marginals, None)


def blurred(rng, shape):
    """(operator, its matrix): no blur, or a random one that wraps or reflects."""
    boundary = rng.choice(["none", "periodic", "reflect"])
    if boundary == "none":
        return operators.Identity(shape), scipy.sparse.eye_array(np.prod(shape), format="csr")
    psf = rng.random((3, 3)) + np.pad([[between(rng, 0.1, 10)]], 1)
    psf /= psf.sum()
    blur = operators.Convolution(psf, shape, boundary=str(boundary))
    return blur, truths.blur_matrix(psf, shape, boundary)


def smooth_image(rng, size):
    """A Gaussian posterior with holes, through every sampler."""
    shape, (unit, offset) = IMAGES[size], units(rng)
    (A, matrix), missing = blurred(rng, shape), holes(rng, shape)
    same = isinstance(A, operators.Identity)
    sd, alpha = between(rng, 1e-4 if same else 3e-3, 0.3), between(rng, 1, 1e3)
    y = matrix @ blocks(rng, shape).ravel() + sd * rng.normal(size=missing.size)
    data = np.ma.array(offset + unit * y.reshape(shape), mask=missing)
    posterior = ji.Posterior(
        likelihoods.Gaussian(A, data, sd=unit * sd), priors.Smoothness(alpha / unit**2)
    )
    seen, steps = matrix[~missing.ravel()] / sd, truths.difference_matrix(shape)
    precision = seen.T @ seen + 2 * alpha * steps.T @ steps
    elements = np.union1d(rng.choice(y.size, 100), rng.choice(np.flatnonzero(missing), 100))
    marginals = truths.gaussian(precision, seen.T @ y[~missing.ravel()] / sd, elements)

    def map_errors(x):
        error = x - marginals.mean
        return error @ precision @ error / 2, np.nanmax(np.abs(error) / marginals.std)

    method = rng.choice(["auto", "auto", "local", "hmc"])
    return Problem(posterior, unit, offset, marginals, map_errors, str(method))


def tv_image(rng, size):
    """The minimum under TV, with holes, precise or noisy data, and perhaps a bound."""
    shape, (unit, offset) = IMAGES[min(size, 1)], units(rng)
    (A, matrix), missing = blurred(rng, shape), holes(rng, shape)
    sd, alpha, bounded = between(rng, 1e-4, 0.3), between(rng, 0.3, 100), rng.random() < 0.4
    y = matrix @ blocks(rng, shape).ravel() + sd * rng.normal(size=missing.size)
    data = np.ma.array(offset + unit * y.reshape(shape), mask=missing)
    factors = [likelihoods.Gaussian(A, data, sd=unit * sd), priors.TotalVariation(alpha / unit)]
    factors += [priors.Box(offset + unit * 0.05, np.inf)] * bounded
    x, seen = cp.Variable(y.size), matrix[~missing.ravel()] / sd
    energy = cp.sum_squares(seen @ x - y[~missing.ravel()] / sd) / 2
    energy += alpha * cp.norm1(truths.difference_matrix(shape) @ x)
    errors = convex_errors(
        energy, x, [x >= 0.05] * bounded, lambda found, best: np.abs(seen @ (found - best))
    )
    return Problem(ji.Posterior(*factors), unit, offset, None, errors)


FAMILIES = walls, spikes, sparse, counts, outliers, tv_chain, cauchy_chain, smooth_image, tv_image
