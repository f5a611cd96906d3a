"""Holes, walls, spikes and stars: each is solved, or the run says that it is not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.stats

import jaxinv as ji
from bench.verdicts.truths import quadrature
from jaxinv import likelihoods, operators, priors
from jaxinv.optimisation import driver
from jaxinv.optimisation.common import Iterate
from jaxinv.sampling import streaming
from jaxinv.sampling.batches import Moments
from jaxinv.sampling.verdict import judge
from jaxinv.support.clock import Clock

pytestmark = pytest.mark.filterwarnings("ignore::jaxinv.MisfitWarning")

KEY = jax.random.key(0)
SHAPE = (32, 32)
SAME = operators.Identity(SHAPE)
RARE = np.random.default_rng(0).random(SHAPE) < 0.015


def holed(side, hole, sd, prior):
    """Ones, with a first row of zeros so that no constant explains all the data."""
    image, missing = np.ones((side, side)), np.zeros((side, side), bool)
    image[:1], missing[8 : 8 + hole, 8 : 8 + hole] = 0, True
    noise = likelihoods.Gaussian(
        operators.Identity(image.shape), np.ma.array(image, mask=missing), sd=sd
    )
    return ji.Posterior(noise, prior), missing


@pytest.mark.parametrize(
    "model", [(48, 32, 1e-4, priors.TotalVariation(1)), (96, 13, 1e-3, priors.Smoothness(1))]
)
@pytest.mark.parametrize("from_zero", [False, True])
def test_a_hole_is_filled(model, from_zero):
    posterior, missing = holed(*model)
    best = ji.map_estimate(posterior, x0=np.zeros(missing.shape) if from_zero else None)
    assert best.converged
    np.testing.assert_allclose(best.x[missing], 1, atol=0.02)


def test_a_solver_that_leaves_a_hole_unfilled_is_not_believed(monkeypatch):
    posterior, missing = holed(96, 13, 1e-3, priors.Smoothness(1))

    def standing_still(energy, x, clock):
        return (Iterate(x, 100 * turn, 0.0) for turn in range(1, 1000))

    monkeypatch.setattr(driver, "quasi_newton_iterates", standing_still)
    with pytest.warns(ji.ConvergenceWarning, match="stalled"):
        ji.map_estimate(posterior, x0=np.where(missing, 0, posterior.likelihoods[0].data))


def test_each_element_takes_the_better_of_its_two_minima():
    y = np.array([20, 3, -6, 0.1, 4.2, 5.2, 1e4])
    noise = likelihoods.Gaussian(operators.Identity(7), y, sd=1)
    best = ji.map_estimate(ji.Posterior(noise, priors.Cauchy(30)))
    least = quadrature(
        lambda x: (x - y[:, None]) ** 2 / 2 + np.log1p((30 * x) ** 2), [y, 0], -np.inf, np.inf
    )[1]
    assert best.converged and best.x[0] == pytest.approx(19.90, abs=0.01)
    assert best.objective == pytest.approx(least.sum(), abs=2e-3)


@pytest.mark.parametrize("method", ["auto", "hmc"])
def test_elements_pressed_on_a_wall(method):
    noise = likelihoods.Gaussian(SAME, np.where(RARE, -1e4, 5), sd=1)
    cm = ji.cm_estimate(ji.Posterior(noise, priors.Box(0, 20)), KEY, method=method)
    assert cm.converged and cm.ess.min() >= 25
    assert np.all(np.abs(cm.mean[RARE] - 1e-4) < 5e-4 / np.sqrt(cm.ess[RARE]))


def test_the_minimum_on_a_wall_that_is_pressed_hard():
    noise = likelihoods.Gaussian(SAME, np.where(RARE, -1e4, 5), sd=1)
    best = ji.map_estimate(ji.Posterior(noise, priors.Box(0, 20)))
    assert best.converged
    np.testing.assert_allclose(best.x, np.where(RARE, 0, 5), atol=0.01)


@pytest.mark.slow
def test_elements_leave_the_spike_of_a_cauchy_prior():
    noise = likelihoods.Gaussian(SAME, 8.0 * RARE, sd=1)
    cm = ji.cm_estimate(ji.Posterior(noise, priors.Cauchy(400)), KEY)
    assert cm.converged
    assert np.all(np.abs(cm.mean[RARE] - 7.74) < 5 * 1.02 / np.sqrt(cm.ess[RARE]))
    assert np.all(np.abs(cm.std[RARE] - 1.02) < 5 * 1.02 / np.sqrt(2 * cm.ess[RARE]))


def star(*bounds):
    counts = np.random.default_rng(0).poisson(0.5, SHAPE)
    counts[3, 4] = 10**6
    return ji.Posterior(likelihoods.Poisson(SAME, counts), *bounds), counts


@pytest.mark.parametrize(("method", "bounds"), [("auto", [priors.Positive()]), ("hmc", [])])
@pytest.mark.slow
def test_a_star_among_empty_pixels(method, bounds):
    posterior, counts = star(*bounds)
    cm = ji.cm_estimate(posterior, KEY, method=method)
    gamma = scipy.stats.gamma(counts + 1)
    assert cm.converged and cm.draws.min() >= 0
    assert np.all(np.abs(cm.mean - gamma.mean()) < 5.5 * gamma.std() / np.sqrt(cm.ess))
    assert cm.std[3, 4] == pytest.approx(1000, rel=5 / float(2 * cm.ess[3, 4]) ** 0.5)


def test_no_rate_is_negative_behind_a_blur():
    _, counts = star()
    blur = operators.Convolution([[0.02, 0.96, 0.02]], SHAPE, boundary="periodic")
    posterior = ji.Posterior(likelihoods.Poisson(blur, counts))
    with pytest.warns(ji.ConvergenceWarning):
        cm = ji.cm_estimate(posterior, KEY, target_ess=1e6, max_seconds=6)
    draws = cm.draws.astype(float)
    rates = 0.96 * draws + 0.02 * (np.roll(draws, 1, -1) + np.roll(draws, -1, -1))
    assert rates.min() > -0.01


@pytest.mark.parametrize(("share", "stage"), [(0, "the search for a start"), (1, "warm-up")])
def test_a_stage_that_was_cut_short_spoils_the_verdict(share, stage, monkeypatch):
    shares, whole = iter([share, 1 - share, 1]), Clock.share
    monkeypatch.setattr(Clock, "share", lambda self, _: whole(self, next(shares)))
    with pytest.warns(ji.ConvergenceWarning, match=f"ran out during {stage}"):
        ji.cm_estimate(star(priors.Positive())[0], KEY, max_seconds=1000, target_ess=20)


def test_chains_start_in_different_modes_at_any_size():
    noise = likelihoods.Gaussian(operators.Function(jnp.square, 200), np.ones(200), sd=0.05)
    with pytest.warns(ji.ConvergenceWarning, match="gave up"):
        ji.cm_estimate(ji.Posterior(noise, priors.Gaussian(mean=0.5, sd=2)), KEY)


@pytest.mark.parametrize(
    ("ess", "rhat", "words"),
    [(30, 1.1, ""), (24, 1.0, "`x[3, 4]` has 24 of the 25"), (50, 1.25, "`x[3, 4]` has an R-hat")],
)
def test_one_element_in_a_thousand_has_a_say(ess, rhat, words):
    found = Moments(np.zeros(SHAPE), np.ones(SHAPE), np.full(SHAPE, 400.0), np.ones(SHAPE))
    found.ess[3, 4], found.rhat[3, 4] = ess, rhat
    shortfall = judge({"x": found}, {"x": np.ones(SHAPE, bool)}, 100, 4).shortfall
    assert words in shortfall and bool(words) == bool(shortfall)


def smoothing():
    data = np.random.default_rng(0).normal(size=SHAPE)
    return ji.Posterior(likelihoods.Gaussian(SAME, data, sd=1), priors.TotalVariation(3))


def test_tracked_quantities_reach_the_target_and_constant_ones_do_not_hinder():
    track = {"level": jnp.mean, "never": lambda x: x[0, 0] > 100}
    cm = ji.cm_estimate(smoothing(), KEY, track=track)
    level = cm.tracked["level"]
    assert cm.converged and level.ess >= 100
    assert abs(level.mean - cm.data.mean()) < 4 * level.mcse


def test_elements_that_bounds_pin_do_not_hinder():
    noise = likelihoods.Gaussian(SAME, np.full(SHAPE, 5), sd=1)
    cm = ji.cm_estimate(ji.Posterior(noise, priors.Box(5.0 * RARE, 20 - 15.0 * RARE)), KEY)
    assert cm.converged and np.all(cm.draws[:, RARE] == 5)


@pytest.mark.slow
def test_a_failed_gradient_check_spoils_the_verdict():
    def half_seen(x):
        return -(x**2 + jax.lax.stop_gradient(x**2)) / 4

    with pytest.warns(ji.ConvergenceWarning, match="gradient check"):
        ji.cm_estimate(ji.Posterior(likelihoods.Custom(half_seen, 8)), KEY, keep=0)


def test_a_quantile_beyond_the_draws_is_refused():
    noise = likelihoods.Gaussian(SAME, np.full(SHAPE, 20), sd=1)
    posterior = ji.Posterior(noise, priors.Box(0, 40))
    with pytest.raises(ValueError, match="`target_ess` to 4000"):
        ji.cm_estimate(posterior, KEY).interval(0.999)
    lower, upper = ji.cm_estimate(posterior, KEY, target_ess=4000).interval(0.999)
    outside = scipy.stats.norm(20).cdf(lower) + scipy.stats.norm(20).sf(upper)
    assert outside.mean() == pytest.approx(1e-3, rel=0.2)


def test_no_interval_is_printed_or_given_in_silence_after_a_few_draws():
    with pytest.warns(ji.ConvergenceWarning):
        cm = ji.cm_estimate(smoothing(), KEY, max_seconds=1e-3, track={"level": jnp.mean})
    assert "95% interval" not in cm.summary()
    with pytest.warns(ji.ConvergenceWarning, match="too short"):
        cm.interval(0.95)


def test_short_counters_widen_before_they_fill(monkeypatch):
    monkeypatch.setattr(streaming, "LARGE", 4)
    noise = likelihoods.Laplace(operators.Identity(5), np.zeros(5), scale=1)
    cm = ji.cm_estimate(ji.Posterior(noise), KEY, target_ess=70_000, keep=0)
    assert cm.converged and cm.diagnostics["draws"] > 2**16
    np.testing.assert_array_equal(cm.marginals.counts.sum(1), cm.diagnostics["draws"])
    assert cm.marginals.counts.dtype == np.uint32 and cm.marginals.counts.shape[1] == 32


class Bounded(priors.Prior):
    """A bound on the output of any operator."""

    term: ji.Term

    def terms(self, shape):
        return (self.term,)


def rising(size):
    return Bounded(ji.Term(ji.potentials.Indicator(0.0, np.inf), operators.Differences(size)))


@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_monotone_minimum_is_the_isotonic_regression(noise):
    y = np.linspace(-3, 1, 300) + noise * np.random.default_rng(0).normal(size=300)
    fit = likelihoods.Gaussian(operators.Identity(300), y, sd=0.3)
    best = ji.map_estimate(ji.Posterior(fit, rising(300)))
    assert best.converged and np.diff(best.x).min() >= 0
    np.testing.assert_allclose(best.x, scipy.optimize.isotonic_regression(y).x, atol=0.01)


def test_monotone_draws_match_rejection_sampling():
    y = np.arange(-3.0, 2)
    fit = likelihoods.Gaussian(operators.Identity(5), y, sd=1.5)
    cm = ji.cm_estimate(ji.Posterior(fit, rising(5)), KEY, target_ess=1000)
    free = np.random.default_rng(0).normal(y, 1.5, (10**6, 5))
    kept = free[np.diff(free).min(1) >= 0]
    assert cm.converged and np.diff(cm.draws).min() >= 0
    assert np.all(np.abs(cm.mean - kept.mean(0)) < 4.5 * cm.mcse)


def test_a_bound_heeds_its_scale_and_offset():
    same, unit = operators.Identity(5), ji.potentials.Indicator(0.0, 1.0)
    bound = Bounded(ji.Term(unit, same, scale=-0.5, offset=np.asarray(0.5)))
    best = ji.map_estimate(ji.Posterior(likelihoods.Gaussian(same, np.arange(-3, 2), sd=1), bound))
    np.testing.assert_allclose(best.x, np.clip(np.arange(-3, 2), -2.5, -0.5), atol=1e-3)
