"""Simulated problems of any size."""

import time

import jax
import numpy as np
import skimage.data
import skimage.transform

import jaxinv as ji


def timed(function, *arguments, **keywords):
    started = time.perf_counter()
    result = jax.block_until_ready(function(*arguments, **keywords))
    return result, time.perf_counter() - started


def photograph(shape):
    """The 256² camera man, mirrored or cut to any shape, so that its statistics stay the same."""
    image = skimage.transform.downscale_local_mean(skimage.data.camera() / 255, 2)
    if len(shape) == 1:
        return np.resize(image[64:], shape)
    if len(shape) == 3:
        return np.stack([image[40 + k :, 60:][: shape[1], : shape[2]] for k in range(shape[0])])
    widths = [(0, max(n - 256, 0)) for n in shape]
    return np.pad(image, widths, mode="symmetric")[: shape[0], : shape[1]]


def gaussian_psf(axes, width=2.0):
    offsets = np.indices((2 * round(3 * width) + 1,) * axes) - round(3 * width)
    psf = np.exp(-(offsets**2).sum(0) / (2 * width**2))
    return psf / psf.sum()


def noisy(clean, sd):
    return np.asarray(clean) + sd * np.random.default_rng(0).standard_normal(clean.shape, "f")


def blur(shape, boundary="periodic"):
    return ji.operators.Convolution(gaussian_psf(len(shape)), shape, boundary=boundary)


def observed(operator, *priors, sd=0.01, truth=None):
    """The photograph seen through `operator` with Gaussian noise; the prior defaults to TV."""
    truth = photograph(operator.input_shape) if truth is None else truth
    data = noisy(operator(truth), sd)
    if operator.complex_output:
        data = data + 1j * sd * np.random.default_rng(1).standard_normal(data.shape)
    likelihood = ji.likelihoods.Gaussian(operator, data, sd=sd)
    return ji.Posterior(likelihood, *priors or [ji.priors.TotalVariation(20)])


def phantom(size):
    return skimage.transform.resize(skimage.data.shepp_logan_phantom(), (size, size))


def sparse_angle_ct(size, *priors, views=30):
    degrees = np.arange(views) * 180 / views
    beam = ji.operators.ParallelBeam((size, size), degrees=degrees, detectors=size * 3 // 2)
    return observed(beam, ji.priors.TotalVariation(30), *priors, sd=0.3, truth=phantom(size))
