"""Every density against its formula, written out in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
import scipy.stats

import jaxinv as ji
from jaxinv import likelihoods, operators, priors

rng = np.random.default_rng(1)
X = rng.uniform(0.5, 2, (5, 4))
LINE = rng.standard_normal(7)
VOLUME = rng.standard_normal((3, 4, 2))
M = rng.random((6, X.size))
A, FIT = operators.Matrix(M, X.shape), M @ X.ravel()
DATA, COUNTS, SD = FIT + rng.standard_normal(6), np.array([0, 3, 9, 14, 0, 7]), rng.uniform(1, 2, 6)
SEEN = np.array([1, 0, 1, 1, 0, 1], bool)


def pairs(x):
    return np.concatenate([np.diff(x, axis=axis).ravel() for axis in range(x.ndim)])


def laplacian(x, mode):
    return scipy.ndimage.laplace(x, mode=mode)


def isotropic(x, down=1, across=1):
    return np.hypot(down * np.diff(x, axis=0, append=x[-1:]), across * np.diff(x, append=x[:, -1:]))


def poisson(rate):
    return rate - COUNTS * np.log(rate)


FORMULAS = [
    (priors.Smoothness(3), LINE, 3 * np.diff(LINE) ** 2),
    (priors.Smoothness(3, order=2), LINE, 3 * np.diff(LINE, 2) ** 2),
    (priors.Smoothness(3, boundary="start"), LINE, 3 * np.diff([0, *LINE]) ** 2),
    (priors.Smoothness(3, order=2, boundary="start"), LINE, 3 * np.diff([0, 0, *LINE], 2) ** 2),
    (priors.Smoothness(3, order=2, boundary="zero"), LINE, 3 * np.diff([0, *LINE, 0], 2) ** 2),
    (priors.Smoothness(3), VOLUME, 3 * pairs(VOLUME) ** 2),
    (priors.Smoothness(3, boundary="zero"), X, 3 * pairs(np.pad(X, 1)) ** 2),
    (priors.Smoothness(3, order=2), X, 3 * laplacian(X, "nearest") ** 2),
    (priors.Smoothness(3, order=2, boundary="zero"), X, 3 * laplacian(X, "constant") ** 2),
    (priors.Smoothness(3, order=2, boundary="periodic"), X, 3 * laplacian(X, "wrap") ** 2),
    (priors.TotalVariation(2), VOLUME, 2 * np.abs(pairs(VOLUME))),
    (priors.TotalVariation(2, boundary="periodic"), LINE, 2 * np.abs(LINE - np.roll(LINE, 1))),
    (priors.TotalVariation(2, spacing=0.1), X, 0.2 * np.abs(pairs(X))),
    (
        priors.TotalVariation(2, spacing=(3, 5)),
        X,
        10 * np.abs(np.diff(X, axis=0)).sum() + 6 * np.abs(np.diff(X)).sum(),
    ),
    (priors.TotalVariation(2, isotropic=True), X, 2 * isotropic(X)),
    (priors.TotalVariation(2, isotropic=True, spacing=(3, 5)), X, 2 * isotropic(X, 5, 3)),
    (priors.L1(2), LINE, 2 * np.abs(LINE)),
    (priors.L1(2, transform=A), X, 2 * np.abs(FIT)),
    (priors.Cauchy(3), LINE, np.log(1 + 9 * LINE**2)),
    (priors.Cauchy(3, transform=operators.Differences(X.shape)), X, np.log(1 + 9 * pairs(X) ** 2)),
    (priors.Gaussian(mean=1, sd=X), X, (1 - 1 / X) ** 2 / 2),
    (priors.Custom(lambda x: -(x**4)), LINE, LINE**4),
    (likelihoods.Gaussian(A, DATA, sd=SD, mean=0.5), X, ((FIT + 0.5 - DATA) / SD) ** 2 / 2),
    (likelihoods.Gaussian(A, np.ma.array(DATA, mask=~SEEN), sd=2), X, (FIT - DATA)[SEEN] ** 2 / 8),
    (likelihoods.Laplace(A, DATA, scale=SD), X, np.abs(FIT - DATA) / SD),
    (
        likelihoods.StudentT(A, DATA, scale=2, df=3),
        X,
        scipy.stats.t.logpdf(0, 3) - scipy.stats.t.logpdf((FIT - DATA) / 2, 3),
    ),
    (likelihoods.Poisson(A, COUNTS, background=0.5), X, poisson(FIT + 0.5)),
    (likelihoods.Poisson(A, np.ma.array(COUNTS, mask=~SEEN)), X, poisson(FIT)[SEEN]),
    (likelihoods.Transmission(A, COUNTS, blank=1e5), X, poisson(1e5 * np.exp(-FIT))),
    (likelihoods.Custom(lambda x: -jnp.sum(x**3), X.shape), X, X**3),
]


@pytest.mark.parametrize(("factor", "x", "energies"), FORMULAS)
def test_density_is_its_formula_under_jit_grad_and_vmap(factor, x, energies):
    direction = np.random.default_rng(0).standard_normal(x.shape)
    points = np.stack([x, x + 1e-3 * direction, x - 1e-3 * direction])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(factor.log_density)))(points)
    size = np.abs(energies).sum()  # rounding goes with the summands, which may cancel
    np.testing.assert_allclose(values[0], -np.sum(energies), rtol=0, atol=1e-5 * size)
    slope, rounding = (values[1] - values[2]) / 2e-3, 3e-4 * size
    np.testing.assert_allclose(np.vdot(gradients[0], direction), slope, rtol=0.02, atol=rounding)


def test_a_posterior_adds_its_factors_and_is_minus_infinity_outside_its_support():
    factors = likelihoods.Gaussian(A, DATA, sd=2), likelihoods.Poisson(A, COUNTS), priors.L1(2)
    posterior = ji.Posterior(*factors, priors.Box(0, X + 1))
    expected = np.sum((FIT - DATA) ** 2 / 8 + poisson(FIT)) + 2 * X.sum()
    np.testing.assert_allclose(jax.jit(posterior.energy)(X), expected, rtol=1e-5)
    assert posterior.log_density(X + 1.5) == -np.inf


def test_unknown_parameters_bring_their_normalisers_and_hyperpriors():
    posterior = ji.Posterior(
        likelihoods.Gaussian(A, np.ma.array(DATA, mask=~SEEN), sd=ji.Unknown(lambda sd: -sd)),
        priors.Smoothness(ji.Unknown(lambda alpha: -2 * alpha, name="strength")),
    )
    expected = np.sum((FIT - DATA)[SEEN] ** 2) / (2 * 0.7**2) + 4 * np.log(0.7) + 0.7
    expected += 3 * np.sum(pairs(X) ** 2) - (X.size - 1) / 2 * np.log(3) + 6
    np.testing.assert_allclose(posterior.energy(X, {"sd": 0.7, "strength": 3}), expected, rtol=1e-5)
    assert posterior.log_density(X, {"sd": -1, "strength": 3}) == -np.inf


def test_gradient_in_alpha_and_in_the_psf():
    def energy(alpha, psf):
        blur = operators.Convolution(psf, LINE.shape, boundary="periodic")
        noise = likelihoods.Gaussian(blur, np.zeros(7), sd=1)
        return ji.Posterior(noise, priors.TotalVariation(alpha), priors.Box(-9, 9)).energy(LINE)

    by_alpha, by_psf = jax.jit(jax.grad(energy, (0, 1)))(2.0, jnp.array([2.0]))
    np.testing.assert_allclose(by_alpha, np.abs(np.diff(LINE)).sum(), rtol=1e-5)
    np.testing.assert_allclose(by_psf, 2 * np.sum(LINE**2), rtol=1e-5)


def test_isotropic_tv_has_a_finite_gradient_at_a_flat_image():
    gradient = jax.grad(priors.TotalVariation(1, isotropic=True).log_density)(jnp.ones((3, 3)))
    np.testing.assert_array_equal(gradient, 0)


def test_zero_counts_at_zero_rate():
    counts = likelihoods.Poisson(operators.Identity(3), [0, 0, 3])
    value, gradient = jax.value_and_grad(counts.energy)(jnp.array([0.0, 1, 2]))
    np.testing.assert_allclose([value, *gradient], [3 - 3 * np.log(2), 1, 1, -0.5], rtol=1e-6)
    assert counts.energy([-0.01, 1, 2]) == counts.energy([1, 1, 0]) == np.inf


def test_a_dark_region_stays_possible_behind_an_fft():
    x = np.pad(np.full((4, 4), 50.0), 10)
    blur = operators.Convolution(np.ones((3, 3)) / 9, x.shape, boundary="zero")
    counts = np.round(scipy.ndimage.uniform_filter(x, 3))
    assert np.isfinite(likelihoods.Poisson(blur, counts).energy(x))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_integer_data_do_not_wrap(dtype):
    noise = likelihoods.Gaussian(operators.Identity(2), np.array([200, 3], dtype), sd=1)
    assert noise.energy(np.array([10, 0], dtype)) == (190**2 + 9) / 2


@pytest.mark.parametrize(
    ("kind", "noise", "law"),
    [
        (likelihoods.Gaussian, {"sd": 2, "mean": 1}, scipy.stats.norm(2.5, 2)),
        (likelihoods.Laplace, {"scale": 2}, scipy.stats.laplace(1.5, 2)),
        (likelihoods.StudentT, {"scale": 2, "df": 3}, scipy.stats.t(3, 1.5, 2)),
        (likelihoods.Poisson, {"background": 2}, scipy.stats.poisson(3.5)),
        (likelihoods.Transmission, {"blank": 20}, scipy.stats.poisson(20 * np.exp(-1.5))),
    ],
)
def test_simulated_data_follow_the_law(kind, noise, law):
    size = 20_000
    likelihood = kind(operators.Identity(size), np.zeros(size), **noise)
    data = np.asarray(likelihood.simulate(jax.random.key(0), np.full(size, 1.5)))
    points = law.ppf([0.05, 0.3, 0.6, 0.95])
    np.testing.assert_allclose(
        (data[:, None] <= points).mean(0), law.cdf(points), atol=2 / size**0.5
    )


NOISE = likelihoods.Gaussian(A, DATA, sd=1)
WAVES = operators.Function(jnp.cumsum, X.shape, linear=True)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: likelihoods.Gaussian(A, DATA[:, None], sd=1), r"`data` has shape \(6, 1\)"),
        (lambda: likelihoods.Gaussian(A, DATA, sd=SD[:, None]), "`sd` has shape"),
        (lambda: likelihoods.Gaussian(A, DATA * np.inf, sd=1), "`data` holds NaN"),
        (lambda: likelihoods.Gaussian(A, DATA, sd=0), "`sd` must be greater"),
        (lambda: likelihoods.Gaussian(A, DATA), "exactly one"),
        (lambda: likelihoods.Gaussian(M, DATA, sd=1), "operators.Matrix"),
        (lambda: likelihoods.Gaussian(A, DATA * 1j, sd=1), "complex"),
        (lambda: likelihoods.Poisson(A, -COUNTS), "`counts` must not be negative"),
        (lambda: likelihoods.Transmission(A, COUNTS, blank=0), "`blank`"),
        (lambda: priors.Box(1, 0), "`lower` must not exceed"),
        (lambda: priors.TotalVariation(-1), "`alpha`"),
        (lambda: priors.L1(1, transform=M), "`transform`"),
        (lambda: ji.Posterior(priors.L1(1)), "needs a likelihood"),
        (lambda: ji.Posterior(NOISE, priors.Box(np.zeros(3), 1)), "`lower` has shape"),
        (lambda: ji.Posterior(NOISE, priors.Box(-2, -1), priors.Positive()), "no value possible"),
        (lambda: ji.Posterior(NOISE, likelihoods.Custom(jnp.sum, 3)), "disagree"),
        (lambda: ji.Posterior(NOISE, priors.L1(ji.Unknown()), priors.Box(0, 1)), "normaliser"),
        (lambda: ji.Posterior(NOISE, priors.L1(ji.Unknown()), priors.Cauchy(1)), "normaliser"),
        (lambda: ji.Posterior(NOISE, priors.L1(ji.Unknown(), transform=WAVES)), "normaliser"),
        (
            lambda: ji.Posterior(*(likelihoods.Gaussian(A, DATA, sd=ji.Unknown()) for _ in "ab")),
            "share a name",
        ),
        (lambda: ji.Posterior(NOISE, priors.L1(ji.Unknown())).energy(X), "`alpha` is unknown"),
    ],
)
def test_bad_arguments_name_the_cause(build, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        build()
