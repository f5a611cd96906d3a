import functools

import numpy as np
import pytest

from jaxinv import operators as op
from jaxinv.testing import check_operator
from tests.operators.contract import noise
from tests.operators.data import shared
from tests.operators.ellipses import HEAD, picture


def centred_dft(shape):
    indices = [np.arange(n) - n // 2 for n in shape]
    factors = [np.exp(-2j * np.pi * np.outer(i, i) / len(i)) / len(i) ** 0.5 for i in indices]
    return functools.reduce(np.kron, factors)


@pytest.mark.parametrize(("shape", "count"), [((7,), 0), ((5, 6), 0), ((5, 6), 3), ((2, 3, 5), 1)])
def test_fourier_equals_the_centred_dft(shape, count):
    rng = np.random.default_rng(0)
    mask, x = rng.random(shape) < 0.6, noise(rng, shape, True)
    coils = noise(rng, (count, *shape), True) if count else None
    A = op.Fourier(mask, coils=coils)
    seen = (coils * x).reshape(count, -1) if count else x.ravel()
    expected = (seen @ centred_dft(shape).T)[..., mask.ravel()]
    assert A.output_shape == expected.shape
    np.testing.assert_allclose(A(x), expected, atol=1e-5)
    check_operator(A)


def test_estimated_coils_match_the_true_ones_up_to_a_shared_phase():
    image = picture(HEAD, 30, (65, 60))
    y, x = np.mgrid[-1:1:65j, -1:1:60j]
    coils = np.stack([np.exp((0.6 + 0.8j) * slope) for slope in (x, -x, y, -y)])
    coils /= np.linalg.norm(coils, axis=0)
    mask = np.random.default_rng(0).random(image.shape) < 0.2
    mask[22:43, 20:40] = True
    kspace = np.zeros(coils.shape, complex)
    kspace[:, mask] = op.Fourier(mask, coils=coils)(image)
    agreement = np.abs((np.conj(op.estimate_coils(kspace)) * coils).sum(axis=0))
    assert agreement[image > 0.4].min() > 0.995


def test_estimated_coils_explain_the_measured_brain():
    kspace = np.load(shared("mri/cartesian_ksp.npy"))
    mask = kspace[0] != 0
    A, data = op.Fourier(mask, coils=op.estimate_coils(kspace)), kspace[:, mask]
    data = data / np.linalg.norm(data)
    x = A.adjoint(data)
    for _ in range(30):
        x += A.adjoint(data - A(x))
    assert np.linalg.norm(A(x) - data) < 0.1


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="`coils` has shape"):
        op.Fourier(np.ones((4, 5)), coils=np.ones((4, 5)))
    with pytest.raises(ValueError, match="`mask` keeps nothing"):
        op.Fourier(np.zeros(4))
    with pytest.raises(ValueError, match="`kspace` has no fully sampled centre"):
        op.estimate_coils(np.ones((2, 8, 8)), np.indices((8, 8))[0] % 2 == 0)
