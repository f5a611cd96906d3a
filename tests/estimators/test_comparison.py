"""Held-out predictions and simultaneous bands, against Gaussian algebra and SciPy's densities."""

import jax
import numpy as np
import pytest
import scipy.stats

import jaxinv as ji
from jaxinv import likelihoods, operators, priors
from jaxinv.results.predictions import log_predictive_densities

KEY, SIZE = jax.random.key(0), 60
SEEN = operators.Identity(SIZE)
WALK = np.minimum.outer(*[np.arange(1.0, SIZE + 1)] * 2)


def walk(sd, seed=0):
    rng = np.random.default_rng(seed)
    truth = np.cumsum(rng.normal(size=SIZE))
    return truth, likelihoods.Gaussian(SEEN, truth + rng.normal(0, sd, SIZE), sd=sd)


@pytest.mark.parametrize("sd", [1, 0.002])
def test_held_out_densities_match_the_closed_form(sd):
    _, seen = walk(sd)
    covariances = {"<walk>": WALK, "white": 20 * np.eye(SIZE)}
    models = {n: ji.Posterior(seen, priors.Gaussian(covariance=c)) for n, c in covariances.items()}
    found = ji.compare(models, KEY)
    assert found.converged and found.best == "<walk>" and "&lt;walk" in found._repr_html_()
    for name, covariance in covariances.items():
        exact, covariance = np.zeros(SIZE), covariance + sd**2 * np.eye(SIZE)
        for held in found.folds == np.arange(5)[:, None]:
            across = covariance[np.ix_(~held, held)]
            gain = np.linalg.solve(covariance[np.ix_(~held, ~held)], across)
            std = np.sqrt(np.diag(covariance)[held] - (gain * across).sum(0))
            exact[held] = scipy.stats.norm.logpdf(seen.data[held], seen.data[~held] @ gain, std)
        # From 2,000 draws, a log-density z sds out has an error of (z² + 1) / √4000 at most.
        squares = 2 * (exact.max() - exact)
        assert np.all(np.abs(found.pointwise[name] - exact) < 4.5 * (squares + 2) / 4000**0.5)
    difference, error = found.difference("white")
    assert difference < -4 * error
    found.plot().canvas.draw()


Y, X = np.array([0.0, 3, 7]), np.array([0.5, 2.5, 9])
THREE = operators.Identity(3)


@pytest.mark.parametrize(
    ("likelihood", "law"),
    [
        (
            likelihoods.Gaussian(THREE, Y, sd=[1, 2, 3], mean=1),
            scipy.stats.norm(X + 1, [1, 2, 3]).logpdf,
        ),
        (likelihoods.Gaussian(THREE, Y, sd=ji.Unknown()), scipy.stats.norm(X, 0.7).logpdf),
        (likelihoods.Laplace(THREE, Y, scale=2), scipy.stats.laplace(X, 2).logpdf),
        (likelihoods.StudentT(THREE, Y, scale=2, df=3), scipy.stats.t(3, X, 2).logpdf),
        (likelihoods.Poisson(THREE, Y, background=1), scipy.stats.poisson(X + 1).logpmf),
        (likelihoods.Transmission(THREE, Y, blank=9), scipy.stats.poisson(9 * np.exp(-X)).logpmf),
    ],
)
def test_each_noise_has_scipys_density(likelihood, law):
    draws = {"x": np.tile(X, (20, 1)), "sd": np.full(20, 0.7)}
    np.testing.assert_allclose(log_predictive_densities(likelihood, draws), law(Y), atol=1e-4)


def test_models_that_cannot_be_compared_are_refused():
    one, other = (ji.Posterior(walk(1, seed)[1], priors.Smoothness(1)) for seed in (0, 1))
    correlated = ji.Posterior(likelihoods.Gaussian(SEEN, one.likelihoods[0].data, covariance=WALK))
    for rest, words in [([], "at least two"), ([other], "same data"), ([correlated], "covariance")]:
        with pytest.raises(ValueError, match=words):
            ji.compare(dict(zip("ab", [one, *rest], strict=False)), KEY)


@pytest.mark.parametrize("method", ["auto", "hmc"])
def test_a_band_holds_whole_draws_of_the_exact_posterior(method):
    _, seen = walk(1)
    covariance = np.linalg.inv(np.linalg.inv(WALK) + np.eye(SIZE))
    posterior = ji.Posterior(seen, priors.Smoothness(0.5, boundary="start"))
    cm = ji.cm_estimate(posterior, KEY, method=method, target_ess=1000)
    truths = np.random.default_rng(0).multivariate_normal(
        covariance @ seen.data, covariance, 20_000
    )
    lower, upper = cm.band(0.95)
    held = np.mean(((lower <= truths) & (truths <= upper)).all(1))
    assert abs(held - 0.95) < 4 * (0.95 * 0.05 / 1000) ** 0.5
    assert np.mean([cm.coverage(x, 0.8) for x in truths[:200]]) == pytest.approx(0.8, abs=0.025)
    with pytest.raises(ValueError, match="kept draws"):
        cm.band(0.99999)
    replicas = cm.predictive(KEY)
    assert replicas.var(0).mean() == pytest.approx(1 + np.diag(covariance).mean(), rel=0.03)
    cm.plot_coverage(truths[0]).canvas.draw()
