import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from jaxinv import potentials
from jaxinv.linalg.eigenvalues import eigenvalue_bound
from jaxinv.support.hashing import hashed_normal, hashed_uniform

CONVEX = [
    potentials.Square(),
    potentials.Absolute(),
    potentials.Indicator(jnp.array(-1.0), jnp.array(2.0)),
    potentials.Counts(jnp.array(0.0)),
    potentials.Counts(jnp.array(3.0)),
    potentials.AttenuatedCounts(jnp.array(3.0), jnp.array(10.0)),
]
GRID = jnp.arange(-20_000, 20_001) / 1000


@pytest.mark.parametrize("potential", CONVEX)
def test_prox_and_conjugate_against_a_grid_search(potential):
    values, grid = np.asarray(potential.value(GRID), float), np.asarray(GRID, float)
    rng = np.random.default_rng(0)
    z, step, p = rng.normal(0, 3, 20), np.exp(rng.normal(0, 1, 20)), rng.uniform(-0.9, 0.7, 20)
    nearest = np.argmin(values + (grid - z[:, None]) ** 2 / (2 * step[:, None]), axis=1)
    np.testing.assert_allclose(
        potential.prox(jnp.array(z), jnp.array(step)), grid[nearest], atol=3e-3
    )
    move = potential.prox_move(jnp.array(z), jnp.array(step))
    np.testing.assert_allclose(move, grid[nearest] - z, atol=3e-3)
    expected = np.max(p[:, None] * grid - values, axis=1)
    np.testing.assert_allclose(potential.conjugate(jnp.array(p)), expected, atol=1e-4)


def test_change_survives_large_counts():
    counts, rate, step = 1e6, 1e6 + 500, 1000.0
    change = potentials.Counts(jnp.array(counts)).change(jnp.array(rate), jnp.array(step))
    np.testing.assert_allclose(change, step - counts * np.log1p(step / rate), atol=5e-4)


@pytest.mark.parametrize("potential", [potentials.Absolute(), potentials.Norm()])
@pytest.mark.parametrize("direction", [1.0, 1j])
def test_a_kink_is_accurate_both_across_it_and_very_far_from_it(potential, direction):
    z, step = np.array([[1e8, -1e8, 0.5, -0.5, 0]]), np.array([[0.3, 0.3, -2, 0.2, -1]])
    change = potential.change(jnp.array(direction * z), jnp.array(direction * step))
    np.testing.assert_allclose(change.ravel(), (np.abs(z + step) - np.abs(z))[0], rtol=1e-5)
    move = potential.prox_move(jnp.array(direction * z), 0.6)
    np.testing.assert_allclose(move, -direction * np.clip(z, -0.6, 0.6), atol=1e-6)


def test_the_rounded_force_is_exact_outside_its_width_and_unbiased_inside():
    force = np.asarray(potentials.Absolute().smoothed_gradient(GRID, 2.0), float)
    np.testing.assert_allclose(
        force[np.abs(GRID) >= 2], np.sign(GRID[np.abs(GRID) >= 2]), atol=1e-6
    )
    rounded_minus_exact = np.cumsum(force - np.sign(GRID)) / 1000
    assert abs(rounded_minus_exact.sum()) < 0.01 * np.abs(rounded_minus_exact).sum()


def test_hashed_numbers_are_uniform_and_independent():
    size = 2**18
    seeds = [(5, 7), (6, 7), (5, 8)]
    first, shifted, other = (
        np.asarray(hashed_uniform(np.uint32(s), (size,)), float) for s in seeds
    )
    assert np.abs(np.sort(first) - np.arange(size) / size).max() < 2 / size**0.5
    rows = [first, other, *(np.roll(first, lag) for lag in (1, 2, 256))]
    assert np.abs(np.corrcoef(rows) - np.eye(5)).max() < 4 / size**0.5
    assert abs(np.corrcoef(first, shifted)[0, 1]) < 4 / size**0.5


def test_hashed_normals_are_normal_and_their_parts_independent():
    noise = np.asarray(hashed_normal(np.uint32([5, 7]), jnp.zeros(2**16, complex)))
    for part in (noise.real, noise.imag, (noise.real + noise.imag) / 2**0.5):
        assert scipy.stats.kstest(part, "norm").pvalue > 1e-3


def test_eigenvalue_bound_finds_a_lone_large_eigenvalue():
    values = jnp.linspace(0, 1, 100_000).at[123].set(1.1)
    assert 1.1 <= eigenvalue_bound(lambda x: values * x, lambda x: x, values.shape, 40) <= 1.16
