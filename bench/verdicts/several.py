"""Random problems with several unknowns. Truths list them as results do, flattened in turn."""

import functools

import jax.numpy as jnp
import numpy as np
import scipy.sparse

import jaxinv as ji
from bench.verdicts import truths
from bench.verdicts.families import (
    IMAGES,
    KINDS,
    Problem,
    between,
    blocks,
    blurred,
    holes,
    kinds,
    units,
)
from jaxinv import likelihoods, operators, priors

LOG_SD = 0.5
"""Of the hyperpriors."""


def image_and_stripes(rng, size):
    """A smooth image and an offset for each column, which is in units of its own."""
    shape, (unit, offset), own = IMAGES[min(size, 1)], units(rng), between(rng, 1e-6, 1e6)
    (A, matrix), missing = blurred(rng, shape), holes(rng, shape)
    sd, alpha, stripe = between(rng, 1e-2, 0.3), between(rng, 1, 100), between(rng, 0.01, 1)
    columns = scipy.sparse.kron(np.ones((shape[0], 1)), scipy.sparse.eye_array(shape[1]))
    whole = scipy.sparse.hstack([matrix, columns], "csr")
    y = whole @ np.r_[blocks(rng, shape).ravel(), stripe * rng.normal(size=shape[1])]
    y += sd * rng.normal(size=y.size)
    image, stripes = ji.Variable("image", shape), ji.Variable("stripes", shape[1])
    data = np.ma.array(offset + unit * y.reshape(shape), mask=missing)
    posterior = ji.Posterior(
        likelihoods.Gaussian(A @ image + stripes / own, data, sd=unit * sd),
        priors.Smoothness(alpha / unit**2).on(image),
        priors.Gaussian(sd=stripe * unit * own).on(stripes),
    )
    seen, steps = whole[~missing.ravel()] / sd, truths.difference_matrix(shape)
    held = [2 * alpha * steps.T @ steps, scipy.sparse.eye_array(shape[1]) / stripe**2]
    precision = seen.T @ seen + scipy.sparse.block_diag(held)
    elements = np.r_[rng.choice(y.size, 100), y.size + np.arange(shape[1])]
    marginals = truths.gaussian(precision, seen.T @ y[~missing.ravel()] / sd, elements)

    def map_errors(x):
        error = x - marginals.mean
        return error @ precision @ error / 2, np.nanmax(np.abs(error) / marginals.std)

    sizes, method = [y.size, shape[1]], str(rng.choice(["auto", "local", "hmc"]))
    unit, offset = np.repeat([unit, unit * own], sizes), np.repeat([offset, 0], sizes)
    return Problem(posterior, unit, offset, marginals, map_errors, method)


def sources_and_sky(rng, size):
    """Sparse, positive sources and a Gaussian sky in every pixel, loosely or tightly coupled."""
    shape, (unit, _) = IMAGES[size], units(rng, shifts=False)
    kind, rare = kinds(rng, shape)
    alpha, sky_sd = between(rng, 0.03, 10), between(rng, 0.2, 10)
    variance = 1 + sky_sd**2
    y = variance**0.5 * np.where(rare, between(rng, 5, 1e4, KINDS), rng.normal(size=KINDS))
    sources, sky = ji.Variable("sources", shape), ji.Variable("sky", shape)
    posterior = ji.Posterior(
        likelihoods.Gaussian(sources + sky, unit * y[kind], sd=unit),
        priors.L1(alpha / unit).on(sources),
        priors.Positive().on(sources),
        priors.Gaussian(sd=unit * sky_sd).on(sky),
    )
    best, share, kind = np.maximum(y - alpha * variance, 0), 1 - 1 / variance, kind.ravel()

    def rise(s, k):
        """Of the energy, with the sky integrated out."""
        return (s - best[k, None]) * (((s + best[k, None]) / 2 - y[k, None]) / variance + alpha)

    of_sources, _ = truths.quadrature(lambda s: rise(s, np.arange(KINDS)), [best, 0], 0, np.inf)
    sd = np.sqrt(share + (share * of_sources.std) ** 2)
    of_sky = (
        share * (y - of_sources.mean),
        sd,
        np.maximum(of_sources.kurtosis, 3),
        of_sources.reach + 7,
    )
    marginals = truths.Marginals(
        *(np.r_[a[kind], b[kind]] for a, b in zip(of_sources, of_sky, strict=True))
    )

    def map_errors(x):
        s, b = np.split(x, 2)
        excess = rise(s[:, None], kind)[:, 0] + (b - share * (y[kind] - s)) ** 2 / (2 * share)
        return excess.sum(), np.sqrt(2 * max(excess.max(), 0))

    return Problem(posterior, unit, 0.0, marginals, map_errors)


def log_normal(log_median, value):
    return -(((jnp.log(value) - log_median) / LOG_SD) ** 2) / 2 - jnp.log(value)


def unknown_blur(rng, size):
    """A Gaussian blur's width, the noise and α are all unknown, under a periodic smooth prior."""
    shape, unit = IMAGES[min(size, 1)], 10 ** rng.uniform(-10, 10)
    medians = np.array([between(rng, 0.8, 2), between(rng, 0.01, 0.3), between(rng, 0.3, 3)])
    width, sd, alpha = medians * rng.lognormal(0, LOG_SD / 2, 3)
    waves = truths.Waves(shape, (11, 11))
    y = waves.simulated(rng, width, sd, alpha)
    scales = np.array([1, unit, unit**-2])
    width, sd, alpha = (
        ji.Unknown(functools.partial(log_normal, np.array(log)), name=name)
        for log, name in zip(np.log(medians * scales), ("width", "sd", "alpha"), strict=True)
    )
    A = operators.Convolution(ji.psfs.Gaussian(width, shape=(11, 11)), shape, boundary="periodic")
    posterior = ji.Posterior(
        likelihoods.Gaussian(A, unit * y, sd=sd), priors.Smoothness(alpha, boundary="periodic")
    )
    marginals, method = waves.marginals(y, medians, LOG_SD), rng.choice(["auto", "local", "hmc"])
    return Problem(
        posterior, np.r_[np.full(y.size, unit), scales], 0.0, marginals, None, str(method)
    )


FAMILIES = image_and_stripes, sources_and_sky, unknown_blur
