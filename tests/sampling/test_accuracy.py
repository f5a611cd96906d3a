"""The samplers against references, closed forms and each other."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import jaxinv as ji
from bench.accuracy import errors
from bench.cases import load_case
from jaxinv import likelihoods, operators, priors
from jaxinv.energy.terms import Energy
from tests.operators.contract import dense
from tests.problems import SHARED, needs_shared

KEY = jax.random.key(0)


@needs_shared
@pytest.mark.parametrize(
    ("name", "method", "target_ess"),
    [
        ("camera256", "auto", 1000),
        ("tv_reflect", "local", 1000),
        ("tv_reflect", "hmc", 1000),
        ("tv_box", "local", 1000),
        ("tv_box", "hmc", 1000),
        ("cauchy", "local", 1000),
        ("cauchy", "hmc", 1000),
        ("poisson", "auto", 1000),
    ],
)
@pytest.mark.slow
def test_reference_posteriors(name, method, target_ess):
    posterior, case = load_case(name)
    estimate = ji.cm_estimate(posterior, KEY, method=method, target_ess=target_ess)
    found = errors(estimate, case)
    assert estimate.converged and found["score"] > 1000
    assert abs(found["sd / true"] - 1) < 0.02
    assert abs(found["width / true"] - 1) < 0.05
    assert 1 / 1.5 < found["error / mcse"] < 1.5
    lower, upper = case["bounds"]
    assert lower <= estimate.draws.min() and estimate.draws.max() <= upper


def assert_agree(first, second):
    """Means within their Monte Carlo errors; sds within those of as many normal draws."""
    z = (first.mean - second.mean).real / np.hypot(first.mcse.real, second.mcse.real)
    assert np.abs(z).max() < 4.5
    ratio = first.std.real / second.std.real - 1
    error = np.sqrt(1 / first.ess + 1 / second.ess)
    assert np.abs(ratio / error).max() < 6 and abs(ratio.mean()) < error.mean()


def blurred(shape, boundary, psf=None):
    rng = np.random.default_rng(0)
    psf = rng.random((2,) * len(shape)) if psf is None else psf
    blur = operators.Convolution(psf, shape, boundary=boundary)
    return likelihoods.Gaussian(blur, rng.normal(0, 0.5, blur.output_shape), sd=0.4)


def complex_data():
    rng = np.random.default_rng(0)
    fourier = operators.Fourier(np.ones((4, 5), bool) ^ (np.arange(5) == 0))
    return likelihoods.Gaussian(fourier, rng.normal(size=16) + 1j * rng.normal(size=16), sd=0.4)


def outliers():
    keep = np.arange(20).reshape(4, 5) % 3 > 0
    return likelihoods.Laplace(operators.Mask(keep), np.cos(np.arange(13)), scale=0.3)


@pytest.mark.parametrize(
    "factors",
    [
        lambda: (blurred((5, 3), "periodic"), priors.TotalVariation(4, boundary="periodic")),
        lambda: (
            blurred((4, 5), "valid"),
            priors.TotalVariation(4, isotropic=True, spacing=(1, 2)),
        ),
        lambda: (
            blurred((3, 2, 3), "zero"),
            priors.TotalVariation(3, isotropic=True, boundary="zero"),
            priors.Positive(),
        ),
        lambda: (
            blurred((12,), "reflect", [1, -2, 0.5]),
            priors.Smoothness(2, order=2),
            priors.L1(2),
        ),
        lambda: (complex_data(), priors.TotalVariation(3)),
        lambda: (outliers(), priors.TotalVariation(3)),
    ],
    ids=["odd ring", "isotropic", "volume", "two quadratics", "complex", "no quadratic"],
)
@pytest.mark.slow
def test_the_local_sampler_agrees_with_hmc(factors):
    posterior = ji.Posterior(*factors())
    assert_agree(
        *(ji.cm_estimate(posterior, KEY, method=m, target_ess=4000) for m in ("local", "hmc"))
    )


@pytest.mark.parametrize("method", ["hmc", "local"])
@pytest.mark.slow
def test_unknown_parameters_against_their_exact_marginal(method):
    rng = np.random.default_rng(3)
    blur = operators.Convolution([0.3, 0.5, 0.2], 40, boundary="zero")
    walk = dense(blur, (40,)) @ np.tril(np.ones((40, 40)))
    data = walk @ rng.normal(0, 0.3, 40) + rng.normal(0, 0.2, 40)
    posterior = ji.Posterior(
        likelihoods.Gaussian(blur, data, sd=ji.Unknown(lambda sd: jnp.log(sd) - 5 * sd)),
        priors.Smoothness(ji.Unknown(lambda alpha: -alpha / 10), boundary="start"),
    )
    sd, alpha = np.meshgrid(np.linspace(0.02, 0.8, 300), np.linspace(0.2, 60, 600))
    values, vectors = np.linalg.eigh(walk @ walk.T)
    spread = np.sqrt(values / (2 * alpha[..., None]) + sd[..., None] ** 2)
    log = scipy.stats.norm.logpdf(data @ vectors, scale=spread).sum(-1)
    weights = np.exp(log - log.max()) * sd * np.exp(-5 * sd - alpha / 10)
    estimate = ji.cm_estimate(posterior, KEY, method=method, target_ess=2000)
    best = ji.map_estimate(posterior) if method == "hmc" else None
    assert estimate.converged
    for name, grid in {"sd": sd, "alpha": alpha}.items():
        found, mean = estimate.tracked[name], np.average(grid, weights=weights)
        std = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
        assert abs(found.mean - mean) < 4 * found.mcse
        assert abs(found.std / std - 1) < 4 / np.sqrt(found.ess)
        assert len(estimate.hyperparameters[name]) >= 2000
        assert best is None or abs(best.hyperparameters[name] - mean) < std


@pytest.mark.slow
def test_the_noise_is_recovered_when_the_image_comes_from_the_prior():
    truth = priors.TotalVariation(10.0, boundary="zero").sample(KEY, (64, 72))
    psf = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]) / 256
    blur = operators.Convolution(psf, truth.shape, boundary="zero")
    data = blur(truth) + np.random.default_rng(0).normal(0, 0.02, truth.shape)
    posterior = ji.Posterior(
        likelihoods.Gaussian(blur, data, sd=ji.Unknown()),
        priors.TotalVariation(ji.Unknown(), boundary="zero"),
    )
    estimate = ji.cm_estimate(posterior, KEY)
    sd, alpha = estimate.tracked["sd"], estimate.tracked["alpha"]
    assert estimate.converged
    assert abs(sd.mean - 0.02) < min(4 * sd.std, 0.05 * 0.02)
    assert abs(alpha.mean - 10) < 4 * alpha.std


def eight_schools(data):
    y, sigma = np.array(data["y"]), np.array(data["sigma"])

    def theta(x):
        return x[8] + x[9] * x[:8]

    def log_density(x):
        prior = jnp.sum(x[:8] ** 2) / 2 + x[8] ** 2 / 50 + jnp.log1p(x[9] ** 2 / 25)
        return -prior - jnp.sum(((y - theta(x)) / sigma) ** 2) / 2

    return log_density, 10, lambda x: jnp.concatenate([theta(x), x[8:]])


def regression(design, y, log_prior_of_sigma):
    def log_density(x):
        fit = jax.scipy.stats.norm.logpdf(y, jnp.matmul(design, x[:-1], precision="highest"), x[-1])
        return fit.sum() - jnp.sum(x[:-1] ** 2) / 200 + log_prior_of_sigma(x[-1])

    return log_density, design.shape[1] + 1, lambda x: x


def autoregression(data):
    y, lags = np.array(data["y"]), data["K"]
    columns = [np.ones(len(y) - lags), *(y[lags - k : -k] for k in range(1, lags + 1))]
    return regression(np.stack(columns, 1), y[lags:], lambda s: -jnp.log1p((s / 2.5) ** 2))


def linear_regression(data):
    return regression(np.array(data["X"]), np.array(data["y"]), lambda s: -(s**2) / 200)


@needs_shared
@pytest.mark.parametrize(
    ("folder", "model"),
    [
        ("eight_schools-eight_schools_noncentered", eight_schools),
        ("arK-arK", autoregression),
        ("sblrc-blr", linear_regression),
    ],
)
@pytest.mark.slow
def test_posteriordb(folder, model):
    data, reference = (
        json.loads((SHARED / "data" / "posteriordb" / folder / name).read_text())
        for name in ("data.json", "summary.json")
    )
    log_density, size, reported = model(data)
    last_is_positive = priors.Box([-np.inf] * (size - 1) + [0], np.inf)
    posterior = ji.Posterior(likelihoods.Custom(log_density, size), last_is_positive)
    estimate = ji.cm_estimate(posterior, KEY, target_ess=4000, track={"reported": reported})
    found = estimate.tracked["reported"]
    mean, sd = (
        np.array([row[k] for row in reference["parameters"].values()]) for k in ("mean", "sd")
    )
    assert estimate.converged
    np.testing.assert_array_less(np.abs(found.mean - mean), 4 * np.hypot(found.mcse, sd / 100))
    np.testing.assert_array_less(np.abs(found.std / sd - 1), 4 * np.sqrt(2 / found.ess + 2e-4))


def test_the_accept_test_is_sound_in_float32_at_ten_million_unknowns():
    shape, sd, alpha = (3200, 3200), 1e-3, 20
    rng = np.random.default_rng(0)
    centre = np.float32(np.add.outer(*[np.linspace(0, 0.5, 3200)] * 2))

    def blur(x):
        return (x + np.roll(x, -1, 1)) / 2

    data = blur(centre) + sd * rng.standard_normal(shape, np.float32)
    operator = operators.Convolution([[0.5, 0.5]], shape, boundary="periodic")
    posterior = ji.Posterior(
        likelihoods.Gaussian(operator, data, sd=sd), priors.TotalVariation(alpha)
    )
    centred = jax.jit(Energy.centred)(posterior.as_energy(), centre)
    start, end = sd * rng.standard_normal((2, *shape), np.float32)

    def energy(offset):
        """In float64, about the residual at the centre as it was rounded once and for all."""
        misfit = blur(offset.astype(float)) + np.asarray(centred.terms[0].offset)
        x = centre + offset.astype(float)
        return np.sum(misfit**2) / (2 * sd**2) + alpha * sum(
            np.abs(np.diff(x, axis=a)).sum() for a in (0, 1)
        )

    change = jax.jit(type(centred).change)(centred, start, end - start)
    assert abs(change - (energy(end) - energy(start))) < 0.02
    assert np.abs(centred.terms[0].offset - (blur(centre) - data)).max() < 1e-3 * sd
