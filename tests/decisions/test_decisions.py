import functools
import signal

import jax.numpy as jnp
import numpy as np
import pytest

import jaxinv as ji
from jaxinv.decisions import (
    Absolute,
    Quantile,
    SmallBall,
    bayes_estimate,
    bayes_risk,
    expected_loss,
)
from jaxinv.support.clock import Clock
from tests.fits import KEY, made_up, summary_of

# Denoising under an L1 prior: the posterior is skewed, and each element is a 1-D integral.
N = 48
DATA = np.linspace(-0.5, 3.5, N)
ALPHA = 2.0
GRID = np.linspace(-8, 10, 9001)[:, None]


def model(data=DATA):
    likelihood = ji.likelihoods.Gaussian(ji.operators.Identity(len(data)), data, sd=1.0)
    return ji.Posterior(likelihood, ji.priors.L1(ALPHA))


def weights(data=DATA):
    density = np.exp(-((GRID - data) ** 2) / 2 - ALPHA * np.abs(GRID))
    return density / density.sum(0)


def expectation(values, data=DATA):
    return (weights(data) * values).sum(0)


def cdf(z):
    return expectation(z >= GRID)


TRACK = {"total": lambda x: x.sum(), "above": lambda x: x > 0.5}


@functools.cache
def fit():
    return ji.cm_estimate(model(), KEY, method="hmc", target_ess=5000, track=TRACK)


def chance_error(p):
    """Four standard errors of a probability; the run has at least half its target in a tail."""
    return 4 * np.sqrt(p * (1 - p) / 2500)


def test_the_expected_squared_loss_of_the_mean_is_the_trace_of_the_covariance():
    cm = fit()
    centred = GRID - expectation(GRID)
    variances = expectation(centred**2)
    error = np.sqrt(np.sum(expectation(centred**4) - variances**2) / 2500)
    assert expected_loss(cm, bayes_estimate(cm)) == pytest.approx(variances.sum(), abs=4 * error)
    by_draws = expected_loss(cm, DATA, lambda x, z: (x - z) ** 2)
    assert by_draws == pytest.approx(np.mean(np.sum((cm.draws - DATA) ** 2, 1)), rel=1e-5)
    assert expected_loss(cm, DATA) == pytest.approx(expectation((GRID - DATA) ** 2).sum(), rel=0.02)


@pytest.mark.parametrize(("loss", "q"), [("absolute", 0.5), (Quantile(0.9), 0.9)])
def test_absolute_and_quantile_losses_give_quantiles(loss, q):
    cm = fit()
    best = bayes_estimate(cm, loss)
    np.testing.assert_allclose(cdf(best), q, atol=chance_error(q))
    for step in (-0.2, 0.2):
        assert expected_loss(cm, best, loss) < expected_loss(cm, best + step, loss)


def test_symmetric_intervals_and_tracked_functions_match_quadrature():
    cm = fit()
    mode = np.sign(DATA) * np.maximum(np.abs(DATA) - ALPHA, 0)
    lower, upper = cm.interval(0.9, about=mode)
    np.testing.assert_allclose(cdf(upper) - cdf(lower), 0.9, atol=chance_error(0.9))
    total, above = cm.tracked["total"], cm.tracked["above"]
    assert abs(bayes_estimate(total) - expectation(GRID).sum()) < 4 * total.mcse
    assert np.all(np.abs(above.mean - expectation(GRID > 0.5)) < 4 * above.mcse + 1e-3)


@pytest.mark.parametrize(("size", "unit"), [(2, 1.0), (40, 1e-4), (40, 1e4)])
def test_a_smooth_loss_of_ones_own_in_any_units(size, unit):
    draws = np.random.default_rng(0).gamma(3, 0.2, (2, 200, size))
    linex = lambda x, z: jnp.expm1((x - z) / unit) - (x - z) / unit  # noqa: E731
    best = bayes_estimate(summary_of(unit * draws), linex)
    np.testing.assert_allclose(best / unit, np.log(np.exp(draws).mean((0, 1))), atol=2e-3)


def test_a_ball_and_a_loss_with_a_jump_find_the_heavier_mode():
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(1, 2000, 2)) * 0.3 + np.where(rng.random((1, 2000, 1)) < 0.7, 2, -2)
    for loss in (SmallBall(0.6), lambda x, z: jnp.linalg.norm(x - z) > 0.6):
        best = bayes_estimate(summary_of(draws), loss)
        np.testing.assert_allclose(best, 2, atol=0.12)
        exact = 1 - 0.7 * (1 - np.exp(-2))
        assert expected_loss(summary_of(draws), best, loss) == pytest.approx(exact, abs=0.045)


