"""The wavelet prior and TGV: their minima against CVXPY, and their fast samplers."""

import cvxpy as cp
import jax
import numpy as np
import pytest

import jaxinv as ji
from jaxinv import likelihoods, operators, priors
from jaxinv.operators.fields import symmetrised_gradient, where_paired
from tests.fits import KEY

pytestmark = pytest.mark.filterwarnings("ignore::jaxinv.MisfitWarning")


def ramps(shape, sd):
    rows, columns = np.indices(shape) / shape[0]
    truth = np.where(rows + columns / 2 < 0.8, rows, 1 - columns)
    return truth + sd * np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize("shape", [(5,), (4, 5), pytest.param((3, 4, 2), marks=pytest.mark.slow)])
def test_the_field_operators_keep_their_contract(shape):
    ji.testing.check_operator(symmetrised_gradient(shape, 0.7))
    ji.testing.check_operator(where_paired(shape))


@pytest.mark.parametrize("shape", [(6,), (3, 4), (2, 3, 2)])
def test_the_rank_behind_the_normaliser_of_tgv(shape):
    prior = priors.GeneralisedVariation(1)
    x, field = np.zeros(shape), np.zeros((len(shape), *shape))

    def outputs(x, field):
        return [term.operator({"x": x, "field": field}).ravel() for term in prior.terms(shape)]

    slopes = jax.jit(jax.jacfwd(outputs, (0, 1)))(x, field)
    matrix = np.block([[np.reshape(part, (len(part), -1)) for part in row] for row in slopes])
    assert np.linalg.matrix_rank(matrix) == prior.rank(shape)


@pytest.mark.parametrize("isotropic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_minimum_under_tgv_against_cvxpy(isotropic):
    rows, columns = shape = 14, 17
    y = ramps(shape, 0.05)
    likelihood = likelihoods.Gaussian(operators.Identity(shape), y, sd=0.05)
    best = ji.map_estimate(
        ji.Posterior(likelihood, priors.GeneralisedVariation(15, isotropic=isotropic))
    )
    x, down, across = (cp.Variable(shape) for _ in range(3))
    has_below, has_right = np.indices(shape) < np.reshape([rows - 1, columns - 1], (2, 1, 1))

    def forward(a, axis):
        return (
            np.roll(np.eye(rows), 1, 1) @ a - a
            if axis == 0
            else a @ np.roll(np.eye(columns), 1, 0) - a
        )

    def norm(*parts):
        stacked = cp.vstack([cp.vec(cp.multiply(1.0 * kept, part), "C") for kept, part in parts])
        return cp.sum(cp.norm(stacked, 2 if isotropic else 1, axis=0))

    shear = (forward(down, 1) + forward(across, 0)) / (2**0.5 if isotropic else 1)
    energy = cp.sum_squares(x - y) / 0.005
    energy += 15 * norm((has_below, forward(x, 0) - down), (has_right, forward(x, 1) - across))
    energy += 30 * norm(
        (has_below, forward(down, 0)),
        (has_right, forward(across, 1)),
        (has_below & has_right, shear),
    )
    least = cp.Problem(cp.Minimize(energy)).solve(solver="CLARABEL")
    x.value, (down.value, across.value) = np.asarray(best.x), np.asarray(best["field"])
    assert best.converged and -1e-3 < energy.value - least < 1e-4 * 3 * y.size
    np.testing.assert_allclose(best.objective, energy.value, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("isotropic", [False, True])
def test_the_local_sampler_under_tgv_agrees_with_hmc(isotropic):
    y = ramps((8, 9), 0.1)
    likelihood = likelihoods.Gaussian(operators.Identity(y.shape), y, sd=0.1)
    posterior = ji.Posterior(
        likelihood, priors.GeneralisedVariation(ji.Unknown(), isotropic=isotropic)
    )
    fast, plain = (
        ji.cm_estimate(posterior, KEY, method=m, target_ess=600) for m in ("local", "hmc")
    )
    assert fast.converged and plain.converged
    for name in ("x", "field", "alpha"):
        a, b = fast[name], plain[name]
        assert np.all(np.abs(a.mean - b.mean) < 5 * np.hypot(a.mcse, b.mcse))
        assert np.all(np.abs(a.std / b.std - 1) < 5 * np.sqrt(1 / a.ess + 1 / b.ess))


@pytest.mark.parametrize("is_complex", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_wavelet_denoising_takes_the_local_sampler_and_matches_quadrature(is_complex):
    W = operators.Wavelet((13, 18), "db2", levels=1)
    y = 3 * ramps(W.input_shape, 1 / 3) * (1j if is_complex else 1)
    x = ji.Variable("x", y.shape, complex=is_complex)
    posterior = ji.Posterior(likelihoods.Gaussian(x, y, sd=1), priors.L1(1.5, transform=W))
    part = np.imag if is_complex else np.real
    cm = ji.cm_estimate(posterior, KEY, target_ess=400, track={"c": lambda v: part(W(v["x"]))})
    grid, c = np.linspace(-12, 14, 521), part(W(y)).reshape(-1, 1)
    other = np.linspace(-6, 6, 241)[:, None] if is_complex else np.zeros((1, 1))
    prior = np.exp(-1.5 * np.hypot(grid, other) - other**2 / 2).sum(0)
    masses = prior * np.exp(-((grid - c) ** 2) / 2)
    mean = masses @ grid / masses.sum(1)
    assert cm.converged and cm.method == "local"
    assert np.all(np.abs(cm["c"].mean.ravel() - mean) < 5 * cm["c"].mcse.ravel())
