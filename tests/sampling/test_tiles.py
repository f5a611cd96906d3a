"""HMC in tiles, against the whole energy and against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import jaxinv as ji
from jaxinv import likelihoods, operators, priors
from jaxinv.energy.terms import total
from jaxinv.gaussian import closed_form
from jaxinv.sampling import tiles

KEY, SHAPE = jax.random.key(0), (30, 34)
RNG = np.random.default_rng(0)
BLUR = operators.Convolution(RNG.random((3, 4)) / 6, SHAPE, boundary="periodic")


def seen(A):
    return likelihoods.Gaussian(A, np.random.default_rng(1).random(A.output_shape), sd=0.3)


MODELS = {
    "learned": (seen(operators.Downsample(SHAPE, 2) @ BLUR), priors.Photograph()),
    "counts": (
        likelihoods.Poisson(BLUR, RNG.poisson(2, SHAPE)),
        priors.TotalVariation(3, isotropic=True, boundary="periodic"),
        priors.Smoothness(1, order=2),
    ),
    "holes": (
        seen(operators.Mask(RNG.random(SHAPE) < 0.5)),
        priors.MarkovField(8, ji.potentials.Student()),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_each_tiles_change_is_that_of_the_whole_energy_if_it_alone_moves(name):
    energy = ji.Posterior(*MODELS[name]).standardised().typical
    strip = tuple(np.max([term.span for term in energy.terms], 0).tolist())
    basis, rng = (
        tiles.TileBasis(SHAPE, (12, 15), strip, jnp.array([5, 9])),
        np.random.default_rng(2),
    )
    x, noise = rng.uniform(5, 6, SHAPE), rng.normal(0, 0.2, basis.latent_shape)

    @jax.jit
    def changes(x, noise):
        step = basis.point(basis.encode(noise))
        together = basis.sums(step * total(t.secant(x, step) for t in energy.terms), 0)
        alone = jax.lax.map(
            lambda one: energy.change(x, step * basis.for_elements(one)),
            jnp.eye(9).reshape(9, 3, 3),
        )
        return together.ravel(), alone

    together, alone = changes(x, noise)
    assert np.abs(alone).max() > 1
    np.testing.assert_allclose(together, alone, atol=1e-3)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "_layout", lambda _: ((12, 15), (2, 3), np.inf))


def assert_matches(cm, mean, std):
    assert cm.converged and np.abs((cm.mean - mean) / cm.mcse).max() < 5.5
    assert np.mean(cm.std / std) == pytest.approx(1, abs=0.01)


def test_a_blurred_gaussian_field(small_tiles):
    posterior = ji.Posterior(seen(BLUR), priors.Smoothness(2, boundary="periodic"))
    exact = closed_form(posterior)
    assert_matches(
        ji.cm_estimate(posterior, KEY, method="hmc", target_ess=300), exact.mean, exact.std
    )


@pytest.mark.slow
def test_counts_on_a_wall(small_tiles):
    counts = RNG.poisson(1, SHAPE)
    posterior = ji.Posterior(likelihoods.Poisson(operators.Identity(SHAPE), counts))
    exact = scipy.stats.gamma(counts + 1)
    cm = ji.cm_estimate(posterior, KEY, method="hmc", target_ess=500)
    assert_matches(cm, exact.mean(), exact.std())


def test_tiles_are_taken_where_they_pay_and_keep_their_size():
    def layout(side, prior):
        energy = ji.Posterior(seen(operators.Identity((side, side))), prior).as_energy()
        return tiles.pays(energy), tiles._layout(energy)[0]

    assert not layout(48, priors.Photograph(contrast=1))[0]
    assert not layout(256, priors.Custom(lambda x: -(x**2)))[0]
    (small, tile), (large, same) = (layout(n, priors.Photograph(contrast=1)) for n in (256, 2048))
    assert small and large and np.allclose(tile, same, rtol=0.2)
