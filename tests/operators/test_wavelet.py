import numpy as np
import pytest
import pywt

from jaxinv.operators import Wavelet

rng = np.random.default_rng(0)


@pytest.mark.filterwarnings("ignore:Level value")
@pytest.mark.parametrize(
    ("shape", "name", "levels"),
    [
        ((32, 40), "db4", None),
        ((16,), "sym5", 4),
        ((4, 6, 2), "haar", None),
        ((8,), "coif1", 2),
        ((132, 12), "db3", 2),
    ],
)
def test_even_shapes_equal_pywavelets(shape, name, levels):
    x = rng.standard_normal(shape)
    expected, _ = pywt.coeffs_to_array(pywt.wavedecn(x, name, "periodization", levels))
    W = Wavelet(shape, name, levels=levels)
    np.testing.assert_allclose(W(x), expected, atol=1e-5)
    np.testing.assert_allclose(W.adjoint(expected), x, atol=1e-5)


@pytest.mark.parametrize(("shape", "levels"), [((13,), 4), ((5, 1, 6), 2), ((3, 131), 2)])
def test_any_shape_is_orthonormal_on_complex_arrays_too(shape, levels):
    W = Wavelet(shape, "db2", levels=levels)
    x = rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
    np.testing.assert_allclose(np.linalg.norm(W(x)), np.linalg.norm(x), rtol=1e-5)
    np.testing.assert_allclose(W.adjoint(W(x)), x, atol=1e-5)


def test_a_short_axis_does_not_limit_the_levels():
    assert Wavelet((256, 256, 3)).levels == pywt.dwt_max_level(256, "db4")


@pytest.mark.parametrize("name", ["bior2.2", "dmey", "morl", "db0", None])
def test_only_orthogonal_wavelets_are_taken(name):
    with pytest.raises(ValueError, match="orthogonal wavelet"):
        Wavelet(64, name)


@pytest.mark.parametrize("levels", [0, 7, 1.5])
def test_levels_must_fit(levels):
    with pytest.raises(ValueError, match="from 1 to 6"):
        Wavelet(64, levels=levels)
