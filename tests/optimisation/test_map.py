import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize

import jaxinv as ji
from bench.cases import load_case
from jaxinv import likelihoods, operators, priors
from jaxinv.estimators import mode
from jaxinv.optimisation import problems
from tests.operators.contract import dense
from tests.problems import needs_shared

SHAPE = (9, 14)
PSF = np.array([[1, 3, 1, 0], [2, 5, 3, 1], [0, 2, 1, 1]]) / 20


def scene(seed=0):
    return 0.2 + np.kron(np.random.default_rng(seed).random((3, 2)), np.ones((3, 7)))


def deblurring(seed=0, unit=1.0, alpha=10.0):
    blur = operators.Convolution(PSF, SHAPE, boundary="reflect")
    data = np.asarray(blur(scene(seed))) + 0.03 * np.random.default_rng(seed).normal(size=SHAPE)
    noise = likelihoods.Gaussian(blur, unit * data, sd=0.03 * unit)
    return ji.Posterior(noise, priors.TotalVariation(alpha / unit))


@needs_shared
@pytest.mark.parametrize("name", ["camera256", "tv_reflect", "tv_box", "poisson"])
def test_reference_minima_and_gaps(name):
    posterior, case = load_case(name)
    best = ji.map_estimate(posterior)
    error, rounding = best.objective - case["minimum"], 5e-7 * abs(case["minimum"])
    assert best.converged
    assert -rounding <= error <= 1e-4 * best.x.size
    assert error - rounding <= best.gap < 0.01 * best.x.size


def convex_problem(kind, boundary, psf):
    """The same energy for jaxinv and for CVXPY."""
    rng = np.random.default_rng(len(kind))
    blur = operators.Convolution(psf, SHAPE, boundary=boundary)
    x = cp.Variable(np.prod(SHAPE))
    fit = dense(blur, SHAPE).astype(float) @ x
    down, across = (part @ x for part in np.split(dense(operators.Differences(SHAPE), SHAPE), 2))
    tv, clean = cp.norm1(down) + cp.norm1(across), np.asarray(blur(scene()))
    data = clean + 0.02 * rng.standard_normal(clean.shape)
    noise, misfit = likelihoods.Gaussian(blur, data, sd=0.02), cp.square(fit - data.ravel()) * 1250
    if kind == "isotropic, missing data":
        missing = rng.random(data.shape) < 0.4
        noise = likelihoods.Gaussian(blur, np.ma.array(data, mask=missing), sd=0.02)
        energy = misfit @ ~missing.ravel() + 8 * cp.sum(cp.norm(cp.vstack([down, across]), axis=0))
        return [noise, priors.TotalVariation(8, isotropic=True)], energy, []
    if kind == "laplace":
        energy = 50 * cp.norm1(fit - data.ravel()) + 8 * tv
        return [likelihoods.Laplace(blur, data, scale=0.02), priors.TotalVariation(8)], energy, []
    if kind == "smooth in a box":
        energy = cp.sum(misfit) + 30 * (cp.sum_squares(down) + cp.sum_squares(across))
        return [noise, priors.Smoothness(30), priors.Box(0.3, 0.8)], energy, [x >= 0.3, x <= 0.8]
    if kind == "custom":
        custom = likelihoods.Custom(noise.log_density, SHAPE)
        return [custom, priors.TotalVariation(8)], cp.sum(misfit) + 8 * tv, []
    if kind == "transmission":
        counts = rng.poisson(200 * np.exp(-clean))
        energy = cp.sum(200 * cp.exp(-fit)) + counts.ravel() @ (fit - np.log(200)) + 3 * tv
        noise = likelihoods.Transmission(blur, counts, blank=200)
        return [noise, priors.TotalVariation(3)], energy, []
    counts = rng.poisson(3 * clean**3)
    energy = cp.sum(fit) - counts[counts > 0] @ cp.log(fit[np.flatnonzero(counts)]) + 0.5 * tv
    return [likelihoods.Poisson(blur, counts), priors.TotalVariation(0.5)], energy, [fit >= 0]


@pytest.mark.parametrize(
    ("kind", "boundary"),
    [
        ("isotropic, missing data", "periodic"),
        ("laplace", "valid"),
        ("smooth in a box", "zero"),
        ("custom", "reflect"),
        ("transmission", "reflect"),
        ("poisson, on its wall", "periodic"),
    ],
)
def test_against_cvxpy(kind, boundary):
    check_against_cvxpy(kind, boundary, PSF)


@pytest.mark.parametrize("kind", ["isotropic, missing data", "laplace", "smooth in a box"])
def test_the_cosine_basis_against_cvxpy(kind, monkeypatch):
    monkeypatch.setattr(problems, "_LARGEST_DENSE", 0)
    check_against_cvxpy(kind, "reflect", np.outer([1, 2, 1], [1, 3, 4, 3, 1]) / 48)


