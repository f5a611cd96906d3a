import jax
import numpy as np
import pytest
import scipy.ndimage

import jaxinv as ji
from jaxinv.expressions.algebra import given, symbols

SHAPE = (9, 8)
MAKERS = [
    lambda size: ji.psfs.Gaussian(size, shape=SHAPE),
    lambda size: ji.psfs.Gaussian((size, 1.0), shape=SHAPE),
    lambda size: ji.psfs.Disc(size, shape=SHAPE),
    lambda size: ji.psfs.Motion(size, 25, shape=SHAPE),
]


def test_a_gaussian_equals_scipys():
    point = np.pad([[1.0]], [(4, 4), (3, 3)])
    expected = scipy.ndimage.gaussian_filter(point, (1.5, 0.7), mode="constant", radius=(4, 3))
    psf = ji.psfs.Gaussian((1.5, 0.7), shape=point.shape)
    assert psf.dtype == np.float64
    np.testing.assert_allclose(psf, expected, rtol=1e-12)
    both = ji.psfs.Gaussian(ji.Variable("sds", 2), shape=point.shape)
    np.testing.assert_allclose(given(both, {"sds": np.array([1.5, 0.7])}), expected, atol=1e-6)


def test_a_disc_has_its_area_and_a_streak_its_length_and_direction():
    assert 1 / ji.psfs.Disc(10, shape=(32, 32)).max() == pytest.approx(np.pi * 100, rel=0.01)
    np.testing.assert_allclose(ji.psfs.Motion(3, 90, shape=(4, 3)).T[1], [0, 1 / 3, 1 / 3, 1 / 3])
    rising = ji.psfs.Motion(5, 45, shape=(5, 5))
    assert rising[1, 3] > 0 and rising[1, 1] == 0


@pytest.mark.parametrize("make", MAKERS)
def test_an_unknown_size_is_differentiable_and_finite(make):
    psf, weights = make(ji.Unknown(name="size")), np.random.default_rng(0).normal(size=SHAPE)
    found = jax.jit(jax.value_and_grad(lambda size: (given(psf, {"size": size}) * weights).sum()))
    value, above, below = ((make(2.3 + step) * weights).sum() for step in (0, 1e-6, -1e-6))
    np.testing.assert_allclose(found(2.3), [value, (above - below) / 2e-6], atol=1e-5)
    for size in (1e-30, 1e30):
        assert np.isfinite(found(size)).all() and make(size).sum() == pytest.approx(1)
    again = make(ji.Unknown(name="size"))
    assert jax.tree.structure(again) == jax.tree.structure(psf)  # so nothing compiles


def test_unknowns_take_the_arguments_name():
    psf = ji.psfs.Motion(ji.Unknown(), ji.Variable("angle"), shape=SHAPE)
    assert [symbol.label for symbol in symbols(psf)] == ["length", "angle"]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: ji.psfs.Motion(3, ji.Unknown(), shape=SHAPE), "scalar Variable"),
        (lambda: ji.psfs.Motion(3, shape=9), "rows, columns"),
        (lambda: ji.psfs.Gaussian([1, 2, 3], shape=SHAPE), "one for each axis"),
        (lambda: ji.psfs.Gaussian(0, shape=SHAPE), "greater than 0"),
        (lambda: ji.psfs.Disc([1, 2], shape=SHAPE), "one number"),
    ],
)
def test_bad_arguments_name_the_cause(build, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        build()
