"""The checks that every linear operator must pass."""

import jax
import numpy as np

from jaxinv.linalg.cosines import cosine_spectrum, to_cosines
from jaxinv.linalg.fourier import fast_grid, from_fourier, to_fourier


def noise(rng, shape, is_complex=False):
    values = rng.standard_normal(shape)
    return values + 1j * rng.standard_normal(shape) if is_complex else values


def dense(function, shape):
    basis = np.eye(np.prod(shape), dtype=np.float32).reshape(-1, *shape)
    return np.asarray(jax.jit(jax.vmap(function))(basis)).reshape(len(basis), -1).T


def check_contract(A):
    """Shapes, the adjoint, autodiff, and each property that solvers rely on."""
    matrix = dense(A, A.input_shape)
    size = np.abs(matrix).max() + 1e-30
    assert len(matrix) == np.prod(A.output_shape)
    if A.complex_input or not A.complex_output:
        np.testing.assert_allclose(
            dense(A.adjoint, A.output_shape), matrix.conj().T, atol=1e-5 * size
        )
    rng = np.random.default_rng(0)
    x = noise(rng, A.input_shape, A.complex_input)
    y = noise(rng, A.output_shape, A.complex_output)
    gradient, adjoint, gram_x = jax.jit(
        lambda A, x, y: (
            jax.grad(lambda x: (A(x) * y.conj()).real.sum())(x).conj(),
            A.adjoint(y),
            A.apply_gram(x),
        )
    )(A, x, y)
    np.testing.assert_allclose(gradient, adjoint, atol=1e-5 * np.abs(adjoint).max() + 1e-30)
    gram = matrix.conj().T @ matrix
    gram = gram if A.complex_input else gram.real
    expected = gram @ x.ravel()
    np.testing.assert_allclose(gram_x.ravel(), expected, atol=1e-4 * np.abs(expected).max() + 1e-30)

    if A.nonnegative:
        assert matrix.min() >= -1e-6 * size
    if A.rank is not None:
        assert A.rank == np.linalg.matrix_rank(matrix.astype(complex), 1e-5 * size)
    if A.dct_diagonal:
        basis = dense(to_cosines, A.input_shape)
        spectrum = np.broadcast_to(
            cosine_spectrum(A.gram_spectrum, A.input_shape), A.input_shape
        ).ravel()
        np.testing.assert_allclose(
            basis.T * spectrum @ basis / len(basis), gram, atol=1e-4 * np.abs(gram).max() + 1e-30
        )
    if A.has_fourier_majorant:
        grid = A.input_shape if A.circulant else fast_grid(A.input_shape)
        spectrum = A.gram_spectrum(grid)
        bound = dense(
            lambda x: from_fourier(spectrum * to_fourier(x, grid), grid, x.shape), A.input_shape
        )
        tolerance = 1e-4 * np.abs(bound).max() + 1e-30
        assert np.linalg.eigvalsh(bound - gram).min() > -tolerance
        if A.circulant:
            np.testing.assert_allclose(bound, gram, atol=tolerance)
