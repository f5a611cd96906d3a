import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.stats

import jaxinv as ji
from jaxinv.operators import Diagonal, Differences, Matrix

KEYS = jax.random.split(jax.random.key(0), 4000)
MIXING = np.eye(6) + np.random.default_rng(0).normal(0, 0.2, (6, 6))


def draws(prior, shape):
    return np.asarray(jax.jit(jax.vmap(lambda key: prior.sample(key, shape)))(KEYS), float)


@pytest.mark.parametrize(
    ("prior", "shape"),
    [
        (ji.priors.Smoothness(2.0, order=2, boundary="start"), (6,)),
        (ji.priors.Smoothness(2.0, order=1, boundary="zero"), (2, 3)),
        (ji.priors.Smoothness(2.0, order=2, boundary="zero"), (2, 3)),
        (ji.priors.Gaussian(sd=np.arange(1.0, 7)), (6,)),
    ],
)
def test_gaussian_draws_have_the_inverse_hessian_as_covariance(prior, shape):
    hessian = jax.jit(jax.hessian(prior.energy))(np.zeros(shape)).reshape(6, 6)
    white = draws(prior, shape).reshape(-1, 6) @ np.linalg.cholesky(hessian)
    assert np.abs(white.T @ white / len(white) - np.eye(6)).max() < 4.5 * np.sqrt(2 / len(white))


@pytest.mark.parametrize(
    ("kind", "law", "transform"),
    [
        (ji.priors.L1, "laplace", Matrix(MIXING)),
        (ji.priors.L1, "laplace", Matrix(scipy.sparse.csr_array(MIXING))),
        (ji.priors.Cauchy, "cauchy", Diagonal(MIXING[:1]) @ Differences(6, boundary="start")),
    ],
)
def test_transformed_draws_follow_the_potential(kind, law, transform):
    outputs = jax.jit(jax.vmap(transform))(draws(kind(3.0, transform=transform), 6))
    assert scipy.stats.kstest(3 * np.ravel(outputs), law).pvalue > 1e-3


def test_boxes_are_uniform_and_alpha_can_be_traced():
    upper = np.arange(1.0, 7)
    shares = (draws(ji.priors.Box(-1, upper), 6) + 1) / (upper + 1)
    assert scipy.stats.kstest(shares.ravel(), "uniform").pvalue > 1e-3
    draw = jax.jit(lambda a: ji.priors.TotalVariation(a, boundary="start").sample(KEYS[0], 6))
    np.testing.assert_allclose(draw(2.0), draw(1.0) / 2, rtol=1e-5)


def test_a_chain_draws_where_no_formula_exists():
    prior = ji.priors.TotalVariation(5.0, boundary="zero")
    # For an energy of degree 1 in n unknowns, U is Gamma(n).
    energy = prior.energy(prior.sample(KEYS[0], (10, 10)))
    assert abs(energy - 100) < 4 * 10
    with pytest.raises(TypeError, match="Python loop"):
        draws(prior, (10, 10))


@pytest.mark.parametrize(
    ("prior", "reason"),
    [
        (ji.priors.Smoothness(1.0), "improper.*constant"),
        (ji.priors.Smoothness(1.0, order=2), "improper.*line"),
        (ji.priors.TotalVariation(1.0, boundary="periodic"), "improper.*constant"),
        (ji.priors.Positive(), "improper"),
        (ji.priors.L1(1.0, transform=Matrix(MIXING[:5])), "improper"),
        (ji.priors.L1(ji.Unknown()), "`alpha` is unknown"),
    ],
)
def test_a_prior_says_why_it_cannot_be_drawn_from(prior, reason):
    with pytest.raises(ValueError, match=reason):
        prior.sample(KEYS[0], 6)
