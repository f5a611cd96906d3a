"""The Matérn prior against dense algebra on its stated covariance."""

import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats

import jaxinv as ji
from jaxinv import likelihoods, operators, priors
from jaxinv.gaussian import closed_form

KEY = jax.random.key(0)


def correlations(shape, length, smoothness=1, spacing=1):
    places = np.indices(shape).reshape(len(shape), -1).T * spacing
    distances = np.linalg.norm(places[:, None] - places, axis=-1)
    distinct, index = np.unique(distances, return_inverse=True)
    z = np.maximum(distinct * (8 * smoothness) ** 0.5 / length, 1e-12)
    values = 2 ** (1 - smoothness) * z**smoothness * scipy.special.kv(smoothness, z)
    return values[index] / scipy.special.gamma(smoothness)


def own_covariance(prior, shape):
    (term,) = prior.terms(shape)
    root = np.linalg.inv(term.scale * term.operator.stored_matrix().toarray())
    return root @ root.T


@pytest.mark.parametrize(
    ("shape", "length", "smoothness", "spacing", "tolerance"),
    [
        ((200,), 30, 1, 1, 0.003),
        ((77,), 0.2, 2.5, 0.01, 0.01),
        ((23, 30), 8, 1, 1, 0.02),
        ((23, 30), 300, 0.5, 1, 0.02),
        ((10, 40), 12, 1, (3, 1), 0.025),
        ((20, 21), 0.5, 1, 1, 0.003),
        ((7, 8, 9), 5, 1, 1, 0.03),
        ((1,), 5, 1, 1, 1e-6),
    ],
)
def test_the_covariance_is_the_stated_one_at_every_pair(
    shape, length, smoothness, spacing, tolerance
):
    prior = priors.Matern(sd=2, length=length, smoothness=smoothness, spacing=spacing)
    found = own_covariance(prior, shape) / 4
    assert np.abs(np.diag(found) ** 0.5 - 1).max() < 0.005
    assert np.abs(found - correlations(shape, length, smoothness, spacing)).max() < tolerance


def test_draws_and_the_density_have_that_covariance():
    shape, count, prior = (9, 12), 4000, priors.Matern(sd=2, length=6, mean=3)
    draws = jax.jit(jax.vmap(lambda key: prior.sample(key, shape)))(jax.random.split(KEY, count))
    draws, covariance = np.reshape(draws, (count, -1)), own_covariance(prior, shape)
    assert np.abs(draws.mean(0) - 3).max() < 4.5 * 2 / count**0.5
    assert np.abs(np.cov(draws.T) - covariance).max() < 5 * 4 * (2 / count) ** 0.5
    exact = scipy.stats.multivariate_normal(np.full(108, 3), covariance).logpdf(draws[:2])
    found = [jax.jit(prior.log_density)(x.reshape(shape)) for x in draws[:2]]
    assert np.diff(found) == pytest.approx(np.diff(exact), abs=1e-2)
    ji.testing.check_operator(prior.terms((7, 6))[0].operator)


def test_the_density_of_unknown_parameters_is_normalised():
    shape, prior = (9, 12), priors.Matern(sd=ji.Unknown(), length=ji.Unknown(), spacing=0.1)
    x = priors.Matern(sd=1, length=7).sample(KEY, shape)
    for sd, length in [(1, 0.7), (2.5, 0.23), (0.8, 3.3)]:
        covariance = own_covariance(priors.Matern(sd=sd, length=length, spacing=0.1), shape)
        exact = scipy.stats.multivariate_normal(None, covariance).logpdf(x.ravel())
        found = jax.jit(prior.log_density)(x, {"sd": sd, "length": length})
        assert found - 54 * np.log(2 * np.pi) == pytest.approx(exact, rel=2e-3, abs=0.05)


