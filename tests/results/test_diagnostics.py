import numpy as np
import pytest
import scipy.stats

import jaxinv as ji
from jaxinv.results.diagnostics import model_checks, residuals
from jaxinv.results.report import gradient_failure
from jaxinv.statistics.summaries import simultaneous_chains
from tests.fits import fit, made_up, summary_of

N = 2000
SAME = ji.operators.Identity(N)


def denoising(stated=0.5, spread=1.0):
    """A Gaussian posterior for data of sd 0.5, and its exact draws, widened by `spread`."""
    rng = np.random.default_rng(0)
    data = 100 + rng.normal(size=N) + 0.5 * rng.normal(size=N)
    likelihood = ji.likelihoods.Gaussian(SAME, data, sd=stated)
    variance = 1 / (1 + stated**-2)
    mean = 100 + variance * (data - 100) / stated**2
    chains = mean + spread * variance**0.5 * rng.normal(size=(4, 4, N))
    return ji.Posterior(likelihood, ji.priors.Gaussian(mean=100, sd=1)), summary_of(chains)


def verdict(posterior, summary):
    checks = model_checks(posterior.as_energy(), {"x": summary})
    return checks, gradient_failure(checks) or made_up((N,), diagnostics=checks).summary().verdict


def test_exact_draws_pass_even_when_they_are_few():
    checks, words = verdict(*denoising())
    assert abs(checks["virial"] - 1) < 4 * (2 / N / 16) ** 0.5
    assert 0.4 < checks["virial_error"] / (2 / N / 16) ** 0.5 < 2
    assert abs(checks["residual_rms"] - 1) < 4 / (2 * N) ** 0.5
    assert words == "Converged."


def test_narrow_draws_fail_the_gradient_check():
    checks, words = verdict(*denoising(spread=0.9))
    assert abs(checks["virial"] - 0.81) < 0.03
    assert "gradient check" in words


def test_overstated_noise_is_reported():
    assert "smaller than the stated noise" in verdict(*denoising(stated=1.5))[1]


def test_the_worst_of_several_likelihoods_is_reported_and_bounds_void_the_gradient_check():
    posterior, summary = denoising()
    noisy = ji.likelihoods.Gaussian(SAME, summary.mean + 30, sd=10.0)
    checks, words = verdict(ji.Posterior(posterior, noisy, ji.priors.Positive()), summary)
    assert checks["residual_likelihood"] == 1
    assert checks["residual_rms"] == pytest.approx(3, abs=0.02)
    assert "virial" not in checks
    assert "larger than the stated noise" in words


@pytest.mark.parametrize(("draws", "keys"), [(0, 0), (1, 8), (5, 11)])
def test_few_kept_draws_give_what_they_can(draws, keys):
    posterior, summary = denoising()
    thinned = type(summary)(**vars(summary) | {"chains": summary.draws[None, :draws]})
    checks = model_checks(posterior.as_energy(), {"x": thinned})
    assert len(checks) == keys
    assert np.isfinite(list(checks.values())).all()


def test_a_real_run_passes_with_its_hyperparameters():
    found = fit(unknowns=True).diagnostics
    assert abs(found["virial"] - 1) < 4 * found["virial_error"] < 0.4
    assert found["patch_p"] > 1e-3


NOISES = {
    "laplace": lambda x, r: ji.likelihoods.Laplace(SAME, r.laplace(x, 2), scale=2),
    "student": lambda x, r: ji.likelihoods.StudentT(
        SAME, x + 2 * r.standard_t(3, N), scale=2, df=3
    ),
    "poisson": lambda x, r: ji.likelihoods.Poisson(SAME, r.poisson(x + 0.1), background=0.1),
    "transmission": lambda x, r: ji.likelihoods.Transmission(
        SAME, r.poisson(20 * np.exp(-x)), blank=20
    ),
    "missing": lambda x, r: ji.likelihoods.Gaussian(
        SAME, np.ma.array(r.normal(x + 1, x + 1), mask=x < 0.5), sd=x + 1, mean=1
    ),
}


@pytest.mark.parametrize("noise", NOISES)
def test_residuals_of_the_truth_are_standard_normal(noise):
    rng = np.random.default_rng(1)
    x = rng.exponential(size=N).astype(np.float32)
    likelihood = NOISES[noise](x, rng)
    scores = residuals(ji.Posterior(likelihood), {"x": x}, 0)
    seen = ~np.isnan(scores)
    assert seen.sum() == likelihood.count
    assert scipy.stats.kstest(scores[seen], "norm").pvalue > 1e-3
    higher = x - 1 if noise == "transmission" else x + 1
    assert np.nanmean(residuals(ji.Posterior(likelihood), {"x": higher}, 0)) < -0.2


def test_chains_thinned_differently_are_lined_up():
    for draws in np.random.default_rng(0).integers(16, 500, 30):
        times = np.arange(1, draws + 1)[None]
        kept = {str(k): summary_of(times[:, k - 1 :: k]) for k in (1, 4, 16)}
        for chains in simultaneous_chains(kept).values():
            np.testing.assert_array_equal(chains, kept["16"].chains)
