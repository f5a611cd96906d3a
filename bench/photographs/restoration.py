"""The gain in dB of the CM estimate under `Photograph()` over that under TV, at sd 0.01."""

import numpy as np

import jaxinv as ji
from bench.cases import SHARED
from bench.photographs import briefly, psnr, set12, variation, with_means
from bench.problems import noisy


def operators(number, shape):
    psf = np.load(SHARED / f"data/blur_levin/im{1 + number % 2}_psf.npy")
    return {
        "deblurring": ji.operators.Convolution(psf, shape, boundary="periodic"),
        "70% missing": ji.operators.Mask(np.random.default_rng(number).random(shape) < 0.3),
        "2× super-resolution": ji.operators.Downsample(shape, 2),
    }


def row(number, name, truth):
    found = {"image": name}
    for task, A in operators(number, truth.shape).items():
        likelihood = ji.likelihoods.Gaussian(A, noisy(A(truth), 0.01), sd=0.01)
        ours = psnr(briefly(likelihood, ji.priors.Photograph(), max_seconds=50).mean, truth)
        theirs = psnr(briefly(likelihood, variation(), 100).mean, truth)
        found |= {task: ours, f"{task}, gain": ours - theirs}
    return found


def run(quick):
    rows = [row(number, *each) for number, each in enumerate(set12(quick).items())]
    return with_means(rows, {"image": "mean"})
