import h5py
import numpy as np
import pytest
import scipy.io

from jaxinv.readers.headers import FileError
from jaxinv.readers.scans import read_degrees, read_scan, without_stuck_bins
from tests.files.test_images import matlab73
from tests.operators.ellipses import HEAD, line_integrals

DEGREES = np.arange(0, 180, 6.0)
SINOGRAM = line_integrals(HEAD, 15, degrees=DEGREES, detectors=40) / 20


def data_exchange(path, *, by_row=False, theta=DEGREES, units=None):
    gain = np.linspace(2e4, 3e4, 40)
    gain[7] = 3
    counts = 100 + gain * np.exp(-np.stack([0 * SINOGRAM, SINOGRAM, 2 * SINOGRAM], axis=1))
    counts[4, 1, 20] = 0
    frames = {"data": counts, "data_white": np.tile(100 + gain, (2, 3, 1))}
    with h5py.File(path, "w") as file:
        for name, array in (frames | {"data_dark": np.full((2, 3, 40), 100)}).items():
            file[f"exchange/{name}"] = (array.swapaxes(0, 1) if by_row else array).astype(">u2")
            file[f"exchange/{name}"].attrs["axes"] = np.bytes_(
                "y:theta:x" if by_row else "theta:y:x"
            )
        file["exchange/theta"] = theta
        if units:
            file["exchange/theta"].attrs["units"] = units
    return path


@pytest.mark.parametrize(
    "form",
    [{}, {"by_row": True}, {"theta": np.deg2rad(DEGREES)}, {"theta": DEGREES, "units": "deg"}],
)
def test_data_exchange_is_corrected_and_its_dead_readings_masked(tmp_path, form):
    scan = read_scan(data_exchange(tmp_path / "a.h5", **form))
    dead = np.zeros(SINOGRAM.shape, bool)
    dead[:, 7] = dead[4, 20] = True
    np.testing.assert_array_equal(scan.sinogram.mask, dead)
    np.testing.assert_allclose(scan.sinogram.compressed(), SINOGRAM[~dead], atol=1e-3)
    np.testing.assert_allclose(scan.degrees, DEGREES)


def test_a_detector_row_can_be_chosen(tmp_path):
    path = data_exchange(tmp_path / "a.h5")
    assert np.abs(read_scan(path, row=2).sinogram - 2 * SINOGRAM).max() < 2e-3
    with pytest.raises(FileError, match="rows 0 to 2"):
        read_scan(path, row=3)


def test_helsinki_files_old_and_new(tmp_path):
    parameters = {
        "angles": DEGREES,
        "distanceSourceOrigin": 400.0,
        "distanceSourceDetector": 550.0,
        "pixelSizePost": 0.2,
    }
    struct = {"type": "2d", "sinogram": SINOGRAM, "parameters": parameters}
    scipy.io.savemat(tmp_path / "old.mat", {"CtDataLimited": struct})
    fields = {f"CtDataFull/parameters/{name}": value for name, value in parameters.items()}
    matlab73(tmp_path / "new.mat", **fields, **{"CtDataFull/sinogram": SINOGRAM})
    for path in tmp_path.iterdir():
        scan = read_scan(path)
        np.testing.assert_array_equal(scan.sinogram, SINOGRAM)
        np.testing.assert_array_equal(scan.degrees, DEGREES)
        assert (scan.source_distance, scan.detector_distance, scan.detector_size) == (400, 150, 0.2)


def test_stuck_bins_are_masked_but_empty_air_is_not():
    sinogram = np.ma.array(SINOGRAM.copy())
    assert not np.ma.is_masked(without_stuck_bins(sinogram))
    sinogram[:, 18], sinogram[:, 0] = 0, 9
    assert np.flatnonzero(without_stuck_bins(sinogram).mask.any(axis=0)).tolist() == [0, 18]


@pytest.mark.parametrize("text", ["0\n1.5\n-3\n", "\ufeff0\r\n1.5\r\n-3\r\n\r\n", '"0", "1.5", -3'])
def test_angles_in_text(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode())
    assert read_degrees(tmp_path / "a.txt").tolist() == [0, 1.5, -3]
