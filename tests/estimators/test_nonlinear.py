"""Gauss–Newton, the Laplace approximation and the low-rank sampler, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.stats

import jaxinv as ji
from jaxinv import likelihoods, operators, priors
from jaxinv.gaussian import closed_form

KEY, SIZE = jax.random.key(0), 150
PRIOR = priors.Matern(sd=0.5, length=40)
WHITEN = np.asarray(PRIOR.terms((SIZE,))[0].operator.stored_matrix().toarray()) / 0.5


def on_the_host(m, xp=np):
    """The steady temperature along a rod of conductivity eᵐ."""
    return xp.cumsum(xp.exp(-m)) / SIZE


@jax.custom_vjp
def reverse_only(m):
    """A solver that loops until it is done, with a hand-written adjoint."""
    return jax.lax.while_loop(lambda c: c[0] < 1, lambda c: (1, on_the_host(m, jnp)), (0, m))[1]


reverse_only.defvjp(
    lambda m: (reverse_only(m), m),
    lambda m, y: (-jnp.exp(-m) * jnp.cumsum(y[::-1])[::-1] / SIZE,),
)


def rod(step, sd):
    rng = np.random.default_rng(0)
    clean = on_the_host(np.linalg.solve(WHITEN, rng.normal(size=SIZE)))[::step]
    data = clean + rng.normal(0, sd, clean.shape)
    forward = operators.Function(lambda m: reverse_only(m)[::step], SIZE)

    def residuals(m):
        return np.concatenate([(on_the_host(m)[::step] - data) / sd, WHITEN @ m])

    fit = scipy.optimize.least_squares(residuals, np.zeros(SIZE), "3-point", method="lm")
    return ji.Posterior(likelihoods.Gaussian(forward, data, sd=sd), PRIOR), fit


@pytest.mark.parametrize("many", [False, True])
def test_a_solver_without_a_forward_mode_gives_scipys_minimum_and_covariance(many, monkeypatch):
    if many:
        monkeypatch.setattr("jaxinv.preconditioners.low_rank._MOST_ROWS", 128)
    posterior, fit = rod(1 if many else 10, 0.01)
    best = ji.map_estimate(posterior)
    std = np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
    assert best.converged and best.method == "gauss-newton" and best.iterations <= 15
    assert np.abs((best.x - fit.x) / std).max() < 0.05
    with pytest.warns(ji.ConvergenceWarning, match="poor"):
        quick = ji.laplace_estimate(posterior)
    np.testing.assert_allclose(quick.std, std, rtol=0.02)
    volume = np.linalg.slogdet(WHITEN)[1] - np.linalg.slogdet(fit.jac.T @ fit.jac)[1] / 2
    noise = (len(fit.fun) - SIZE) * np.log(0.01 * (2 * np.pi) ** 0.5)
    assert quick.log_evidence == pytest.approx(volume - fit.cost - noise, abs=0.1)


def test_large_residuals_do_not_stop_the_search():
    forward = operators.Function(lambda x: jnp.stack([x[0] + 1, -3 * x[0] ** 2 + x[0] - 1]), 1)
    best = ji.map_estimate(ji.Posterior(likelihoods.Gaussian(forward, [0, 0], sd=0.1)))
    assert best.converged and abs(best.x[0]) < 2e-3


def test_the_approximation_is_exact_on_a_linear_gaussian_model(tmp_path):
    data = np.random.default_rng(0).normal(size=40)
    blur = operators.Convolution([0.2, 0.5, 0.3], 40, boundary="zero")
    posterior = ji.Posterior(likelihoods.Gaussian(blur, data, sd=1), priors.Matern(sd=1, length=6))
    quick, exact = ji.laplace_estimate(posterior, track={"sum": jnp.sum}), closed_form(posterior)
    assert quick.converged and "approximation" in quick.message and "approximation" in repr(quick)
    np.testing.assert_allclose([quick.mean, quick.std], [exact.mean, exact.std], atol=1e-4)
    assert abs(quick["sum"].mean - exact.mean.sum()) < 4 * quick["sum"].mcse
    quick.save(tmp_path / "quick")
    assert ji.load(tmp_path / "quick").log_evidence == pytest.approx(exact.log_evidence, abs=1e-3)


def test_many_counts_are_nearly_gaussian():
    counts = np.array([400, 900, 2500])
    quick = ji.laplace_estimate(ji.Posterior(likelihoods.Poisson(operators.Identity(3), counts)))
    assert quick.converged
    np.testing.assert_allclose([quick.mean, quick.std], [counts, counts**0.5], rtol=2e-3)
    with pytest.raises(ValueError, match="evidence"):
        quick.log_evidence  # noqa: B018


@pytest.mark.parametrize(
    ("f", "datum", "sd", "words"),
    [(lambda x: x**3, 0.3, 0.3, "mismatch"), (jnp.square, 1, 0.01, "another mode")],
)
def test_a_poor_approximation_says_so(f, datum, sd, words):
    seen = likelihoods.Gaussian(operators.Function(f, 1), [datum], sd=sd)
    with pytest.warns(ji.ConvergenceWarning, match=words):
        assert not ji.laplace_estimate(ji.Posterior(seen, priors.Gaussian(sd=1))).converged


@pytest.mark.parametrize(
    ("prior", "words"), [(priors.TotalVariation(1), "kinks"), (priors.Positive(), "on a bound")]
)
def test_kinks_and_active_bounds_are_refused(prior, words):
    seen = likelihoods.Gaussian(operators.Identity(3), [-1, 20, 30], sd=1)
    with pytest.raises(ValueError, match=words):
        ji.laplace_estimate(ji.Posterior(seen, prior))


@pytest.mark.parametrize("acceptance", [0.85, 0.3], ids=["as tuned", "with many retries"])
def test_the_low_rank_sampler_matches_quadrature_of_the_one_informed_direction(
    acceptance, monkeypatch
):
    monkeypatch.setattr("jaxinv.sampling.low_rank.LowRank.usual_target", acceptance)
    weights = np.hanning(SIZE) / np.hanning(SIZE).sum()
    m, shift = ji.Variable("m", SIZE), ji.Variable("shift")
    seen = ji.apply(lambda m, shift: jnp.exp(3 * (weights @ m + shift))[None], m, shift)
    posterior = ji.Posterior(
        likelihoods.Gaussian(seen, [1.5], sd=0.7), PRIOR.on(m), priors.Gaussian(sd=0.2).on(shift)
    )
    cm, covariance = (
        ji.cm_estimate(posterior, KEY, target_ess=2000),
        np.linalg.inv(WHITEN.T @ WHITEN),
    )
    variance, s = weights @ covariance @ weights + 0.04, np.linspace(-3, 3, 2001)
    masses = scipy.special.softmax(-(s**2) / variance / 2 - (np.exp(3 * s) - 1.5) ** 2 / 0.98)
    gain, mean = covariance @ weights / variance, masses @ s
    std = np.sqrt(np.diag(covariance) + gain**2 * (masses @ (s - mean) ** 2 - variance))
    assert cm.converged and np.abs((cm.mean - gain * mean) / cm.mcse).max() < 4.5
    assert abs(cm["shift"].mean - 0.04 / variance * mean) < 4 * cm["shift"].mcse
    assert np.abs(cm.std / std - 1).max() < 4.5 / (2 * 500) ** 0.5


@pytest.mark.slow
def test_a_low_rank_run_resumes_bit_for_bit(tmp_path):
    posterior, path = rod(10, 0.05)[0], tmp_path / "run"
    ji.cm_estimate(posterior, KEY, target_ess=30, checkpoint=path)
    assert ji.load(path).mean.shape == (SIZE,)
    resumed = ji.cm_estimate(posterior, KEY, target_ess=200, checkpoint=path)
    np.testing.assert_array_equal(resumed.mean, ji.cm_estimate(posterior, KEY, target_ess=200).mean)
