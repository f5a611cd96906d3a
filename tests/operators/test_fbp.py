import numpy as np
import pytest

from tests.operators.ellipses import HEAD, line_integrals, picture
from tests.operators.test_tomography import FAN, beam, both_beams, error

SHAPE, PIXEL, RADIUS = (100, 90), 0.4, 20
TRUTH = picture(HEAD, RADIUS, SHAPE, PIXEL)


def scanned(**scan):
    scan = {"detectors": 160, "detector_size": 0.4, **scan}
    return beam(SHAPE, pixel_size=PIXEL, **scan), line_integrals(HEAD, RADIUS, **scan)


@pytest.mark.parametrize(
    "scan",
    [
        {"degrees": np.arange(180), "centre": 70.4},
        {"degrees": np.arange(-30, 240)},
        {"degrees": np.r_[0:90:0.25, 90:180:2]},
        {"degrees": np.arange(300) * 137.508},
        {"degrees": np.arange(360), "centre": 25.3},
        {"degrees": np.arange(361), **FAN},
        {"degrees": np.arange(100, 325), **FAN},
        {"degrees": np.r_[0:200:0.5, 200:360:2], "centre": 30.2, **FAN},
    ],
    ids=["half", "270", "uneven", "golden", "offset", "fan", "short fan", "uneven offset fan"],
)
def test_complete_scans_give_the_image_in_its_units(scan):
    A, sinogram = scanned(**scan)
    image = A.fbp(sinogram)
    assert error(image, TRUTH) < 0.05
    assert image.mean() == pytest.approx(TRUTH.mean(), rel=0.005)


def test_limited_scans_add_up_to_the_whole():
    scans = [scanned(degrees=np.arange(*span)) for span in [(0, 60), (60, 180), (0, 180)]]
    first, second, whole = (A.fbp(sinogram) for A, sinogram in scans)
    np.testing.assert_allclose(first + second, whole, atol=1e-3)


@both_beams
def test_masked_readings_are_ignored(fan):
    A, sinogram = scanned(degrees=np.arange(0, 360, 2), **fan)
    sinogram[:, 70] = sinogram[17] = np.nan
    assert error(A.fbp(np.ma.masked_invalid(sinogram)), TRUTH) < 0.06
    with pytest.raises(ValueError, match="`sinogram` holds NaN"):
        A.fbp(sinogram)


def test_hann_window_lowers_noise():
    A, sinogram = scanned(degrees=np.arange(180))
    noisy = sinogram + np.random.default_rng(0).standard_normal(sinogram.shape)
    assert error(A.fbp(noisy, window="hann"), TRUTH) < 0.6 * error(A.fbp(noisy), TRUTH)
    with pytest.raises(ValueError, match="`window`"):
        A.fbp(noisy, window="box")
    with pytest.raises(ValueError, match="`sinogram` has shape"):
        A.fbp(noisy.T)
