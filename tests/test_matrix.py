"""Every likelihood against every prior, in both estimators, against quadrature in 2-D."""

import itertools

import jax
import numpy as np
import pytest

import jaxinv as ji
from jaxinv import likelihoods, operators, priors

M = np.array([[1.0, 0.3], [0.2, 1.0], [0.6, 0.5], [1.0, 0.1]])
A, DATA, COUNTS = operators.Matrix(M), np.array([1.4, 0.3, 1.2, 0.9]), np.array([2, 0, 1, 3])

# Each factor, and its energy in NumPy as a function of M x, or of x's two entries.
LIKELIHOODS = {
    "gaussian": (likelihoods.Gaussian(A, DATA, sd=0.5), lambda f: 2 * (f - DATA) ** 2),
    "poisson": (
        likelihoods.Poisson(A, COUNTS, background=0.2),
        lambda f: np.where(f > -0.2, f + 0.2 - COUNTS * np.log(np.abs(f + 0.2) + 1e-300), np.inf),
    ),
    "transmission": (
        likelihoods.Transmission(A, COUNTS, blank=5),
        lambda f: 5 * np.exp(-f) + COUNTS * (f - np.log(5)),
    ),
    "laplace": (likelihoods.Laplace(A, DATA, scale=0.5), lambda f: 2 * np.abs(f - DATA)),
    "student": (
        likelihoods.StudentT(A, DATA, scale=0.5, df=4),
        lambda f: 2.5 * np.log1p((f - DATA) ** 2),
    ),
    "custom": (
        likelihoods.Custom(lambda x: -((A(x) - DATA) ** 4), 2),
        lambda f: (f - DATA) ** 4,
    ),
}
PRIORS = {
    "gaussian": (
        priors.Gaussian(mean=0.5, sd=0.5),
        lambda a, b: 2 * ((a - 0.5) ** 2 + (b - 0.5) ** 2),
    ),
    "smoothness": (priors.Smoothness(2), lambda a, b: 2 * (a - b) ** 2),
    "tv": (priors.TotalVariation(2), lambda a, b: 2 * np.abs(a - b)),
    "l1": (priors.L1(2), lambda a, b: 2 * (np.abs(a) + np.abs(b))),
    "cauchy": (priors.Cauchy(1), lambda a, b: np.log1p(a**2) + np.log1p(b**2)),
    "box": (
        priors.Box([0, 0.5], [1, np.inf]),
        lambda a, b: np.where((a >= 0) & (a <= 1) & (b >= 0.5), 0, np.inf),
    ),
    "custom": (priors.Custom(lambda x: -(x**4)), lambda a, b: a**4 + b**4),
}


@pytest.mark.parametrize(("likelihood", "prior"), list(itertools.product(LIKELIHOODS, PRIORS)))
@pytest.mark.slow
def test_pair(likelihood, prior):
    (noise, misfit), (belief, penalty) = LIKELIHOODS[likelihood], PRIORS[prior]

    def energy(points):
        return misfit(points @ M.T).sum(-1) + penalty(*points.T)

    axis = np.arange(-9, 15, 0.02) + 0.01  # cells, whose edges the box follows
    points = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    energies = energy(points)
    weights = np.exp(energies.min() - energies)
    weights /= weights.sum()
    posterior = ji.Posterior(noise, belief)

    best = ji.map_estimate(posterior)
    assert best.converged
    assert best.objective <= energies.min() + 2e-4
    np.testing.assert_allclose(best.objective, energy(np.array([best.x], float))[0], atol=1e-4)

    found = ji.cm_estimate(posterior, jax.random.key(0), method="hmc", target_ess=2000)
    assert found.converged
    assert np.isfinite(energy(found.draws.astype(float))).all()
    np.testing.assert_array_less(np.abs(found.mean - weights @ points), 4.5 * found.mcse)
    for q in (0.05, 0.95):
        below = weights @ np.clip((found.quantile(q) - points) / 0.02 + 0.5, 0, 1)
        # Tails mix about half as fast as means.
        np.testing.assert_allclose(below, q, atol=4.5 * np.sqrt(2 * q * (1 - q) / found.ess.min()))
