import numpy as np
import pytest

import jaxinv as ji
from jaxinv.gaussian import closed_form
from jaxinv.operators import Matrix

RNG = np.random.default_rng(0)
ACCURATE, DATA = RNG.normal(size=(5, 3)), RNG.normal(size=5)
CHEAP = ACCURATE + 0.3 * RNG.normal(size=(5, 3))
DRAWS = 1 + RNG.normal(size=(50, 3))


def test_jointly_gaussian_noise_gives_the_conditional_of_the_joint_law():
    root = RNG.normal(size=(8, 12))
    joint = root @ root.T
    of_x, cross, of_noise = joint[:3, :3], joint[3:, :3], joint[3:, 3:]
    arguments = {"covariance": of_noise, "prior_covariance": of_x, "mean": 0.5, "prior_mean": 2}
    likelihood = ji.noise.jointly_gaussian(Matrix(CHEAP), DATA, cross_covariance=cross, **arguments)
    exact = closed_form(ji.Posterior(likelihood, ji.priors.Gaussian(mean=2, covariance=of_x)))
    to_data = np.hstack([CHEAP, np.eye(5)])
    with_data = (joint @ to_data.T)[:3]
    gain = with_data @ np.linalg.inv(to_data @ joint @ to_data.T)
    np.testing.assert_allclose(exact.mean, 2 + gain @ (DATA - 2 * CHEAP.sum(1) - 0.5), atol=1e-4)
    np.testing.assert_allclose(exact.covariance, of_x - gain @ with_data.T, atol=1e-4)
    with pytest.raises(ValueError, match="`cross_covariance` is too large"):
        ji.noise.jointly_gaussian(Matrix(CHEAP), DATA, cross_covariance=9 * cross, **arguments)


def approximated(data=DATA, **options):
    arguments = {"sd": 0.1, "accurate": Matrix(ACCURATE), "draws": DRAWS} | options
    return ji.noise.approximation_error(Matrix(CHEAP), data, **arguments)


def test_the_approximation_error_has_the_moments_of_its_draws():
    seen, x = np.arange(5) != 1, np.ones(3)
    errors = DRAWS @ (ACCURATE - CHEAP).T
    covariance = (np.cov(errors.T) + 0.01 * np.eye(5))[seen][:, seen]
    residual = (DATA - CHEAP @ x - errors.mean(0))[seen]
    found = approximated(np.ma.masked_array(DATA, ~seen)).energy(x)
    assert found == pytest.approx(residual @ np.linalg.solve(covariance, residual) / 2, rel=1e-4)


def test_a_dependent_error_that_is_linear_restores_the_accurate_model():
    x = np.arange(3.0)
    expected = np.sum((DATA - ACCURATE @ x) ** 2) / 0.02
    assert approximated(dependent=True).energy(x) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"draws": DRAWS[:5], "dependent": True}, "`draws` must hold at least 8"),
        ({"accurate": lambda x: x}, "`accurate`.*shape"),
        ({"coarsen": lambda x: x[:2]}, "`coarsen`.*shape"),
        ({"sd": 0}, "`sd`"),
    ],
)
def test_bad_arguments_are_named(options, reason):
    with pytest.raises(ValueError, match=reason):
        approximated(**options)
