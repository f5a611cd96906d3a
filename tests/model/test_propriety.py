import jax
import numpy as np
import pytest
import scipy.sparse

import jaxinv as ji
from jaxinv.energy.propriety import require_proper
from jaxinv.operators import Convolution, Differences, Fourier, Function, Identity, Mask, Matrix
from jaxinv.priors import L1, Box, Cauchy, MarkovField, Positive, Smoothness, TotalVariation
from jaxinv.statistics.tails import marginal_tails

KEY = jax.random.key(0)
N = 300
RNG = np.random.default_rng(0)
FEW = RNG.normal(size=(5, N))
BELL = np.exp(-(np.linspace(-4, 4, 41) ** 2))
INDEX = np.arange(N)
TWO_PATHS = scipy.sparse.block_diag(
    [scipy.sparse.csr_array(np.eye(N // 2, k=1) + np.eye(N // 2, k=-1))] * 2
)


def model(operator, *priors, missing=False):
    data = np.ma.masked_array(np.ones(operator.output_shape), missing)
    return ji.Posterior(ji.likelihoods.Gaussian(operator, data, sd=1.0), *priors)


def blur(psf, boundary="periodic"):
    return Convolution(psf, N, boundary=boundary)


IMPROPER = {
    "differences": lambda: model(Differences(N), TotalVariation(1.0)),
    "zero-sum PSF": lambda: model(blur(BELL - BELL.mean(), "reflect"), Smoothness(1.0)),
    "centred rows": lambda: model(Matrix(FEW - FEW.mean(1, keepdims=True)), TotalVariation(1.0)),
    "positive": lambda: model(Differences(N), TotalVariation(1.0), Positive()),
    "no centre of k-space": lambda: model(Fourier(INDEX != N // 2), TotalVariation(1.0)),
    "one point of a line": lambda: model(Mask(INDEX == 7), Smoothness(1.0, order=2)),
    "all missing": lambda: model(Identity(N), Smoothness(1.0), missing=True),
    "masked, no prior": lambda: model(Identity(N), Positive(), missing=INDEX == 3),
    "hole in a blur": lambda: model(blur([1, 2, 1]), Positive(), missing=abs(INDEX - 9) < 2),
    "few data": lambda: model(Matrix(FEW)),
    "valid blur": lambda: model(blur(BELL, "valid")),
    "blind frequency": lambda: model(blur([1, 1])),
    "equal columns": lambda: model(Matrix(FEW.T[:, [0, 1, 2, 2]])),
    "open cone": lambda: model(Matrix([[1, -2, 0], [0, 0, 1]]), Positive()),
    "unseen component": lambda: model(Mask(INDEX < 9), MarkovField(TWO_PATHS, abs)),
    "singular precision": lambda: model(
        Differences(N), ji.priors.Gaussian(precision=scipy.sparse.csgraph.laplacian(TWO_PATHS))
    ),
}
PROPER = {
    "faint level": lambda: model(blur(BELL - 0.9999 * BELL.mean()), Smoothness(1.0)),
    "tiny units": lambda: model(Matrix(1e-12 * FEW), TotalVariation(1e9)),
    "zero boundary": lambda: model(Differences(N), TotalVariation(1.0, boundary="zero")),
    "box": lambda: model(Differences(N), TotalVariation(1.0), Box(0, 1)),
    "opposite walls": lambda: model(
        Differences(N), Box(np.where(INDEX == 0, 0, -np.inf), np.where(INDEX == 1, 1, np.inf))
    ),
    "two points of a line": lambda: model(Mask(INDEX // 2 == 7), Smoothness(1.0, order=2)),
    "centre of k-space": lambda: model(Fourier(INDEX == N // 2), TotalVariation(1.0)),
    "ill-conditioned": lambda: model(blur(BELL, "zero")),
    "Hilbert": lambda: model(Matrix(1 / (1 + INDEX[:12] + INDEX[:12, None]))),
    "few positive rows": lambda: model(Matrix(abs(FEW[:, :9])), Positive()),
    "faint corner": lambda: model(blur([1e-12, 1, 1e-12], "valid"), Positive()),
    "both components": lambda: model(Mask(INDEX % 150 == 0), MarkovField(TWO_PATHS, abs)),
    "nonlinear": lambda: model(Function(lambda x: x**3, N), TotalVariation(1.0)),
}


@pytest.mark.parametrize("name", IMPROPER)
def test_an_improper_posterior_ends_in_a_message(name):
    posterior = IMPROPER[name]()
    for estimate in (ji.map_estimate, lambda p: ji.cm_estimate(p, KEY)):
        with pytest.raises(ValueError, match="improper"):
            estimate(posterior)


@pytest.mark.parametrize("name", PROPER)
def test_a_proper_posterior_passes(name):
    assert require_proper(jax.jit(ji.Posterior.as_energy)(PROPER[name]())) is None


@pytest.mark.parametrize("size", [12, N])
def test_tails_of_a_cauchy_walk(size):
    """A gap is held from both sides, and so has a variance; a loose end has no mean."""
    index = np.arange(size)
    missing = (index == 3) | (index >= size - 3)
    posterior = model(Identity(size), Cauchy(1.0, transform=Differences(size)), missing=missing)
    expected = np.where(index >= size - 3, 2, np.where(missing, 4, np.inf))
    np.testing.assert_array_equal(
        marginal_tails(jax.jit(ji.Posterior.as_energy)(posterior)), expected
    )


def test_tails_of_student_noise():
    def tails(rows, *priors):
        likelihood = ji.likelihoods.StudentT(Matrix(rows), np.ones(len(rows)), scale=1, df=2)
        return marginal_tails(jax.jit(ji.Posterior.as_energy)(ji.Posterior(likelihood, *priors)))

    assert tails(FEW[:, :5]).tolist() == [3] * 5
    assert tails(FEW[:1, :5], TotalVariation(1.0)).tolist() == [3] * 5
    assert tails(FEW[:, :4]).min() > 3
    assert tails(FEW[:, :5], L1(1.0)).min() == np.inf


def test_a_masked_pixel_under_a_cauchy_prior_has_a_median_but_no_mean():
    missing = np.arange(6) == 2
    with pytest.warns(ji.ConvergenceWarning, match=r"x\[2\].*no posterior mean"):
        cm = ji.cm_estimate(model(Identity(6), Cauchy(2.0), missing=missing), KEY, target_ess=1000)
    assert not cm.converged
    for statistic in (cm.mean, cm.std, cm.mcse):
        np.testing.assert_array_equal(np.isnan(statistic), missing)
    np.testing.assert_allclose(cm.quantile([0.25, 0.5, 0.75])[:, 2], [-0.5, 0, 0.5], atol=0.17)
    assert "no posterior mean" in str(cm.summary())
