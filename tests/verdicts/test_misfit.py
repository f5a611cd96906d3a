"""A model that does not explain its data is told where."""

import warnings

import jax
import numpy as np
import pytest

import jaxinv as ji
from bench.cases import SHARED
from jaxinv import likelihoods, operators, priors
from jaxinv.results.residuals import worst_patch
from tests.problems import needs_shared

KEY = jax.random.key(0)


def flat_scene(data):
    noise = likelihoods.Gaussian(operators.Identity(data.shape), data, sd=1)
    return ji.Posterior(noise, priors.Gaussian(sd=0.1))


@pytest.mark.parametrize(("side", "excess"), [(1, 8), (8, -1.2)])
def test_a_local_misfit_is_named_though_the_whole_fits_and_no_draw_is_kept(side, excess):
    data = np.random.default_rng(0).normal(size=(60, 70))
    with warnings.catch_warnings(action="error"):
        assert "they fit" in ji.cm_estimate(flat_scene(data), KEY).summary()
    data[16 : 16 + side, 40 : 40 + side] += excess
    with pytest.warns(ji.MisfitWarning, match="above" if excess > 0 else "below"):
        cm = ji.cm_estimate(flat_scene(data), KEY, keep=0)
    found = cm.diagnostics
    assert cm.converged and not cm.draws.size and abs(found["residual_rms"] - 1) < 0.05
    assert 0 <= found["patch_index_0"] - 16 < side and 0 <= found["patch_index_1"] - 40 < side
    assert "they do not fit" in cm.summary()


def test_noise_alone_raises_no_more_alarms_than_stated():
    rng = np.random.default_rng(0)
    chances = np.array([worst_patch(rng.normal(size=(30, 41))).chance for _ in range(1000)])
    assert 0.02 < np.mean(chances < 0.05) < 0.05 + 3 * (0.05 * 0.95 / 1000) ** 0.5


@needs_shared
@pytest.mark.slow
def test_the_brightest_gamma_ray_source_is_not_explained_by_a_strong_prior():
    fits = pytest.importorskip("astropy.io.fits")
    counts, background, psf = (
        fits.getdata(SHARED / "data" / "poisson_fermi" / f"fermi-3fhl-gc-{name}.fits.gz").squeeze()
        for name in ("counts", "background", "psf")
    )
    counts, background = counts[60:140, 136:264], background[60:140, 136:264]
    blur = operators.Convolution(psf / psf.sum(), counts.shape, boundary="zero")
    noise = likelihoods.Poisson(blur, counts, background=background)
    with pytest.warns(ji.MisfitWarning, match="does not explain the data at"):
        cm = ji.cm_estimate(
            ji.Posterior(noise, priors.L1(12), priors.Positive()), KEY, target_ess=20
        )
    place = [cm.diagnostics[f"patch_index_{axis}"] for axis in (0, 1)]
    np.testing.assert_allclose(place, np.unravel_index(counts.argmax(), counts.shape), atol=1)
