"""Denoising in dB: colour solved jointly, and priors learned from scientific images."""

import jax
import numpy as np
import skimage.color
import skimage.data

import jaxinv as ji
from bench.photographs import SD, briefly, denoising, psnr, sample, variation

SIDE = 96


def colour(name):
    truth = sample(name, 2, SIDE)
    joint, grey = denoising(truth), ji.operators.Identity((SIDE, SIDE))
    apart = (ji.likelihoods.Gaussian(grey, each, sd=SD) for each in np.moveaxis(joint.data, -1, 0))
    ours, *channels = (briefly(each, ji.priors.Photograph()) for each in (joint, *apart))
    theirs = psnr(np.dstack([cm.mean for cm in channels]), truth)
    found = {"images": name, "dB": psnr(ours.mean, truth)}
    return found | {"against": "three grey runs", "their dB": theirs}


def own(name, sd):
    """Learned from the upper half of one picture, and tried on two parts of the lower half."""
    image = skimage.color.rgb2gray(getattr(skimage.data, name)())
    upper, lower = np.split(image, [len(image) // 2])
    prior = ji.priors.learn([upper, upper.T], jax.random.key(0), progress=False)
    scores = []
    for left in np.array([1, 2]) * image.shape[1] // 3:
        truth = lower[64:192, left - 64 : left + 64]
        runs = (briefly(denoising(truth, sd), each, 100) for each in (prior, variation()))
        scores.append([psnr(cm.mean, truth) for cm in runs])
    ours, theirs = np.mean(scores, 0)
    return {"images": name, "dB": ours, "against": "TV", "their dB": theirs}


def run(quick):
    rows = [colour(name) for name in ["astronaut", "coffee"][: 1 if quick else None]]
    kinds = [("immunohistochemistry", 0.05), ("hubble_deep_field", 0.05)]
    return rows + [own(*kind) for kind in kinds[: 1 if quick else None]]