def check_against_cvxpy(kind, boundary, psf):
    factors, energy, constraints = convex_problem(kind, boundary, psf)
    minimum = cp.Problem(cp.Minimize(energy), constraints).solve(solver="CLARABEL")
    best = ji.map_estimate(ji.Posterior(*factors))
    rounding = 1e-6 * abs(minimum) + 1e-4
    assert best.converged
    assert -rounding <= best.objective - minimum <= 1e-4 * best.x.size + rounding
    if kind == "custom":
        assert best.gap is None
    else:
        assert best.objective - minimum - rounding <= best.gap < 0.01 * best.x.size


def test_a_non_convex_energy_ends_at_a_local_minimum():
    edges = priors.Cauchy(30, transform=operators.Differences(SHAPE))
    posterior = ji.Posterior(*deblurring().likelihoods, edges)
    best = ji.map_estimate(posterior)
    both = jax.jit(jax.value_and_grad(lambda x: posterior.energy(x.reshape(SHAPE))))
    polished = scipy.optimize.minimize(both, np.ravel(best.x).astype(float), jac=True)
    assert best.converged and best.gap is None
    assert best.objective - polished.fun <= 1e-4 * best.x.size


def test_rosenbrock_in_a_box():
    def valley(x):
        return -jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    best = ji.map_estimate(ji.Posterior(likelihoods.Custom(valley, 4), priors.Box(0, 0.8)))
    expected = scipy.optimize.minimize(scipy.optimize.rosen, np.full(4, 0.5), bounds=[(0, 0.8)] * 4)
    assert best.converged and best.x.max() <= 0.8
    assert abs(best.objective - expected.fun) <= 4e-4


def test_kinks_hidden_in_a_custom_term_are_not_taken_for_a_minimum():
    posterior = deblurring()
    hidden = ji.Posterior(*posterior.likelihoods, priors.Custom(posterior.priors[0].log_density))
    with pytest.warns(ji.ConvergenceWarning, match="kinks"):
        assert not ji.map_estimate(hidden).converged


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_units_do_not_matter(unit):
    plain, scaled = ji.map_estimate(deblurring()), ji.map_estimate(deblurring(unit=unit))
    np.testing.assert_allclose(scaled.x / unit, plain.x, atol=1e-3)
    assert scaled.iterations <= 1.5 * plain.iterations


def test_new_data_compile_nothing_and_leave_nothing_behind(caplog):
    first = ji.map_estimate(deblurring())
    other = deblurring(seed=1, alpha=3)
    with jax.log_compiles():
        second = ji.map_estimate(other)
    assert not caplog.records
    assert np.abs(first.x - second.x).max() > 0.1
    np.testing.assert_array_equal(ji.map_estimate(deblurring()).x, first.x)


def test_the_users_optimiser_is_judged_against_the_true_minimum():
    posterior = deblurring()
    minimum = ji.map_estimate(posterior).objective
    best = ji.map_estimate(posterior, optimizer=optax.adam(optax.cosine_decay_schedule(0.02, 5000)))
    assert best.converged and best.objective - minimum <= 1e-4 * best.x.size
    with pytest.warns(ji.ConvergenceWarning, match="`optimizer` stopped"):
        assert not ji.map_estimate(posterior, optimizer=optax.sgd(1e-4)).converged


def test_running_out_of_time_is_reported():
    with pytest.warns(ji.ConvergenceWarning, match="max_seconds"):
        best = ji.map_estimate(deblurring(), max_seconds=1e-6)
    assert not best.converged and np.isfinite(best.objective)


@pytest.mark.slow
def test_out_of_time_with_an_unknown_parameter_gives_the_best_so_far(monkeypatch):
    rng, truth = np.random.default_rng(0), scene() * (1 + 1j)
    coils = np.exp(2j * np.pi * rng.random((2, *SHAPE)))
    A = operators.Fourier(np.ones(SHAPE, bool), coils=coils)
    noise = likelihoods.Gaussian(A, A(truth) + 0.01 * rng.normal(size=A.output_shape), sd=0.01)
    estimate = mode._estimated_parameters

    def then_out_of_time(model, key, x0, rivals, clock):
        found = estimate(model, key, x0, rivals, clock)
        clock.interrupted = True
        return found

    monkeypatch.setattr(mode, "_estimated_parameters", then_out_of_time)
    with pytest.warns(ji.ConvergenceWarning):
        best = ji.map_estimate(ji.Posterior(noise, priors.TotalVariation(ji.Unknown())))
    assert np.abs(best.x - truth).max() < 0.05


def test_float64_follows_the_jax_setting():
    with jax.enable_x64(True):
        best = ji.map_estimate(deblurring(), tol=1e-8)
    assert best.x.dtype == np.float64 and best.converged
    assert best.gap < 1e-6 * best.x.size
