"""Neither units nor an offset matter, and a precision that is too coarse reaches the verdict."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
import scipy.stats

import jaxinv as ji
from jaxinv import likelihoods, operators, priors

KEY = jax.random.key(0)
Y = np.array([1.0, 2, 3])
UNITS = [1e-25, 1e-19, 1e20]


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("form", ["sd", "covariance"])
def test_the_closed_form_in_any_units(unit, form):
    spread = {"sd": unit} if form == "sd" else {"covariance": unit**2 * np.eye(3)}
    noise = likelihoods.Gaussian(operators.Identity(3), unit * Y, sd=0.1 * unit)
    posterior = ji.Posterior(noise, priors.Gaussian(**spread))
    cm, exact = ji.cm_estimate(posterior, KEY), ji.gaussian.closed_form(posterior)
    for mean in (cm.mean, exact.mean, ji.map_estimate(posterior).x):
        np.testing.assert_allclose(mean, unit * Y / 1.01, rtol=1e-5)
    np.testing.assert_allclose([cm.std, exact.std], unit / 101**0.5, rtol=1e-5)
    evidence = scipy.stats.norm(0, unit * 1.01**0.5).logpdf(unit * Y).sum()
    assert exact.log_evidence == pytest.approx(evidence, abs=1e-4)


def deblurring(unit=1.0, offset=0.0, gain=1.0, alpha=10.0):
    rng, psf = np.random.default_rng(0), np.ones((3, 3)) / 9
    scene = np.kron(rng.random((4, 4)), np.ones((8, 8)))
    data = scipy.ndimage.convolve(scene, psf, mode="wrap") + 0.1 * rng.normal(size=scene.shape)
    blur = operators.Convolution(gain * psf, scene.shape, boundary="periodic")
    noise = likelihoods.Gaussian(blur, gain * (offset + unit * data), sd=gain * unit * 0.1)
    strength = alpha if isinstance(alpha, ji.Unknown) else alpha / unit
    return ji.Posterior(noise, priors.TotalVariation(strength))


@pytest.mark.parametrize(
    ("unit", "offset", "gain"),
    [(1e-19, 0, 1), (1e20, 0, 1), (1e25, 0, 1e-25), (10, 3e4, 1), (1, 1e6, 1), (1e-20, -1e-11, 1)],
)
@pytest.mark.slow
def test_deblurring_in_any_units_and_about_any_offset(unit, offset, gain):
    plain, moved = deblurring(), deblurring(unit, offset, gain)
    expected, cm = (ji.cm_estimate(posterior, KEY) for posterior in (plain, moved))
    z = ((cm.mean.astype(float) - offset) / unit - expected.mean) / np.hypot(
        cm.mcse / unit, expected.mcse
    )
    assert cm.converged and np.abs(z).max() < 5.5
    assert np.mean(cm.std / unit / expected.std) == pytest.approx(1, abs=0.02)
    best = ji.map_estimate(moved)
    assert best.converged
    found = (np.asarray(best.x, float) - offset) / unit
    np.testing.assert_allclose(found, ji.map_estimate(plain).x, atol=5e-3)


@pytest.mark.parametrize("unit", [1e-22, 1e22])
def test_a_black_box_in_any_units(unit):
    density = jax.tree_util.Partial(lambda unit, x: -((x / unit - Y) ** 2) / 2, np.float32(unit))
    best = ji.map_estimate(ji.Posterior(likelihoods.Custom(density, 3)))
    assert best.converged
    np.testing.assert_allclose(best.x / unit, Y, atol=0.02)


def test_a_linear_function_that_works_in_float32_alone_takes_precise_data():
    kernel, y = jnp.array([[[0.2, 0.8]]]), 50 + np.arange(6.0)
    A = operators.Function(
        lambda x: jax.lax.conv(x[None, None], kernel, (1,), "SAME")[0, 0], 6, linear=True
    )
    best = ji.map_estimate(ji.Posterior(likelihoods.Gaussian(A, y, sd=0.01), priors.L1(1e-3)))
    assert best.converged
    np.testing.assert_allclose(A(best.x), y, atol=2e-3)


def test_a_minimum_on_kinks_is_not_rounded_off_them():
    y = 2e4 + np.random.default_rng(0).random(200)
    noise = likelihoods.Laplace(operators.Identity(200), y, scale=0.15)
    best = ji.map_estimate(ji.Posterior(noise, priors.TotalVariation(0.2)))
    assert best.converged and np.abs(np.asarray(best.x, float) - y).mean() / 0.15 < 1e-4


def test_the_sd_of_a_missing_datum_has_no_units():
    data = np.ma.array(1e22 * Y, mask=[True, False, False])
    noise = likelihoods.Gaussian(operators.Identity(3), data, sd=np.full(3, 1e21))
    cm = ji.cm_estimate(ji.Posterior(noise, priors.Box(0, 4e22)), KEY, method="local")
    assert cm.converged and np.all(np.abs(cm.mean - [2e22, 2e22, 3e22]) < 5 * cm.mcse)


@pytest.mark.slow
def test_an_inferred_strength_follows_the_units_and_ignores_an_offset():
    plain, moved = (
        ji.cm_estimate(deblurring(unit, offset, alpha=ji.Unknown()), KEY).tracked["alpha"]
        for unit, offset in ((1, 0), (1e-20, 1e-15))
    )
    assert abs(moved.mean * 1e-20 - plain.mean) < 4 * np.hypot(plain.mcse, moved.mcse * 1e-20)


@pytest.mark.parametrize("estimate", [ji.map_estimate, lambda p: ji.cm_estimate(p, KEY)])
def test_a_nonlinear_map_of_values_too_large_for_their_noise_is_not_converged(estimate):
    noise = likelihoods.Gaussian(operators.Function(jnp.abs, 3), 1e6 + Y, sd=0.05)
    with pytest.warns(ji.ConvergenceWarning, match="too coarse|stalled"):
        estimate(ji.Posterior(noise, priors.Gaussian(mean=1e6, sd=1)))


def test_a_tracked_function_that_rounding_swamps_is_not_converged():
    noise = likelihoods.Gaussian(operators.Identity(3), 1e9 + Y, sd=0.1)
    with pytest.warns(ji.ConvergenceWarning, match="too coarse for `total`"):
        cm = ji.cm_estimate(ji.Posterior(noise), KEY, track={"total": jnp.sum})
    np.testing.assert_allclose(cm.mean - 1e9, Y, atol=1e-4)