def test_the_closed_form_is_kriging_on_a_grid_too_large_for_dense_algebra():
    shape, rng = (48, 60), np.random.default_rng(0)
    mask, prior = rng.random(shape) < 0.01, priors.Matern(sd=2, length=15, mean=1)
    data, covariance = rng.normal(size=mask.sum()), own_covariance(prior, shape)
    exact = closed_form(
        ji.Posterior(likelihoods.Gaussian(operators.Mask(mask), data, sd=0.05), prior)
    )
    across = covariance[mask.ravel()]
    among = across[:, mask.ravel()] + 0.05**2 * np.eye(len(data))
    gain = np.linalg.solve(among, across)
    assert exact.method == "data space"
    np.testing.assert_allclose(exact.mean.ravel(), 1 + (data - 1) @ gain, atol=1e-3)
    np.testing.assert_allclose(
        exact.std.ravel() ** 2, np.diag(covariance) - (gain * across).sum(0), 5e-3
    )
    evidence = scipy.stats.multivariate_normal(np.ones(len(data)), among).logpdf(data)
    assert exact.log_evidence == pytest.approx(evidence, abs=0.02)


def test_a_far_mean_costs_no_precision():
    seen = operators.Mask(np.arange(40) % 8 == 0)

    def mean(level):
        noise = likelihoods.Gaussian(seen, level + np.sin(np.arange(5.0)), sd=0.01)
        return closed_form(ji.Posterior(noise, priors.Matern(sd=1, length=9, mean=level))).mean

    np.testing.assert_allclose(mean(1e6) - 1e6, mean(0), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "share"), [((24, 20), 0.1), ((600,), 1)], ids=str)
def test_unknown_sd_and_length_match_quadrature(shape, share):
    rng = np.random.default_rng(0)
    seen = rng.random(shape).ravel() < share
    truth = np.linalg.cholesky(correlations(shape, 9)) @ rng.normal(0, 1.5, seen.size)
    data = truth[seen] + rng.normal(0, 0.2, seen.sum())

    def log_normal(median):
        return ji.Unknown(
            lambda v: jax.scipy.stats.norm.logpdf(jax.numpy.log(v / median)) - jax.numpy.log(v)
        )

    posterior = ji.Posterior(
        likelihoods.Gaussian(operators.Mask(seen.reshape(shape)), data, sd=0.2),
        priors.Matern(sd=log_normal(1), length=log_normal(6)),
    )
    cm = ji.cm_estimate(posterior, KEY, target_ess=200)
    grids, logs = {"sd": np.geomspace(0.5, 8, 150), "length": np.geomspace(2, 80, 60)}, []
    for length in grids["length"]:
        values, vectors = np.linalg.eigh(correlations(shape, length)[np.ix_(seen, seen)])
        variances = np.outer(grids["sd"] ** 2, values) + 0.04
        logs.append(-(np.log(variances) + (data @ vectors) ** 2 / variances).sum(1) / 2)
    sd, length = np.meshgrid(*grids.values())
    weights = scipy.special.softmax(logs - (np.log(sd) ** 2 + np.log(length / 6) ** 2) / 2)
    assert cm.converged
    for name, grid in (("sd", sd), ("length", length)):
        assert abs(cm[name].mean - np.sum(weights * grid)) < 4 * cm[name].mcse
        spread = np.cov(np.log(grid).ravel(), aweights=weights.ravel(), ddof=0) ** 0.5
        assert np.log(cm[name].draws).std() == pytest.approx(spread, rel=4 / (2 * 200) ** 0.5)


@pytest.mark.parametrize(
    ("given", "shape", "words"),
    [
        ({"length": -1}, (5,), "length"),
        ({"sd": [1, 2]}, (2,), "sd"),
        ({"smoothness": 9}, (5,), "at most 4"),
        ({"spacing": (1, 2)}, (5,), "spacing"),
        ({}, (2, 2, 2, 2), "at most 3 axes"),
        ({"mean": np.ones(3)}, (5,), "mean"),
    ],
)
def test_bad_settings_are_named(given, shape, words):
    with pytest.raises(ValueError, match=words):
        priors.Matern(**{"sd": 1, "length": 3} | given).terms(shape)
