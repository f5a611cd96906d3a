import numpy as np
import pytest

from jaxinv.operators import Downsample
from jaxinv.testing import check_operator


@pytest.mark.parametrize(("shape", "factor"), [((9,), 3), ((6, 4), 2), ((4, 3, 6), (2, 1, 3))])
def test_downsample_takes_block_means(shape, factor):
    x, steps = np.random.default_rng(0).random(shape), np.broadcast_to(factor, len(shape))
    shifted = [x[tuple(map(slice, start, shape, steps))] for start in np.ndindex(*steps)]
    A = Downsample(shape, factor)
    np.testing.assert_allclose(A(x), np.mean(shifted, axis=0), atol=1e-6)
    check_operator(A)


@pytest.mark.parametrize("factor", [0, 4, 1.5, (2, 2, 2)])
def test_bad_factors_are_named(factor):
    with pytest.raises((ValueError, TypeError), match="`factor`"):
        Downsample((6, 8), factor)
