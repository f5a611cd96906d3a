"""Both estimators on several variables, against NumPy and CVXPY, and their results by name."""

import functools

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.stats

import jaxinv as ji
from bench.verdicts import truths
from jaxinv import Variable, likelihoods, operators, priors
from jaxinv.gaussian import closed_form
from tests.fits import KEY, assert_same_run, assert_same_summary

pytestmark = pytest.mark.filterwarnings("ignore::jaxinv.MisfitWarning")

rng = np.random.default_rng(0)
A, B, DATA = rng.normal(size=(10, 6)), 30 * rng.normal(size=(10, 3)), rng.normal(size=10)
u, v, level = Variable("u", (2, 3)), Variable("v", 3), Variable("level")
SDS = np.repeat([1, 0.05, 2], [6, 3, 1])
COUPLED = ji.Posterior(
    likelihoods.Gaussian(
        operators.Matrix(A, (2, 3)) @ u - operators.Matrix(B) @ v + level, DATA, sd=0.3
    ),
    priors.Gaussian(sd=1).on(u),
    priors.Gaussian(sd=0.05).on(v),
    priors.Gaussian(sd=2).on(level),
)
WHOLE = np.c_[A, -B, np.ones(10)]
COVARIANCE = np.linalg.inv(WHOLE.T @ WHOLE / 0.09 + np.diag(SDS**-2.0))
MEAN, STD = COVARIANCE @ WHOLE.T @ DATA / 0.09, np.sqrt(np.diag(COVARIANCE))
NAMES = "u", "v", "level"


def flat(of_name):
    return np.concatenate([of_name(name) for name in NAMES], axis=None)


@functools.cache
def fit(method):
    track = {"sum": lambda values: values["u"].sum() + values["level"]}
    return ji.cm_estimate(COUPLED, KEY, method=method, track=track, target_ess=500)


def test_the_closed_form_of_coupled_variables():
    exact = closed_form(COUPLED)
    np.testing.assert_allclose(flat(lambda name: exact[name].mean), MEAN, 1e-4, 1e-6)
    np.testing.assert_allclose(flat(lambda name: exact[name].std), STD, 1e-4)
    np.testing.assert_allclose(exact.covariance, COVARIANCE, 1e-3, 1e-6)
    np.testing.assert_allclose(
        flat(exact.covariance_with({"level": 1}).get), COVARIANCE[-1], 1e-3, 1e-6
    )
    marginal = WHOLE * SDS**2 @ WHOLE.T + 0.09 * np.eye(10)
    evidence = scipy.stats.multivariate_normal(cov=marginal).logpdf(DATA)
    assert abs(exact.log_evidence - evidence) < 1e-3
    best = ji.map_estimate(COUPLED)
    np.testing.assert_allclose(flat(best.__getitem__), MEAN, 1e-4, 1e-6)
    assert best["level"].shape == () and best["u"] is best.x


@pytest.mark.parametrize("method", ["auto", "hmc", pytest.param("local", marks=pytest.mark.slow)])
def test_coupled_gaussian_variables_match_numpy(method):
    cm = fit(method)
    mean, std, mcse, ess = (
        flat(lambda name, f=f: getattr(cm[name], f)) for f in ("mean", "std", "mcse", "ess")
    )
    assert cm.converged and list(cm) == [*NAMES, "sum"]
    assert np.all(np.abs(mean - MEAN) < 4.5 * mcse + 1e-4 * STD)
    assert np.all(np.abs(std / STD - 1) < 4.5 / np.sqrt(ess) + 1e-4)
    weights = np.repeat([1, 0, 1], [6, 3, 1])
    total, sd = cm["sum"], np.sqrt(weights @ COVARIANCE @ weights)
    assert abs(total.mean - weights @ MEAN) < 4.5 * total.mcse
    assert abs(total.std / sd - 1) < 4.5 / np.sqrt(total.ess)


def test_a_result_is_saved_plotted_and_exported_by_name(tmp_path):
    cm = fit("hmc")
    assert cm["level"].interval()[0].shape == () and cm["u"].draws.shape[1:] == (2, 3)
    cm.save(tmp_path / "result")
    loaded = ji.load(tmp_path / "result")
    assert_same_run(cm, loaded)
    assert list(loaded) == list(cm) and "level" in loaded.summary()
    assert set(cm.to_arviz().posterior) == {*NAMES, "sum"}
    assert [axes.get_ylabel() for axes in loaded.plot().axes[-2:]] == ["v", "level"]
    assert len(cm.plot_ess(name="v").axes) == 2 and len(cm.plot_trace().axes) == 5
    shown = loaded.plot_residuals(COUPLED).axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(shown, (DATA - WHOLE @ flat(lambda n: cm[n].mean)) / 0.3, atol=1e-3)
    plt.close("all")
    with pytest.raises(KeyError, match="'level'"):
        cm["lever"]


