"""What inferring parameters costs at 256², and how well an unknown Gaussian width is found."""

import jax
import numpy as np
import scipy.ndimage
import skimage.color
import skimage.data
import skimage.transform

import jaxinv as ji
from bench import problems
from bench.__main__ import in_own_process
from bench.inference import psnr

SHAPE = 256, 256
REPEATS = 3


def _posterior(blur, data, sd, alpha):
    return ji.Posterior(ji.likelihoods.Gaussian(blur, data, sd=sd), ji.priors.TotalVariation(alpha))


def _seconds(values):
    """The first call, and the later ones, with building the model. `values` is None or (sd, α)."""
    blur = problems.blur(SHAPE)
    data = problems.noisy(blur(problems.photograph(SHAPE)), 0.01)

    def call(seed):
        posterior = _posterior(blur, data, *values or (ji.Unknown(), ji.Unknown()))
        return ji.cm_estimate(posterior, jax.random.key(seed), progress=False)

    results, seconds = zip(*(problems.timed(call, k) for k in range(1 + REPEATS)), strict=True)
    assert all(cm.converged for cm in results)
    means = values or tuple(float(results[0][name].mean) for name in ("sd", "alpha"))
    return means, seconds[0], np.median(seconds[1:])


def cost(rounds):
    """Against a run that is given the inferred values, so that both see the same posterior."""
    inferred, given = [], []
    for _ in range(rounds):
        values, *seconds = in_own_process(_seconds, None)
        inferred.append(seconds)
        given.append(in_own_process(_seconds, values)[1:])
    triples = zip(
        ("first call", "compiled"), np.median(inferred, 0), np.median(given, 0), strict=True
    )
    return [
        {"problem": f"α and sd, {call}", "seconds": ours, "if given": base, "ratio": ours / base}
        for call, ours, base in triples
    ]


def width(name, true, sd):
    """α and sd are inferred too, and the scene goes on past the frame."""
    image = getattr(skimage.data, name)()
    image = skimage.color.rgb2gray(image) if image.ndim == 3 else image / 255
    side = min(image.shape)
    scene = skimage.transform.resize(image[:side, :side], np.add(SHAPE, 24))
    truth = scene[12:-12, 12:-12]
    data = problems.noisy(scipy.ndimage.gaussian_filter(scene, true)[12:-12, 12:-12], sd)

    def run(width):
        psf = ji.psfs.Gaussian(width, shape=(25, 25))
        blur = ji.operators.Convolution(psf, scene.shape, boundary="valid")
        posterior = _posterior(blur, data, ji.Unknown(), ji.Unknown())
        options = {"region": np.pad(np.ones(SHAPE, bool), 12), "max_seconds": 120}
        return ji.cm_estimate(posterior, jax.random.key(0), progress=False, **options)

    (cm, seconds), known = problems.timed(run, ji.Unknown(name="width")), run(true)
    return {
        "problem": f"width {true}, {name}, sd {sd}",
        "seconds": seconds,
        "converged": cm.converged,
        "width / true": float(cm["width"].mean) / true,
        "dB": psnr(cm.mean, truth),
        "dB if given": psnr(known.mean, truth),
    }


def run(quick):
    cases = [("camera", 2.0, 0.01), ("astronaut", 1.2, 0.01), ("coffee", 3.0, 0.005)]
    cases += [("chelsea", 1.5, 0.02), ("coins", 2.5, 0.01)]
    return cost(1 if quick else 3) + [width(*case) for case in cases[: 1 if quick else None]]
