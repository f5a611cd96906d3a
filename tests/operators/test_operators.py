import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import scipy.sparse

from jaxinv import operators as op
from jaxinv.operators.parts import OnParts
from jaxinv.testing import check_operator

rng = np.random.default_rng(0)
SCIPY_MODES = {"periodic": "wrap", "reflect": "reflect", "zero": "constant"}
BLURS = [*SCIPY_MODES, "valid"]
GRIDS = [
    (shape, boundary)
    for shape in [(7,), (5, 4), (1, 3), (2, 3, 3)]
    for boundary in ["free", "zero", "start", "periodic"]
    if boundary != "start" or len(shape) == 1
]


def scipy_blur(x, psf, boundary):
    if boundary == "valid":
        return scipy.signal.convolve(x, psf, mode="valid")
    return scipy.ndimage.convolve(x, psf, mode=SCIPY_MODES[boundary])


@pytest.mark.parametrize("boundary", BLURS)
@pytest.mark.parametrize(
    ("shape", "psf_shape"),
    [((17, 19), (4, 4)), ((17, 19), (3, 6)), ((23,), (5,)), ((6, 7, 5), (2, 3, 4))],
)
def test_convolution_equals_scipy(shape, psf_shape, boundary):
    psf, x = rng.random(psf_shape), rng.standard_normal(shape)
    blur = op.Convolution(psf, shape, boundary=boundary)
    np.testing.assert_allclose(blur(x), scipy_blur(x, psf, boundary), atol=1e-5)
    check_operator(blur)
    transposed = op.Convolution(psf.T, shape[::-1], boundary=boundary)
    np.testing.assert_allclose(transposed(x.T), blur(x).T, atol=1e-5)


@pytest.mark.parametrize("boundary", SCIPY_MODES)
def test_psf_longer_than_the_image(boundary):
    psf, x = rng.random((13, 2)), rng.standard_normal((5, 8))
    blur = op.Convolution(psf, x.shape, boundary=boundary)
    np.testing.assert_allclose(blur(x), scipy_blur(x, psf, boundary), atol=1e-5)
    check_operator(blur)


@pytest.mark.parametrize(
    ("psf", "shape", "dct_diagonal"),
    [
        (np.outer([1, 2, 1], [1, 3, 4, 3, 1]), (6, 7), True),
        (np.ones((9, 1, 3)), (3, 4, 5), True),
        ([0, 1, 2, 1], 8, True),
        ([1, 1], 8, False),
        (np.eye(3), (6, 7), False),
    ],
)
def test_cosines_diagonalise_a_symmetric_blur_that_reflects(psf, shape, dct_diagonal):
    blur = op.Convolution(psf, shape, boundary="reflect")
    assert blur.dct_diagonal == dct_diagonal
    check_operator(blur)


def test_gradient_in_the_psf():
    x, y = rng.standard_normal((2, 9))
    gradient = jax.grad(lambda psf: op.Convolution(psf, 9, boundary="zero")(x) @ y)(jnp.ones(3))
    expected = [scipy_blur(x, tap, "zero") @ y for tap in np.eye(3)]
    np.testing.assert_allclose(gradient, expected, atol=1e-5)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(("shape", "boundary"), GRIDS)
def test_differences_keep_the_contract(shape, boundary, order):
    weights = np.linspace(1, 2, len(shape)) if order == 1 else None
    check_operator(op.Differences(shape, order=order, boundary=boundary, weights=weights))


def test_first_differences_are_stacked_with_zero_where_no_pair_exists():
    x = np.array([[1, 4, 9], [2, 2, 3]], np.uint8)
    expected = [[[1, -2, -6], [0, 0, 0]], [[3, 5, 0], [0, 1, 0]]]
    np.testing.assert_array_equal(op.Differences(x.shape)(x), expected)


def test_colours_serve_a_complex_unknown_and_a_ring_that_three_divides():
    check_operator(OnParts(op.Differences((3, 4))))
    check_operator(op.Differences((6, 3), boundary="periodic"))


def test_matrices_masks_functions_and_compositions():
    m = rng.standard_normal((5, 12)) * (rng.random((5, 12)) < 0.5)
    x, keep = rng.standard_normal((3, 4)), rng.random((3, 4)) < 0.6
    psf = rng.random((2, 3))
    blur = op.Convolution(psf, x.shape, boundary="periodic")
    blurred = scipy_blur(x, psf, "periodic")
    for A, expected in [
        (op.Identity(x.shape), x),
        (op.Diagonal(x), x * x),
        (op.Matrix(m, x.shape), m @ x.ravel()),
        (op.Matrix(m * (1 + 2j), x.shape), m @ x.ravel() * (1 + 2j)),
        (op.Matrix(scipy.sparse.csc_matrix(m), x.shape), m @ x.ravel()),
        (op.Mask(keep), x[keep]),
        (op.Function(jnp.cumsum, x.shape, linear=True), np.cumsum(x)),
        (op.Mask(keep) @ blur, blurred[keep]),
        (blur @ blur, scipy_blur(blurred, psf, "periodic")),
        (op.Matrix(m, x.shape) @ blur, m @ blurred.ravel()),
    ]:
        np.testing.assert_allclose(A(x), expected, atol=1e-5)
        check_operator(A)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: op.Convolution(np.ones((9, 2)), (5, 8), boundary="valid"), "larger than"),
        (lambda: op.Convolution(np.ones(3), (5, 8), boundary="zero"), "one axis for each"),
        (lambda: op.Convolution([np.nan], 5, boundary="zero"), "`psf` holds NaN"),
        (lambda: op.Convolution([1], 5, boundary="wrap"), "'periodic'"),
        (lambda: op.Differences((3, 3), boundary="start"), "1-D"),
        (lambda: op.Identity((3, 0)), "positive lengths"),
        (lambda: op.Identity(2.5), "whole numbers"),
        (lambda: op.Identity(3)(np.ones((3, 1))), "shape"),
        (lambda: op.Identity(3) @ op.Identity(4), "Cannot compose"),
        (lambda: op.Mask([0, 2, 1]), "True and False"),
        (lambda: op.Matrix(np.ones((2, 5)), (2, 2)), "5 columns"),
        (lambda: op.Function(jnp.exp, 3, linear=True), "not linear"),
        (lambda: op.Function(jnp.exp, 3).adjoint(np.ones(3)), "no adjoint"),
    ],
)
def test_bad_arguments_name_the_cause(build, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        build()