def test_a_checkpoint_opens_by_name(tmp_path):
    track = {"sum": lambda values: values["u"].sum() + values["level"]}
    options = {"method": "hmc", "track": track, "target_ess": 500, "checkpoint": tmp_path / "run"}
    cm = ji.cm_estimate(COUPLED, KEY, **options)
    for name in cm:
        assert_same_summary(cm[name], ji.load(tmp_path / "run")[name])


def test_a_minimum_with_kinks_and_bounds_against_cvxpy():
    shape, psf = (24, 30), rng.random((3, 3)) / 4
    blur = truths.blur_matrix(psf, shape, "reflect")
    truth = np.kron(rng.random((4, 5)), np.ones((6, 6)))
    y = (
        (blur @ truth.ravel()).reshape(shape)
        + (np.arange(30) % 7 == 0)
        + rng.normal(0, 0.05, shape)
    )
    image, stripes = Variable("image", shape), Variable("stripes", 30)
    A = operators.Convolution(psf, shape, boundary="reflect")
    best = ji.map_estimate(
        ji.Posterior(
            likelihoods.Gaussian(A @ image + stripes, y, sd=0.05),
            priors.TotalVariation(8).on(image),
            priors.L1(20).on(stripes),
            priors.Positive().on(stripes),
        ),
        x0={"image": y},
    )
    x, s = cp.Variable(y.size), cp.Variable(30, nonneg=True)
    misfit = blur @ x + np.tile(np.eye(30), (24, 1)) @ s - y.ravel()
    energy = (
        cp.sum_squares(misfit) / 0.005
        + 8 * cp.norm1(truths.difference_matrix(shape) @ x)
        + 20 * cp.sum(s)
    )
    least = cp.Problem(cp.Minimize(energy)).solve(solver="CLARABEL")
    x.value, s.value = np.ravel(best["image"]), np.asarray(best["stripes"])
    assert best.converged and -1e-3 < energy.value - least < 1e-4 * (y.size + 30)
    assert best.gap is None or best.gap > energy.value - least - 1e-3


@pytest.mark.slow
def test_loosely_coupled_blocks_take_turns_with_kernels_of_their_own():
    """Spikes under L1 beside a very smooth sky, whose conditional is drawn directly."""
    shape = 40, 40
    spikes, sky = Variable("spikes", shape), Variable("sky", shape)
    y = np.random.default_rng(1).normal(size=shape)
    posterior = ji.Posterior(
        likelihoods.Gaussian(spikes + sky, y, sd=1),
        priors.L1(2).on(spikes),
        priors.Smoothness(3e3, order=2).on(sky),
    )
    cm, joint = (ji.cm_estimate(posterior, KEY, method=m, target_ess=200) for m in ("auto", "hmc"))
    assert cm.converged and cm.method == "local + spectral"
    for name in ("spikes", "sky"):
        scores = (cm[name].mean - joint[name].mean) / np.hypot(cm[name].mcse, joint[name].mcse)
        assert np.abs(scores).max() < 6
        assert abs(np.mean(cm[name].std / joint[name].std) - 1) < 0.06


@pytest.mark.slow
def test_a_complex_variable_beside_a_real_one():
    z, w = Variable("z", 4, complex=True), Variable("w", 4)
    data = np.array([1 + 2j, -1j, 3, 0.5 + 0.5j])
    factors = (
        likelihoods.Gaussian(z + w, data, sd=1),
        priors.Gaussian(sd=1).on(z),
        priors.Gaussian(sd=1).on(w),
    )
    for method in ("auto", "local"):
        cm = ji.cm_estimate(ji.Posterior(*factors), KEY, method=method, target_ess=2000)
        np.testing.assert_allclose(cm["z"].mean, data.real / 3 + 0.5j * data.imag, atol=0.09)
        np.testing.assert_allclose(cm["w"].mean, data.real / 3, atol=0.09)
        np.testing.assert_allclose(cm["z"].std, (2 / 3) ** 0.5 + 0.5**0.5 * 1j, atol=0.07)
