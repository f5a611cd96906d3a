import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse
import scipy.stats

import jaxinv as ji
from jaxinv.gaussian import closed_form
from jaxinv.operators import Convolution, Fourier, Identity, Mask, Matrix

KEY = jax.random.key(0)
PSF = np.outer([1, 2, 1], [1, 3, 2]) / 24


def blur_matrix(shape, mode):
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    return scipy.ndimage.convolve(units, PSF[None], mode=mode).reshape(len(units), -1).T


def solved(rows, data, sd, prior_precision):
    covariance = np.linalg.inv(rows.T @ rows / sd**2 + prior_precision)
    return covariance @ rows.T @ data.ravel() / sd**2, covariance


def deconvolution(order=1):
    s, t = -10 + 0.01 * np.arange(1, 2002), -10 + 0.57 * np.arange(1, 38)
    rows = np.exp(-np.abs(t[:, None] - s) / 2)
    data = rows @ (np.abs(s) < 3) + np.random.default_rng(0).normal(0, 0.1, 37)
    likelihood = ji.likelihoods.Gaussian(Matrix(rows), data, sd=0.1)
    return ji.Posterior(likelihood, ji.priors.Smoothness(0.5, order=order, boundary="start"))


@pytest.mark.parametrize("order", [1, 2])
def test_the_textbook_deconvolution_agrees_with_numpy(order):
    posterior = deconvolution(order)
    likelihood = posterior.likelihoods[0]
    rows, data = np.asarray(likelihood.operator.entries, float), np.asarray(likelihood.data, float)
    steps = np.diff(np.eye(2001), order, axis=0, prepend=np.zeros((order, 2001)))
    triangle = np.linalg.qr(
        np.block([[10 * rows, 10 * data[:, None]], [steps, 0 * steps[:, :1]]]), "r"
    )
    root = scipy.linalg.solve_triangular(triangle[:-1, :-1], np.eye(2001))
    mean, std = root @ triangle[:-1, -1], np.linalg.norm(root, axis=1)
    cm = ji.cm_estimate(posterior, KEY, keep=10)
    assert (cm.method, cm.converged) == ("gaussian", True)
    assert np.abs((cm.mean - mean) / std).max() < 1e-4
    np.testing.assert_allclose(cm.std, std, rtol=1e-4)
    np.testing.assert_allclose(cm.interval()[1], mean + 1.959964 * std, atol=1e-4 * std.max())


@pytest.mark.slow
def test_hmc_agrees_with_the_closed_form_on_the_textbook_deconvolution():
    posterior = deconvolution()
    exact, cm = closed_form(posterior), ji.cm_estimate(posterior, KEY, method="hmc", target_ess=50)
    assert exact.method == "data space"
    assert cm.converged
    assert 0.5 < np.sqrt(np.mean(((cm.mean - exact.mean) / cm.mcse) ** 2)) < 1.5
    assert abs(np.mean(cm.std / exact.std) - 1) < 0.05


SHAPE = (6, 7)
SEEN = np.arange(42).reshape(SHAPE) % 4 == 0
ROUTES = {
    "diagonal": (Identity(SHAPE), np.eye(42)),
    "fourier": (Convolution(PSF, SHAPE, boundary="periodic"), blur_matrix(SHAPE, "wrap")),
    "dense": (Convolution(PSF, SHAPE, boundary="reflect"), blur_matrix(SHAPE, "reflect")),
    "data space": (Matrix(blur_matrix(SHAPE, "wrap")[::4], SHAPE), blur_matrix(SHAPE, "wrap")[::4]),
}


@pytest.mark.parametrize("route", ROUTES)
def test_each_form_gives_the_covariance_the_evidence_and_draws(route):
    operator, rows = ROUTES[route]
    data = np.random.default_rng(1).normal(size=operator.output_shape)
    posterior = ji.Posterior(
        ji.likelihoods.Gaussian(operator, data, sd=0.3), ji.priors.Gaussian(mean=0.5, sd=2.0)
    )
    mean, covariance = solved(rows, data.ravel() - rows.sum(1) / 2, 0.3, np.eye(42) / 4)
    exact = closed_form(posterior)
    assert exact.method == route
    np.testing.assert_allclose(exact.mean.ravel(), mean + 0.5, atol=1e-4)
    np.testing.assert_allclose(exact.covariance, covariance, atol=1e-4)
    np.testing.assert_allclose(exact.std.ravel() ** 2, np.diag(covariance), rtol=1e-4)
    law = scipy.stats.multivariate_normal(
        rows.sum(1) / 2, 4 * rows @ rows.T + 0.09 * np.eye(len(rows))
    )
    assert exact.log_evidence == pytest.approx(law.logpdf(data.ravel()), abs=1e-3)
    draws = ji.cm_estimate(posterior, KEY).draws.reshape(4000, 42)
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean - 0.5).T)
    assert np.abs(white @ white.T / 4000 - np.eye(42)).max() < 4.5 * np.sqrt(2 / 4000)
    best = ji.map_estimate(posterior)
    assert (best.method, best.converged) == ("gaussian", True)
    np.testing.assert_allclose(best.x, exact.mean, atol=1e-5)


