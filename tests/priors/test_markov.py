import itertools

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest

import jaxinv as ji
from jaxinv.operators import Differences, Identity
from jaxinv.operators.explicit import as_dense, stored_matrix
from jaxinv.potentials import Absolute, Square
from jaxinv.priors import MarkovField

SHAPE = (5, 4)
X = np.random.default_rng(0).normal(size=SHAPE)
SITES = list(np.ndindex(SHAPE))
energy = jax.jit(lambda prior: prior.energy(X))


def grid(neighbours, wraps=False):
    matrix = np.zeros((20, 20))
    for (i, a), (j, b) in itertools.permutations(enumerate(SITES), 2):
        gap = np.abs(np.subtract(a, b))
        gap = np.minimum(gap, SHAPE - gap) if wraps else gap
        matrix[i, j] = (gap.sum() if neighbours == 4 else gap.max()) == 1
    return matrix


def random_weights(seed):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.uniform(0.5, 2, (20, 20)) * (rng.random((20, 20)) < 0.15), 1)
    return upper + upper.T


WEIGHTS = random_weights(1)
SYSTEMS = {
    "4": (4, "free", grid(4)),
    "8": (8, "free", grid(8)),
    "8, periodic": (8, "periodic", grid(8, True)),
    "networkx": (nx.grid_2d_graph(*SHAPE), "free", grid(4)),
    "lists": ([np.flatnonzero(row) for row in grid(8)], "free", grid(8)),
    "weighted lists": (
        {i: {j: w for j, w in enumerate(row) if w} for i, row in enumerate(WEIGHTS)},
        "free",
        WEIGHTS,
    ),
    "matrix": (WEIGHTS, "free", WEIGHTS),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_energy_and_conditional_follow_the_formula(name):
    neighbours, boundary, weights = SYSTEMS[name]
    prior = MarkovField(neighbours, Absolute(), alpha=2.0, boundary=boundary)
    gaps = np.abs(X.ravel()[:, None] - X.ravel())
    assert energy(prior) == pytest.approx(np.sum(weights * gaps), rel=1e-5)
    values = np.linspace(-1, 1, 3)
    expected = -2 * np.abs(values[:, None] - X.ravel()) @ weights[7]
    np.testing.assert_allclose(prior.conditional(X, (1, 3))(values), expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["8", "8, periodic", "lists", "matrix"])
def test_the_differences_give_solvers_what_they_need(name):
    neighbours, boundary, weights = SYSTEMS[name]
    operator = MarkovField(neighbours, Square(), boundary=boundary).terms(SHAPE)[0].operator
    matrix = as_dense(stored_matrix(operator))
    y = np.random.default_rng(2).normal(size=operator.output_shape)
    found = jax.jit(lambda: (operator(X), operator.adjoint(y), operator.gram_spectrum(SHAPE)))()
    np.testing.assert_allclose(found[0].ravel(), matrix @ X.ravel(), atol=1e-5)
    np.testing.assert_allclose(found[1].ravel(), y.ravel() @ matrix, atol=1e-5)
    assert operator.rank == np.linalg.matrix_rank(matrix)
    assert np.not_equal(*operator.colours(False).ravel()[np.argwhere(weights).T]).all()
    if name != "8":  # which counts the pairs across the edges too
        waves = np.fft.rfftn(np.eye(20).reshape(20, *SHAPE), axes=(1, 2)).reshape(20, -1)
        gains = np.sum(np.abs(matrix @ waves) ** 2, 0) / 20
        np.testing.assert_allclose(found[2].ravel(), gains, atol=1e-4)


@pytest.mark.parametrize(
    ("order", "boundary"), [(1, "free"), (1, "zero"), (2, "free"), (2, "periodic")]
)
@pytest.mark.parametrize("shape", [(20,), SHAPE])
def test_differences_as_a_sparse_matrix(order, boundary, shape):
    operator = Differences(shape, order=order, boundary=boundary)
    expected = jax.jit(operator)(X.reshape(shape)).ravel()
    np.testing.assert_allclose(stored_matrix(operator) @ X.ravel(), expected, atol=1e-5)


def test_any_function_serves_as_the_potential():
    prior = MarkovField(4, lambda d: jnp.log1p(d**2), alpha=3.0)
    expected = sum(np.log1p(9 * np.diff(X, axis=axis) ** 2).sum() for axis in (0, 1))
    assert energy(prior) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "neighbours", [8, grid(8) * (1 + random_weights(3))], ids=["grid", "graph"]
)
@pytest.mark.slow
def test_local_agrees_with_hmc_on_eight_neighbours(neighbours):
    likelihood = ji.likelihoods.Gaussian(Identity(SHAPE), X, sd=0.5)
    posterior = ji.Posterior(likelihood, MarkovField(neighbours, Absolute(), alpha=0.7))
    local, hmc = (
        ji.cm_estimate(posterior, jax.random.key(0), method=method, target_ess=2000)
        for method in ("local", "hmc")
    )
    assert (local.method, local.converged, hmc.converged) == ("local", True, True)
    assert np.abs((local.mean - hmc.mean) / np.hypot(local.mcse, hmc.mcse)).max() < 4.5
    np.testing.assert_allclose(local.std, hmc.std, rtol=4.5 / np.sqrt(2000))


@pytest.mark.parametrize(
    ("neighbours", "reason"),
    [
        (6, "4 or 8"),
        ([[1], []], "symmetric"),
        ([[0, 1], [0]], "own neighbour"),
        ([[1, 1], [0]], "twice"),
        ([[2], [0]], "from 0 to 1"),
        (-grid(4), "negative"),
        (np.triu(grid(4)), "symmetric"),
        (nx.path_graph(7), "7 sites"),
        (np.zeros((20, 20)), "no sites"),
    ],
)
def test_bad_neighbourhoods_are_refused(neighbours, reason):
    with pytest.raises(ValueError, match=reason):
        MarkovField(neighbours, Square()).terms(SHAPE)
