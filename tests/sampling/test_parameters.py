"""Parameters inside operators, against quadrature of their marginal likelihood."""

import functools
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
import scipy.special
import scipy.stats

import jaxinv as ji
from bench import calibration
from jaxinv import Unknown, Variable, likelihoods, operators, priors
from jaxinv.energy.terms import Term
from jaxinv.potentials import Square
from jaxinv.sampling import auxiliary
from jaxinv.sampling.ensemble import Ensemble
from jaxinv.sampling.parameters import carrier
from jaxinv.sampling.transport import diagonal_transport
from jaxinv.support.precision import placed
from tests.fits import KEY, assert_same_run

pytestmark = pytest.mark.filterwarnings("ignore::jaxinv.MisfitWarning")
slow = functools.partial(pytest.param, marks=pytest.mark.slow)

SIZE, SD = 48, 0.03


def blur_matrix(psf):
    return scipy.ndimage.convolve1d(np.eye(SIZE), psf / psf.sum(), axis=0, mode="reflect")


def gaussian_blur(width):
    return blur_matrix(np.exp(-((np.arange(-7, 8) / width) ** 2) / 2))


def simulated(matrix, seed=0):
    rng = np.random.default_rng(seed)
    return matrix @ rng.normal(size=SIZE) + SD * rng.normal(size=SIZE)


def by_quadrature(matrix_at, grid, log_prior, data):
    """The (mean, sd) of the parameter and of x ~ N(0, I)."""
    logs, means, variances = [], [], []
    for value in grid:
        A = matrix_at(value)
        marginal = A @ A.T + SD**2 * np.eye(len(A))
        logs.append(scipy.stats.multivariate_normal(cov=marginal).logpdf(data) + log_prior(value))
        gain = np.linalg.solve(marginal, A).T
        means.append(gain @ data)
        variances.append(1 - np.diag(gain @ A))
    masses = np.exp(logs - np.max(logs))
    masses /= masses.sum()

    def moments(values, variances=0):
        return masses @ values, np.sqrt(masses @ (variances + (values - masses @ values) ** 2))

    return moments(grid), moments(np.array(means), np.array(variances))


def assert_matches(summary, mean, sd):
    assert np.all(np.abs(summary.mean - mean) < 4.5 * summary.mcse)
    assert np.all(np.abs(summary.std / sd - 1) < 4.5 / np.sqrt(summary.ess))


def uniform(value):
    return jnp.where((value > 0.5) & (value < 4), 0.0, -jnp.inf)


@pytest.mark.parametrize("method", ["local", slow("hmc")])
def test_an_unknown_width_matches_quadrature(method):
    data = simulated(gaussian_blur(1.5))
    psf = ji.psfs.Gaussian(Unknown(uniform, name="width"), shape=15)
    blur = operators.Convolution(psf, SIZE, boundary="reflect")
    posterior = ji.Posterior(likelihoods.Gaussian(blur, data, sd=SD), priors.Gaussian(sd=1))
    width, x = by_quadrature(gaussian_blur, np.linspace(0.5, 4, 700), lambda _: 0, data)
    cm = ji.cm_estimate(posterior, KEY, method=method, target_ess=1000)
    assert cm.converged
    assert_matches(cm["width"], *width)
    assert_matches(cm["x"], *x)
    if method == "hmc":
        best = ji.map_estimate(posterior)
        assert best.converged and abs(best["width"] - width[0]) < width[1]
        A = gaussian_blur(best["width"])
        wiener = A.T @ np.linalg.solve(A @ A.T + SD**2 * np.eye(SIZE), data)
        np.testing.assert_allclose(best["x"], wiener, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["local", "hmc"])
def test_a_variable_in_a_psf_with_signs_matches_quadrature(method):
    def matrix_at(echo):
        return scipy.ndimage.convolve1d(np.eye(SIZE), [echo, 1, 0.2], axis=0, mode="constant")

    data, echo = simulated(matrix_at(-0.5)), Variable("echo")
    blur = operators.Convolution(echo * [1, 0, 0] + [0, 1, 0.2], SIZE, boundary="zero")
    posterior = ji.Posterior(
        likelihoods.Gaussian(blur, data, sd=SD),
        priors.Gaussian(sd=1),
        priors.Gaussian(sd=0.5).on(echo),
        priors.Box(-0.9, 0.1).on(echo),
    )
    truth, x = by_quadrature(matrix_at, np.linspace(-0.9, 0.1, 1000), lambda e: -2 * e**2, data)
    cm = ji.cm_estimate(posterior, KEY, method=method, target_ess=300)
    assert cm.converged
    assert_matches(cm["echo"], *truth)
    assert_matches(cm["x"], *x)