def test_a_complex_unknown_has_the_variance_of_each_part():
    data = np.random.default_rng(2).normal(size=(SEEN.sum(), 2)) @ [1, 1j]
    operator = Fourier(SEEN)
    posterior = ji.Posterior(
        ji.likelihoods.Gaussian(operator, data, sd=1), ji.priors.Gaussian(sd=1)
    )
    cm = ji.cm_estimate(posterior, KEY, keep=0)
    np.testing.assert_allclose(cm.mean, operator.adjoint(data) / 2, atol=1e-5)
    np.testing.assert_allclose(cm.std, (1 + 1j) * np.sqrt(1 - SEEN.mean() / 2), rtol=1e-5)


@pytest.fixture(scope="module")
def inpainting():
    """Too large for a dense factor; with the mean and some variances by SciPy's sparse solver."""
    rng = np.random.default_rng(3)
    seen = rng.random((56, 57)) < 0.7
    data = rng.normal(size=seen.sum())
    posterior = ji.Posterior(
        ji.likelihoods.Gaussian(Mask(seen), data, sd=0.1), ji.priors.Smoothness(1.0)
    )
    paths = (scipy.sparse.csgraph.laplacian(np.eye(n, k=1) + np.eye(n, k=-1)) for n in (57, 56))
    precision = 2 * scipy.sparse.kronsum(*map(scipy.sparse.csr_array, paths)) + scipy.sparse.diags(
        100.0 * seen.ravel()
    )
    solve = scipy.sparse.linalg.factorized(precision.tocsc())
    pull = np.zeros(seen.size)
    pull[seen.ravel()] = 100 * data
    variance = np.array([solve(unit)[i] for i, unit in enumerate(np.eye(400, seen.size))])
    return posterior, solve(pull), variance, solve(np.ones(seen.size)).sum() ** 0.5


def test_conjugate_gradients_give_an_exact_mean_and_independent_draws(inpainting):
    posterior, mean, variance, sd_of_sum = inpainting
    cm = ji.cm_estimate(posterior, KEY, keep=7, track={"sum": jnp.sum})
    assert (cm.method, cm.converged, cm.ess.min(), len(cm.draws)) == ("gaussian", True, 100, 7)
    assert np.abs(cm.mean.ravel() - mean).max() < 1e-3
    assert abs(np.mean(cm.std.ravel()[:400] ** 2 / variance) - 1) < 4 * np.sqrt(2 / 100 / 300)
    total = cm.tracked["sum"]
    assert abs(total.mean - mean.sum()) < 4 * total.mcse
    assert abs(total.std / sd_of_sum - 1) < 4 / np.sqrt(200)
    assert abs(total.quantile(0.84) - mean.sum() - sd_of_sum) < 0.6 * sd_of_sum
    np.testing.assert_allclose(total.draws, cm.draws.sum((1, 2)), atol=1e-2)


def test_conjugate_gradients_resume_and_admit_running_out_of_time(inpainting, tmp_path):
    posterior, path = inpainting[0], tmp_path / "run"
    ji.cm_estimate(posterior, KEY, target_ess=4, checkpoint=path)
    resumed = ji.cm_estimate(posterior, KEY, target_ess=8, checkpoint=path)
    np.testing.assert_array_equal(resumed.std, ji.cm_estimate(posterior, KEY, target_ess=8).std)
    with pytest.warns(ji.ConvergenceWarning, match="max_seconds"):
        assert not ji.cm_estimate(posterior, KEY, target_ess=1e6, max_seconds=0.2).converged


def test_what_has_no_closed_form_is_refused():
    likelihood = ji.likelihoods.Gaussian(Identity(SHAPE), np.zeros(SHAPE), sd=1)
    with pytest.raises(ValueError, match="not Gaussian"):
        closed_form(ji.Posterior(likelihood, ji.priors.L1(1.0)))
    with pytest.raises(ValueError, match=r"improper.*no evidence"):
        _ = closed_form(ji.Posterior(likelihood, ji.priors.Smoothness(1.0))).log_evidence
