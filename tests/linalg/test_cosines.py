import jax
import numpy as np
import pytest
import scipy.fft

from jaxinv.linalg.cosines import from_cosines, to_cosines


@pytest.mark.parametrize("shape", [(1,), (7,), (8,), (5, 6), (6, 5), (4, 1), (3, 4, 5)])
def test_the_transform_is_scipys(shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    expected = scipy.fft.dctn(x, norm="ortho") * x.size**0.5
    np.testing.assert_allclose(jax.jit(to_cosines)(x), expected, atol=2e-5)
    np.testing.assert_allclose(jax.jit(from_cosines)(expected), x, atol=1e-5)
