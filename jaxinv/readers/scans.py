"""CT scans: Data Exchange HDF5, the Helsinki MATLAB files, or a bare sinogram."""

import dataclasses
import os
from pathlib import Path

import h5py
import numpy as np
import scipy.ndimage

from jaxinv.readers.headers import FileError, check_size, reading
from jaxinv.readers.named_arrays import Variable, open_matlab
from jaxinv.readers.sources import read_values, split_source

RADIAN_SPAN = 6.3
"""Angles that span less are in radians: no scan covers as little as 2π degrees."""
_DEAD_GAIN = 0.02
"""A bin whose response is below this fraction of the typical one is dead."""
_HELSINKI_SIZE = 512


@dataclasses.dataclass(frozen=True, eq=False)
class Scan:
    """A sinogram of shape (views, bins), with what its file says of the geometry."""

    sinogram: np.ma.MaskedArray
    degrees: np.ndarray | None = None
    centre: float | None = None
    detector_size: float = 1
    source_distance: float | None = None
    detector_distance: float = 0
    size: int | None = None
    """How many bins wide the image is, if not as wide as the detector."""
    origin: str = ""
    """Which part of the file was read, if there was a choice."""


def line_integrals(
    counts: np.ndarray, flat: np.ndarray | float, dark: np.ndarray | float = 0
) -> np.ma.MaskedArray:
    """−log((counts − dark) / (flat − dark)), masked where a reading or its bin is dead."""
    gain = np.ma.masked_invalid(np.broadcast_to(np.subtract(flat, dark), counts.shape[1:]))
    gain = np.ma.masked_less_equal(gain, max(_DEAD_GAIN * np.ma.median(gain), 0))
    return -np.ma.log(np.ma.masked_invalid(counts - np.float64(dark)) / gain)


def without_stuck_bins(sinogram: np.ma.MaskedArray) -> np.ma.MaskedArray:
    """Mask the bins that read the same in every view, and unlike their neighbours."""
    profile = sinogram.mean(axis=0).filled(0)
    odd = np.abs(profile - scipy.ndimage.median_filter(profile, 11)) > 0.02 * np.ptp(profile)
    stuck = odd & (np.ma.ptp(sinogram, axis=0).filled(0) == 0) & (len(sinogram) > 2)
    return np.ma.masked_where(np.broadcast_to(stuck, sinogram.shape), sinogram)


def _text(dataset: h5py.Dataset, attribute: str) -> str:
    return str(np.ravel(dataset.attrs.get(attribute, "")).astype(str)[0]).lower()


def _row_axis(frames: h5py.Dataset) -> int:
    return 0 if _text(frames, "axes").startswith("y:") else 1


def _detector_row(frames: h5py.Dataset, row: int, path: Path) -> np.ndarray:
    """One row of each frame, as (frames, bins)."""
    axis = _row_axis(frames) if frames.ndim == 3 else 0
    check_size((*frames.shape[:axis], *frames.shape[axis + 1 :], 1), path)
    return np.atleast_2d(frames[(slice(None),) * axis + (row,)]).astype(float)


def _exchange_degrees(theta: h5py.Dataset) -> np.ndarray:
    angles, units = np.ravel(theta).astype(float), _text(theta, "units")
    in_radians = units.startswith("rad") or (not units and np.ptp(angles) < RADIAN_SPAN)
    return np.rad2deg(angles) if in_radians else angles


def _data_exchange(path: Path, exchange: h5py.Group, row: int | None) -> Scan:
    data = exchange["data"]
    if data.ndim != 3:
        raise FileError(f"{path}:exchange/data has shape {data.shape}, not (views, rows, bins).")
    rows = data.shape[_row_axis(data)]
    row = rows // 2 if row is None else row
    if not 0 <= row < rows:
        raise FileError(f"{path} has detector rows 0 to {rows - 1}, and no row {row}.")
    sinogram = np.ma.masked_invalid(_detector_row(data, row, path))
    flat, dark = (
        np.ma.masked_invalid(_detector_row(exchange[name], row, path)).mean(axis=0).filled(np.nan)
        if name in exchange and exchange[name].size
        else None
        for name in ("data_white", "data_dark")
    )
    if flat is not None:
        sinogram = line_integrals(sinogram, flat, 0 if dark is None else dark)
    elif dark is not None:
        sinogram -= dark
    degrees = _exchange_degrees(exchange["theta"]) if "theta" in exchange else None
    return Scan(sinogram, degrees, origin=f"This is detector row {row}, of 0 to {rows - 1}.")


def _helsinki(path: Path, variables: dict[str, Variable], struct: str) -> Scan:
    def field(name: str) -> np.ndarray:
        if (key := f"{struct}/{name}") not in variables:
            raise FileError(f"{path} lacks {key}. Read {path}:{struct}/sinogram with options.")
        check_size(variables[key].shape, path)
        return variables[key].read(()).astype(float)

    sinogram = np.ma.masked_invalid(field("sinogram"))
    source = field("parameters/distanceSourceOrigin").item()
    return Scan(
        sinogram,
        field("parameters/angles").ravel(),
        centre=(sinogram.shape[1] - 1) / 2,
        detector_size=field("parameters/pixelSizePost").item(),
        source_distance=source,
        detector_distance=field("parameters/distanceSourceDetector").item() - source,
        size=_HELSINKI_SIZE,
    )


def _described_scan(path: Path, choices: list[str], row: int | None) -> Scan | None:
    if path.suffix.lower() == ".mat":
        with open_matlab(path) as variables:
            structs = [n.split("/")[0] for n in variables if n.endswith("/parameters/angles")]
            structs = [struct for struct in structs if choices in ([], [struct])]
            if len(structs) > 1:
                listed = ", ".join(f"{path}:{struct}" for struct in structs)
                raise FileError(f"{path} holds several scans. Choose from {listed}")
            return _helsinki(path, variables, structs[0]) if structs else None
    if h5py.is_hdf5(path) and not choices:
        with h5py.File(path) as file:
            return _data_exchange(path, file["exchange"], row) if "exchange/data" in file else None
    return None


def read_scan(source: str | os.PathLike, *, row: int | None = None) -> Scan:
    """One slice of a scan. `row` is a Data Exchange file's detector row: the middle by default."""
    path, choices = split_source(source)
    with reading(path):
        scan = _described_scan(path, choices, row)
    scan = scan or Scan(np.ma.asarray(read_values(source), float))
    if row is not None and not scan.origin:
        raise FileError(f"{path} has no detector rows. For a slice of a stack, read {path}:{row}")
    if scan.sinogram.ndim != 2:
        raise FileError(f"{source} has shape {scan.sinogram.shape}, not (views, bins).")
    return scan


def read_degrees(path: Path) -> np.ndarray:
    """Angles from an NPY file, or from text with spaces, commas or line ends between them."""
    with reading(path):
        if path.suffix.lower() == ".npy":
            return np.ravel(np.lib.format.open_memmap(path, mode="r")).astype(float)
        words = path.read_text("utf-8-sig").translate(str.maketrans(',;"', "   ")).split()
    try:
        return np.array([float(word) for word in words])
    except ValueError as error:
        raise FileError(f"{path} must hold only angles, one for each view ({error}).") from None