def test_a_posterior_without_a_mean_has_other_estimates():
    cm = made_up((3,), mean=np.full(3, np.nan, np.float32), std=np.full(3, np.nan))
    assert expected_loss(cm, np.zeros(3)) == np.inf
    with pytest.raises(ValueError, match="no mean"):
        bayes_estimate(cm)
    best = bayes_estimate(cm, lambda x, z: (x - z - 1) ** 2)
    np.testing.assert_allclose(best, cm.draws.mean(0) - 1, atol=2e-3)


def test_complex_unknowns():
    cm = made_up((20,), is_complex=True)
    best = bayes_estimate(cm, lambda x, z: jnp.abs(x - z - 1j) ** 2)
    np.testing.assert_allclose(best, cm.mean - 1j, atol=2e-3)
    assert expected_loss(cm, cm.mean) == pytest.approx(cm.draws.var(0).sum(), rel=1e-4)
    assert Absolute()(np.array([3 + 4j]), np.zeros(1)) == 7


@pytest.mark.slow
def test_the_mean_has_a_lower_bayes_risk_than_the_mode():
    def mean(posterior, key):
        return ji.cm_estimate(posterior, key, method="hmc", track=TRACK).mean

    def mode(posterior, _):
        return ji.map_estimate(posterior).x

    def risk(estimator):
        return bayes_risk(estimator, model(), KEY, trials=10)

    of_mean, of_mode = risk(mean), risk(mode)
    exact = risk(lambda p, _: expectation(GRID, np.asarray(p.likelihoods[0].data)))
    assert abs((of_mean - exact).mean) < 4 * (of_mean - exact).error
    assert (of_mode - of_mean).mean > 3 * (of_mode - of_mean).error


def test_bayes_risk_matches_formulas():
    def data(posterior, _):
        return posterior.likelihoods[0].data

    raw = bayes_risk(data, model(), KEY, "absolute", trials=150)
    assert raw.error == pytest.approx(np.sqrt(N * (1 - 2 / np.pi) / 150), rel=0.2)
    assert abs(raw.mean - N * np.sqrt(2 / np.pi)) < 4 * raw.error
    zero = bayes_risk(lambda *_: np.zeros(N), model(), KEY, trials=150)
    assert abs(zero.mean - N * 2 / ALPHA**2) < 4 * zero.error
    fixed = bayes_risk(lambda *_: np.zeros(N), model(), KEY, trials=2, truth=lambda _: np.ones(N))
    assert (fixed.mean, fixed.error) == (N, 0)


def test_ctrl_c_inside_an_estimator_stops_the_trials():
    calls = []

    def estimator(posterior, _):
        with Clock():  # as both estimators do
            calls.append(signal.raise_signal(signal.SIGINT))
        return np.zeros(N)

    with pytest.raises(KeyboardInterrupt):
        bayes_risk(estimator, model(), KEY, trials=10)
    assert len(calls) == 1


def test_what_cannot_be_answered_is_refused():
    wide, (likelihood,) = made_up((30,)), model().likelihoods
    with pytest.raises(ValueError, match="map_estimate"):
        bayes_estimate(wide, SmallBall(0.1))
    with pytest.raises(ValueError, match="no gradient"):
        bayes_estimate(wide, lambda x, z: jnp.abs(x - z) > 1)
    with pytest.raises(ValueError, match="`keep`"):
        expected_loss(made_up((3,), chains=np.zeros((2, 0, 3))), np.zeros(3), "absolute")
    with pytest.raises(ValueError, match="`estimate`"):
        expected_loss(wide, np.zeros((30, 1)))
    with pytest.raises(TypeError, match="`loss`"):
        bayes_estimate(wide, "cubic")
    with pytest.raises(ValueError, match="`q`"):
        Quantile(90)
    with pytest.raises(ValueError, match="improper"):
        bayes_risk(lambda *_: DATA, ji.Posterior(likelihood, ji.priors.TotalVariation(1.0)), KEY)
    with pytest.raises(ValueError, match="`trials`"):
        bayes_risk(lambda *_: DATA, model(), KEY, trials=1)
