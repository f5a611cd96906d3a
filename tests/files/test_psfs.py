import numpy as np
import PIL.Image
import pytest
import scipy.io
import scipy.ndimage

from jaxinv.readers.headers import FileError
from jaxinv.readers.psfs import read_psf

POINT = np.zeros((41, 41))
POINT[20, 20] = 1


def spread(psf):
    return scipy.ndimage.convolve(POINT, psf)


def test_named_shapes_are_scipys():
    gaussian = scipy.ndimage.gaussian_filter(POINT, 1.7)
    np.testing.assert_allclose(spread(read_psf("gaussian:1.7")), gaussian, atol=1e-12)
    np.testing.assert_allclose(read_psf("box:5"), np.full((5, 5), 1 / 25))
    np.testing.assert_allclose(read_psf("motion:5"), np.full((1, 5), 1 / 5))
    np.testing.assert_allclose(read_psf("motion:5,90"), np.full((5, 1), 1 / 5))
    assert 1 / read_psf("disc:6").max() == pytest.approx(np.pi * 36, rel=0.01)
    rising = spread(read_psf("motion:9,45"))
    assert rising[18, 22] > 0 == rising[22, 22]


@pytest.mark.parametrize("seed", range(8))
def test_scale_format_and_a_margin_of_zeros_change_nothing(tmp_path, seed):
    rng = np.random.default_rng(seed)
    core = rng.integers(1, 100, rng.integers(1, 6, 2), np.uint8)
    core[0, 0] = 1
    padded = np.pad(core, rng.integers(0, 6, (2, 2)))
    PIL.Image.fromarray(padded).convert("RGB").save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", padded.astype(int))
    scipy.io.savemat(tmp_path / "a.mat", {"k": padded * 1e-3, "sd": 0.1})
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(spread(read_psf(path)), spread(padded / padded.sum()), atol=1e-7)


@pytest.mark.parametrize(
    "text", ["gaussian", "gaussian:0", "gaussian:nan", "gaussian:1,5", "airy:2", "absent.png"]
)
def test_a_wrong_name_lists_the_shapes(text):
    with pytest.raises(FileError, match="gaussian:SD, disc:RADIUS"):
        read_psf(text)


@pytest.mark.parametrize(
    ("psf", "message"),
    [
        (np.zeros((3, 3)), "positive sum"),
        (np.array([[1, np.nan], [1, 1]]), "NaN"),
        (np.fft.ifftshift(scipy.ndimage.gaussian_filter(POINT, 2)), "fftshift"),
        (1 - POINT, "invert"),
    ],
)
def test_what_is_no_psf_is_refused(tmp_path, psf, message):
    np.save(tmp_path / "a.npy", psf)
    with pytest.raises(FileError, match=message):
        read_psf(tmp_path / "a.npy")
