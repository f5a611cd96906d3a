import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage

import jaxinv as ji
from jaxinv import operators as op
from jaxinv.energy.conditionals import is_local
from jaxinv.energy.terms import Energy
from jaxinv.expressions.algebra import Applied, given, symbols
from jaxinv.operators.pointwise import Broadcast

rng = np.random.default_rng(0)
SHAPE = (4, 3)
X, W = rng.standard_normal((2, *SHAPE))
FLAGS = ["nonnegative", "orthonormal", "dct_diagonal", "circulant", "shift_invariant"]


def test_arithmetic_equals_that_of_matrices():
    a, b, x, c = *rng.standard_normal((2, 3, 3)), *rng.standard_normal((2, 3))
    A, B, column = op.Matrix(a), op.Matrix(b * 1j), np.array([[1.0], [2.0]])
    for found, expected in [
        (A + B, (a + b * 1j) @ x),
        (np.float32(2) * A - A.T / 4, (2 * a - a.T / 4) @ x),
        (-B.T @ (A * 3), 3j * b.T @ a @ x),
        (c * A, c * (a @ x)),
        (jnp.asarray(c) * A / column, c * (a @ x) / column),
    ]:
        np.testing.assert_allclose(found(x), expected, atol=1e-5)


def test_what_cancels_is_left_out():
    D, wavelet = op.Differences(SHAPE), op.Wavelet(SHAPE)
    assert D.T.T is D and D @ op.Identity(SHAPE) is D and op.Identity(D.output_shape) @ D is D
    assert isinstance(wavelet.T @ wavelet, op.Identity)
    assert isinstance(wavelet @ wavelet.T, op.Identity)


def test_structure_survives():
    D, blur = op.Differences(SHAPE), op.Convolution(np.ones((2, 2)), SHAPE, boundary="periodic")
    weighted = (1 + rng.random(D.output_shape)) * D
    for A in (weighted, D @ op.Diagonal(W), 3 * D):
        assert A.rank == D.rank
        for potential in (ji.potentials.Absolute(), ji.potentials.Norm()):
            assert is_local(Energy((ji.Term(potential, A),), SHAPE))
    masked = op.Mask(rng.random(D.output_shape) < 0.7) @ D
    assert is_local(Energy((ji.Term(ji.potentials.Absolute(), masked),), SHAPE))
    assert (2 * blur.T + op.Identity(SHAPE)).nonnegative and (blur.T - blur).shift_invariant
    assert (op.Wavelet(SHAPE) @ blur).circulant and (op.Wavelet(D.output_shape) @ D).dct_diagonal
    assert (op.Wavelet(SHAPE, "haar") @ op.Wavelet(SHAPE).T).orthonormal


def test_operators_and_unknowns_make_expressions():
    A, u = op.Diagonal(W), ji.Variable("u", SHAPE)
    values = {"u": 2 * X, "x": X, "gain": 3.0, "background": 0.5}
    for expression, expected in [
        (A @ u, 2 * W * X),
        (A(u) + A.adjoint(u), 4 * W * X),
        (A + ji.Unknown(), W * X + 0.5),
        (u - A, 2 * X - W * X),
        (A - u, W * X - 2 * X),
        (A - 1, W * X - 1),
        ((ji.Unknown() * A) @ X, 3 * W * X),
        ((u * A / ji.Unknown())(X), 2 * X * W * X / 3),
    ]:
        np.testing.assert_allclose(given(expression, values), expected, atol=1e-5)


def test_a_symbolic_operator_claims_nothing_of_its_values():
    v = ji.Variable("v", SHAPE)
    blur = op.Convolution(v, SHAPE, boundary="reflect")
    for A in (blur, op.Diagonal(v), op.Matrix(v), ji.Unknown() * op.Mask(W > 0), blur.T + blur):
        assert not any(getattr(A, flag) for flag in FLAGS) and not A.complex_output
        assert A.rank is None and isinstance(A @ np.ones(A.input_shape), Applied)
        for same in (A.frozen(), A.normalised()[0], A.unmasked()[0]):
            assert {s.label for s in symbols(same)} == {s.label for s in symbols(A)}


def test_values_are_put_in_under_jit_and_grad():
    blur = op.Convolution(ji.Variable("psf", (3, 2)), SHAPE, boundary="zero")
    A, psf = (ji.Unknown() * blur).frozen(), rng.standard_normal((3, 2))

    @jax.jit
    def found(psf):
        def at(psf):
            return given(A, {"psf": psf, "gain": psf[0, 0] * 0 - 2}).frozen()

        assert at(psf).absolute().nonnegative
        return jax.grad(lambda psf: jnp.sum(at(psf).adjoint(W) * X))(psf), at(psf).absolute()(X)

    def blurred(psf):
        return scipy.ndimage.convolve(X, psf, mode="constant")

    gradient, bound = found(psf)
    expected = [-2 * np.sum(blurred(unit) * W) for unit in np.eye(6).reshape(6, 3, 2)]
    np.testing.assert_allclose(gradient.ravel(), expected, atol=1e-4)
    np.testing.assert_allclose(bound, 2 * blurred(np.abs(psf)), atol=1e-4)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda A: A + op.Identity(4), "Cannot add"),
        (lambda A: A * A, "compose them with `@`"),
        (lambda A: A / 0, "divided by 0"),
        (lambda A: 1j * A, "must be real"),
        (lambda A: np.ones(2) * A, "does not broadcast"),
        (lambda A: A @ np.ones(3), r"A\(x\)"),
        (lambda A: A @ ji.Variable("u", 4), "takes shape"),
        (lambda A: (A + op.Function(jnp.exp, 3)).T, "nonlinear"),
        (lambda A: op.Diagonal(ji.Variable("w", 3, complex=True)), "must be real"),
        (lambda A: Broadcast((2,), ()), "Cannot broadcast"),
    ],
)
def test_bad_arguments_name_the_cause(build, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        build(op.Identity(3))