@pytest.mark.slow
@pytest.mark.parametrize("true", [[0.2, 0.7, 0.1], [0, 0.05, 0.1, 0.1, 0.6, 0.1, 0.05, 0, 0]])
def test_a_whole_psf_matches_importance_sampling(true):
    """Two views of one signal fix the second's PSF. Few and many entries differ in transport."""
    rng, taps = np.random.default_rng(3), len(true)
    psf = Variable("psf", taps)
    shifts = np.stack([np.roll(np.eye(SIZE), k - taps // 2, 0) for k in range(taps)])
    x = rng.normal(size=SIZE)
    sharp, soft = x + 0.3 * rng.normal(size=SIZE), true @ (shifts @ x) + SD * rng.normal(size=SIZE)
    posterior = ji.Posterior(
        likelihoods.Gaussian(operators.Identity(SIZE), sharp, sd=0.3),
        likelihoods.Gaussian(operators.Convolution(psf, SIZE, boundary="periodic"), soft, sd=SD),
        priors.Gaussian(sd=1),
        priors.Positive().on(psf),
        priors.L1(1).on(psf),
    )
    cm = ji.cm_estimate(posterior, KEY, target_ess=500)
    centre, mean, spread = np.fft.fft(sharp, norm="ortho") / 1.09, true, 0.04**2 * np.eye(taps)
    for _ in range(3):
        proposal = scipy.stats.multivariate_t(mean, spread, df=6, seed=0)
        draws = proposal.rvs(200_000)
        draws = draws[(draws > 0).all(1)]
        transfer = draws @ np.fft.fft(shifts[:, :, 0])
        variance = abs(transfer) ** 2 * 0.09 / 1.09 + SD**2
        misfit = abs(np.fft.fft(soft, norm="ortho") - transfer * centre) ** 2
        logs = -(misfit / variance + np.log(variance)).sum(1) / 2 - draws.sum(1)
        weights = scipy.special.softmax(logs - proposal.logpdf(draws))
        mean, spread = weights @ draws, np.cov(draws.T, aweights=weights)
    assert cm.converged and (weights**2).sum() < 1e-4
    assert_matches(cm["psf"], mean, np.sqrt(np.diag(spread)))
    np.testing.assert_allclose(ji.map_estimate(posterior)["psf"], mean, atol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["local", "hmc"])
def test_parameters_that_carry_a_bounded_variable_match_quadrature(method):
    rng = np.random.default_rng(0)
    data = rng.exponential(0.4, 300) + 1 + 0.5 * rng.normal(size=300)
    posterior = ji.Posterior(
        likelihoods.Gaussian(operators.Identity(300) + Unknown(uniform), data, sd=0.5),
        priors.L1(Unknown(uniform)),
        priors.Positive(),
    )
    grid = np.linspace(0.5, 4, 351)
    alpha, level = np.meshgrid(grid, grid[:120], indexing="ij")
    logs = scipy.stats.exponnorm.logpdf(data, 2 / alpha[..., None], level[..., None], 0.5).sum(-1)
    weights = np.exp(logs - logs.max())
    cm = ji.cm_estimate(posterior, KEY, method=method, target_ess=500)
    assert cm.converged
    for name, values in (("alpha", alpha), ("background", level)):
        mean = np.average(values, weights=weights)
        assert_matches(cm[name], mean, np.sqrt(np.average((values - mean) ** 2, weights=weights)))


@pytest.mark.slow
def test_the_radius_of_a_disc_is_found_among_its_modes():
    rng, shape = np.random.default_rng(0), (64, 64)
    x = np.kron(rng.random((8, 8)), np.ones((8, 8)))
    data = scipy.ndimage.convolve(x, ji.psfs.Disc(2.3, shape=(25, 25)), mode="wrap")
    blur = operators.Convolution(
        ji.psfs.Disc(Unknown(), shape=(25, 25)), shape, boundary="periodic"
    )
    likelihood = likelihoods.Gaussian(blur, data + 0.005 * rng.normal(size=shape), sd=Unknown())
    best = ji.map_estimate(ji.Posterior(likelihood, priors.TotalVariation(Unknown())))
    assert best.converged and abs(best["radius"] - 2.3) < 0.1


@pytest.mark.slow
def test_two_modes_of_a_parameter_are_both_seen_or_the_run_is_not_converged():
    """The data fix the size of a shift, but under this prior not its sign."""
    shift, data = Variable("shift"), np.random.default_rng(0).normal(size=(2, 200))
    weights = ji.apply(lambda s: jnp.full(200, s**2), shift)
    posterior = ji.Posterior(
        likelihoods.Gaussian(operators.Diagonal(weights), data[0], sd=0.1),
        priors.Gaussian(sd=1),
        priors.Gaussian(sd=1).on(shift),
    )
    with pytest.warns(ji.ConvergenceWarning):
        cm = ji.cm_estimate(posterior, KEY)
    assert not cm.converged and cm["shift"].chains.min() < -0.8 < 0.8 < cm["shift"].chains.max()


@pytest.mark.parametrize("blurs", [False, True], ids=["linear", "wiener"])
def test_a_transport_goes_back_and_pays_for_its_jacobian(blurs):
    psf = ji.psfs.Gaussian(Unknown() if blurs else 0.8, shape=(3, 3))
    blur, rng = operators.Convolution(psf, (3, 4), boundary="zero"), np.random.default_rng(0)
    likelihood = likelihoods.Gaussian(blur, 1 + rng.random((3, 4)), sd=0.2)
    model = ji.Posterior(likelihood, priors.L1(Unknown()), priors.Positive()).standardised()
    energy, parameters = model.energy, jax.tree.map(placed, model.parameters)
    mean, x = (model.to_z(0.5 + rng.random((3, 4))) for _ in range(2))
    t, change = placed(rng.normal(0, 0.2, parameters.size)), 0.3 + jnp.zeros(parameters.size)
    transport = diagonal_transport(energy, parameters, 0 * t, mean)
    transport = transport if blurs else transport.mixed(jnp.ones((1, 3)))

    @jax.jit
    def moved(x, t, change):
        step, cost = carrier(energy, parameters, transport, x, t)(change)
        return x + step, cost

    later, cost = moved(x, t, change)
    jacobian = jax.jacfwd(lambda x: moved(x, t, change)[0])(x).reshape(12, 12)
    assert abs(cost) > 0.02 and abs(cost + np.linalg.slogdet(jacobian)[1]) < 1e-3
    np.testing.assert_allclose(moved(later, t + change, -change)[0], x, rtol=1e-4)


def test_a_fresh_auxiliary_variable_has_its_exact_covariance():
    A = operators.Convolution([-0.3, 0.8, 0.5], 6, boundary="reflect")
    term = Term(Square(), A, jnp.asarray(2.0))
    bound = auxiliary.HEADROOM * auxiliary.diagonal_bound(term, changing=True)
    matrix = 2 * np.asarray(jax.vmap(A)(np.eye(6)), float).T
    values, vectors = np.linalg.eigh(
        np.eye(6) - (matrix / np.sqrt(bound)).T @ (matrix / np.sqrt(bound))
    )
    seeds = jnp.array([1, 2], jnp.uint32)
    noise = auxiliary.hashed_normal(seeds, bound)
    expected = (vectors / np.sqrt(values)) @ vectors.T @ noise / np.sqrt(bound)
    np.testing.assert_allclose(
        auxiliary.drawn(seeds, term, bound), expected, atol=2e-5 * abs(expected).max()
    )


@pytest.mark.slow
@pytest.mark.parametrize("transitions", [2, 30, 900])
def test_a_run_with_several_unknowns_resumes_bit_for_bit(transitions, tmp_path, monkeypatch):
    posterior, _ = calibration.simulate(
        calibration.Setting("local", several=True), np.random.default_rng(0)
    )
    run = functools.partial(ji.cm_estimate, posterior, KEY, method="local", target_ess=3000)
    whole, advance = run(), Ensemble.advance

    def interrupted(self, *arguments):
        if self.time >= transitions:
            signal.raise_signal(signal.SIGINT)
            monkeypatch.undo()
        return advance(self, *arguments)

    monkeypatch.setattr(Ensemble, "advance", interrupted)
    with pytest.warns(ji.ConvergenceWarning, match="interrupted"):
        run(checkpoint=tmp_path / "run")
    assert_same_run(whole, run(checkpoint=tmp_path / "run"))
