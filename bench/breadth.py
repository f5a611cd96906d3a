"""Both estimators with default settings, across the library.

Unless a row says otherwise: 256², periodic Gaussian blur of 2 pixels, sd 0.01, TV with α = 20.
The CM time is the whole first call, to the default verdict.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

import jaxinv as ji
from bench.problems import blur, observed, phantom, photograph, sparse_angle_ct, timed
from jaxinv import likelihoods, operators, priors

SHAPE = (256, 256)


def simulated(kind, operator, truth, *factors, **noise):
    blank = kind(operator, np.zeros(operator.output_shape), **noise)
    return ji.Posterior(blank.with_data(blank.simulate(jax.random.key(0), truth)), *factors)


def problems():
    tv, image = priors.TotalVariation(20), photograph(SHAPE)
    rng = np.random.default_rng(0)
    periodic, differences = blur(SHAPE), operators.Differences(SHAPE)
    degrees = np.arange(30) * 6.0
    lines = rng.random((256, 1)) < 0.25 + (np.abs(np.arange(256) - 128) < 12)[:, None]
    sparse = scipy.sparse.random_array((1024, 4096), density=0.005, rng=rng)
    fan = operators.FanBeam(
        SHAPE, degrees=2 * degrees, detectors=400, source_distance=600, detector_distance=200
    )
    parallel = operators.ParallelBeam(
        (128, 128), degrees=degrees, detectors=192, pixel_size=0.1, detector_size=0.1
    )
    yield "periodic", observed(periodic)
    for boundary in ["reflect", "zero", "valid"]:
        yield boundary, observed(blur(SHAPE, boundary))
    for sd in [0.001, 0.1]:
        yield f"sd {sd}", observed(periodic, sd=sd)
    yield "32²", observed(blur((32, 32)))
    yield "1-D, 1,000", observed(blur((1000,), "reflect"))
    yield "1-D, 65,536", observed(blur((65536,)))
    yield "3-D, 48³", observed(blur((48, 48, 48)))
    yield "1021 × 769, valid", observed(blur((1021, 769), "valid"))
    yield "isotropic TV", observed(periodic, priors.TotalVariation(30, isotropic=True))
    yield "TV and a box", observed(periodic, tv, priors.Box(0.05, 0.8))
    yield (
        "L1, sparse scene",
        observed(periodic, priors.L1(20), truth=1.0 * (rng.random(SHAPE) < 0.02)),
    )
    yield "Cauchy on differences", observed(periodic, priors.Cauchy(50, transform=differences))
    edges = priors.Cauchy(30, transform=differences)
    yield "the same, denoising", observed(operators.Identity(SHAPE), edges, sd=0.05)
    yield "Gaussian prior", observed(periodic, priors.Gaussian(mean=0.5, sd=0.2))
    yield "smoothness, reflect", observed(blur(SHAPE, "reflect"), priors.Smoothness(100))
    yield (
        "custom prior",
        observed(periodic, priors.Custom(lambda x: -jnp.sqrt(1 + (20 * differences(x)) ** 2))),
    )
    yield (
        "denoising, sd 0.1",
        observed(operators.Identity(SHAPE), priors.TotalVariation(10), sd=0.1),
    )
    yield "70% missing", observed(operators.Mask(rng.random(SHAPE) < 0.3))
    yield "downsampling by 4", observed(operators.Downsample(SHAPE, 4))
    yield "sparse matrix, 64²", observed(operators.Matrix(sparse, (64, 64)))
    yield "nonlinear map", observed(operators.Function(lambda x: periodic(jnp.exp(x)), SHAPE))
    yield "MRI", observed(operators.Fourier(np.broadcast_to(lines, SHAPE)))
    yield "parallel beam, positive", sparse_angle_ct(256, priors.Positive())
    yield "fan beam", observed(fan, priors.TotalVariation(30), sd=0.3, truth=phantom(256))
    yield "Laplace noise", simulated(likelihoods.Laplace, periodic, image, tv, scale=0.01)
    yield "Student t noise", simulated(likelihoods.StudentT, periodic, image, tv, scale=0.01, df=3)
    counting = priors.TotalVariation(0.2), priors.Positive()
    yield "Poisson, positive", simulated(likelihoods.Poisson, periodic, 100 * image, *counting)
    yield (
        "transmission, 128²",
        simulated(likelihoods.Transmission, parallel, phantom(128), tv, blank=1e4),
    )


def run(quick):
    rows = []
    for name, posterior in problems():
        best, first = timed(ji.map_estimate, posterior, progress=False)
        compiled = timed(ji.map_estimate, posterior, progress=False)[1] if first < 10 else ""
        options = {"max_seconds": 10 if quick else 90, "progress": False}
        estimate, seconds = timed(ji.cm_estimate, posterior, jax.random.key(0), **options)
        slowest = np.quantile(estimate.ess, [0, 0.02], method="lower")
        reached = "ESS {:.0f} at worst, {:.0f} at 2%, in {:.0f}".format(*slowest, seconds)
        rows.append(
            {
                "problem": name,
                "MAP solver": best.method if best.converged else f"{best.method}, not converged",
                "first call, s": first,
                "compiled, s": compiled,
                "sampler": estimate.method,
                "CM, s": seconds if estimate.converged else reached,
            }
        )
        jax.clear_caches()
        if quick and len(rows) == 4:
            break
    return rows
