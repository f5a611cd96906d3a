"""Every claim of the built-in operators, and of what the algebra makes of them."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jaxinv as ji
from jaxinv import operators as op
from jaxinv.covariances.roots import Filter, LowRankUpdate, Reshaped
from jaxinv.operators.base import Tap
from jaxinv.operators.differences import differences_at
from jaxinv.operators.graph import EdgeDifferences
from jaxinv.operators.pointwise import Broadcast
from jaxinv.priors.neighbourhoods import grid_offsets
from jaxinv.testing import check_operator, check_potential
from tests.operators.contract import dense

SHAPE = (7, 2)  # which solvers pad
rng = np.random.default_rng(0)


def signed(rng, shape):
    return rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape)


def random_square(rng, shape):
    """An operator that keeps the shape."""
    psf = signed(rng, (2,) * len(shape))
    return [
        lambda: op.Identity(shape),
        lambda: op.Diagonal(signed(rng, shape)),
        lambda: op.Diagonal(rng.random(shape) < 0.7),
        lambda: op.Convolution(psf, shape, boundary="periodic"),
        lambda: op.Convolution(np.abs(psf), shape, boundary="reflect"),
        lambda: op.Differences(shape, order=2, boundary="periodic"),
        lambda: op.Wavelet(shape, "haar", levels=1),
    ][rng.integers(7)]()


def random_operator(rng, shape=SHAPE, depth=2):
    if not depth:
        return [
            lambda: random_square(rng, shape),
            lambda: random_square(rng, shape),
            lambda: op.Differences(shape, boundary=str(rng.choice(["free", "zero", "periodic"]))),
            lambda: op.Mask(rng.permutation(np.prod(shape)).reshape(shape) % 3 < 2),
            lambda: Broadcast(shape, (2, *shape)),
        ][rng.integers(5)]()
    A = random_operator(rng, shape, depth - 1)
    return [
        lambda: random_operator(rng, A.output_shape, 0) @ A,
        lambda: A @ random_square(rng, shape),
        lambda: signed(rng, A.output_shape) * A,
        lambda: signed(rng, ()) * A,
        lambda: random_square(rng, shape) + signed(rng, ()) * random_square(rng, shape),
        lambda: random_square(rng, A.output_shape).T @ A,
    ][rng.integers(6)]()


def check_with_exact_rank(A):
    check_operator(A)
    if A.rank is not None:
        assert A.rank == np.linalg.matrix_rank(dense(A, A.input_shape), rtol=2e-7)


@pytest.mark.parametrize("seed", range(6))
def test_random_algebra_claims_only_what_is_true(seed):
    A = random_operator(np.random.default_rng(seed))
    check_with_exact_rank(A.T if seed % 4 == 3 else A)


D = op.Differences(SHAPE)
SPECTRUM = op.Function(jnp.fft.fft, 4, linear=True, complex=False)
COMPLEX = op.Matrix(rng.standard_normal((4, 4)) + 1j * rng.standard_normal((4, 4)))
CASES = {
    "wavelet": op.Wavelet((7, 3), "db2", levels=2),
    "broadcast": Broadcast((3, 1), (2, 3, 4)),
    "to a number": Broadcast((1,), ()),
    "edges": EdgeDifferences(np.array([[0, 1], [1, 2], [0, 2], [4, 2]]), (6,)),
    "diagonal neighbours": differences_at(grid_offsets(8, (3, 4)), (3, 4), "free"),
    "filter": Filter((4,), jnp.array([1.0, 2, 3]), True),
    "low rank": Reshaped(LowRankUpdate((4,), jnp.ones((4, 1)), jnp.ones(1)), (2, 2)),
    "weighted both ways": signed(rng, D.output_shape) * D @ op.Diagonal(signed(rng, SHAPE)),
    "masked": op.Mask(rng.random(D.output_shape) < 0.7) @ (-2 * D),
    "weighted wrap": signed(rng, (1, 7)) * op.Differences(7, boundary="periodic"),
    "real and complex parts": COMPLEX + SPECTRUM + op.Identity(4),
    "through complex and back": SPECTRUM.T @ (SPECTRUM - op.Identity(4)),
    "complex into real": SPECTRUM @ COMPLEX.T,
}


@pytest.mark.parametrize("name", CASES)
def test_operators_claim_only_what_is_true(name):
    check_with_exact_rank(CASES[name])


@pytest.mark.parametrize(
    "A",
    [
        -2 * op.Differences((3, 2), boundary="zero") @ op.Diagonal(signed(rng, (3, 2))),
        signed(rng, (1, 5)) * op.Differences(4, boundary="zero"),
        op.Wavelet(4, "haar").T,
        op.Matrix(scipy.sparse.eye(4, k=1)) + op.Identity(4),
    ],
)
def test_a_left_inverse_solves_least_squares(A):
    z = rng.standard_normal(A.output_shape).astype(np.float32)
    expected = np.linalg.lstsq(dense(A, A.input_shape), z.ravel())[0]
    np.testing.assert_allclose(A.left_inverse()(z).ravel(), expected, atol=1e-4)


@pytest.mark.parametrize("A", [D, 0 * op.Identity(3), op.Diagonal([1, 0]), op.Mask([1, 0])])
def test_a_singular_operator_has_no_left_inverse(A):
    with pytest.raises(np.linalg.LinAlgError, match="full column rank"):
        A.left_inverse()


@pytest.mark.parametrize(
    ("name", "claim"),
    [
        ("orthonormal", property(lambda _: True)),
        ("is_diagonal", property(lambda _: True)),
        ("shift_invariant", property(lambda _: True)),
        ("absolute", lambda _: op.Identity(3)),
        ("stored_matrix", lambda _: np.eye(3)),
        ("null_space", lambda _: np.ones((3, 1))),
        ("stencil", lambda A, x, grouped: None if grouped else [Tap((A(x),), (-1.0,))]),
    ],
)
def test_a_false_claim_is_named(name, claim):
    class Own(op.Operator):
        input_shape: tuple = eqx.field(static=True, default=(3,))
        output_shape: tuple = eqx.field(static=True, default=(3,))

        def apply(self, x):
            return -jnp.cumsum(x)

    setattr(Own, name, claim)
    with pytest.raises(AssertionError, match=f"Own is not what its `{name}` says"):
        check_operator(Own())


def test_potentials_are_checked():
    class Bump(ji.potentials.Potential):
        convex = True

        def value(self, z):
            return jnp.log1p(z**2)

    for potential in (ji.potentials.Square(), ji.potentials.Absolute(), ji.potentials.Norm()):
        check_potential(potential)
    with pytest.raises(AssertionError, match="`convex`"):
        check_potential(Bump())
