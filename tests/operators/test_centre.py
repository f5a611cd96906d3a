import h5py
import numpy as np
import pytest

from jaxinv.operators import find_centre
from tests.operators.data import shared
from tests.operators.ellipses import HEAD, line_integrals, random_ellipses


def with_dead_readings(sinogram, rng):
    dead = (rng.random(sinogram.shape) < 0.02) | (rng.random(sinogram.shape[1]) < 0.02)
    return np.ma.masked_invalid(np.where(dead, np.nan, sinogram))


@pytest.mark.parametrize(
    ("radius", "degrees"),
    [
        (100, np.arange(180)),
        (100, np.linspace(0, 180, 31)),
        (100, np.arange(-15, 165, 9)),
        (100, np.arange(0, 180, 30)),
        (100, np.arange(12) * 111.246 % 180),
        (100, [0, 180]),
        (200, np.arange(180)),
        (200, np.arange(0, 180, 3)),
        (200, np.arange(0, 360, 18)),
        (350, np.arange(180, 0, -0.5)),
        (350, np.arange(101) * 360 / 101),
    ],
)
def test_simulated_objects_inside_and_wider_than_the_detector(radius, degrees):
    rng = np.random.default_rng(0)
    for centre in rng.uniform(108, 148, 8):
        clean = line_integrals(
            random_ellipses(rng), radius, degrees=degrees, detectors=256, centre=centre
        )
        sinogram = with_dead_readings(rng.normal(clean, 0.005 * clean.max()), rng)
        assert find_centre(sinogram, degrees) == pytest.approx(centre, abs=0.5)


@pytest.mark.parametrize("step", [1, 3, 9, 15])
@pytest.mark.parametrize("row", [0, 1])
def test_tooth(row, step):
    with h5py.File(shared("ct_tooth/tooth.h5")) as file:
        scan = {name: file["exchange"][name][:] for name in file["exchange"] if name != "title"}
    white, dark = scan["data_white"].mean(axis=0), scan["data_dark"].mean(axis=0)
    sinogram = -np.log((scan["data"] - dark) / (white - dark))[::step, row]
    for readings in (sinogram, with_dead_readings(sinogram, np.random.default_rng(0))):
        assert find_centre(readings, scan["theta"][::step]) == pytest.approx(295.9, abs=0.5)


def test_few_views_of_a_wide_object_warn():
    degrees = np.arange(0, 180, 9)
    sinogram = line_integrals(HEAD, 200, degrees=degrees, detectors=256, centre=120)
    with pytest.warns(UserWarning, match="may be off"):
        assert find_centre(sinogram, degrees) == pytest.approx(120, abs=3)


def test_bad_arguments_are_named():
    degrees = np.arange(180)
    sinogram = line_integrals(HEAD, 20, degrees=degrees, detectors=64)
    for wrong, angles, message in [
        (sinogram[:90], degrees[:90], "`degrees` falls 91° short"),
        (sinogram, np.deg2rad(degrees), "`degrees` falls"),
        (sinogram.T, degrees, "`sinogram` has shape"),
        (sinogram * np.nan, degrees, "`sinogram` holds NaN"),
        (np.ma.masked_all(sinogram.shape), degrees, "`sinogram` has no reading"),
        (sinogram * 0, degrees, "`sinogram` must show"),
    ]:
        with pytest.raises(ValueError, match=message):
            find_centre(wrong, angles)


@pytest.mark.parametrize("degrees", [np.arange(360), np.arange(0, 360, 12), np.arange(-40, 180)])
@pytest.mark.parametrize("centre", [70.3, 91.8])
def test_the_centre_of_a_fan(degrees, centre):
    fan = {"source_distance": 200, "detector_distance": 100, "detector_size": 1.5}
    phantom = random_ellipses(np.random.default_rng(0))
    sinogram = line_integrals(phantom, 60, degrees=degrees, detectors=160, centre=centre, **fan)
    assert find_centre(sinogram, degrees, focal_length=200) == pytest.approx(centre, abs=0.5)
