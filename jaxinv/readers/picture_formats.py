"""Picture files, as a viewer shows them: upright, with palettes applied and 0 for black."""

import contextlib
import functools
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imagecodecs
import imageio.v3 as iio
import numpy as np
import PIL.Image
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from jaxinv.readers.headers import MOST_PIXELS, FileError, Stored

_ORIENTATION_TAG = 274
_PLAIN_MODES = ("1", "L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16B", "I;16L")


def _upright(image: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        image = image.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        image = image[::-1]
    return image[:, ::-1] if orientation in (2, 3, 6, 7) else image


def pillow_picture(path: Path) -> PIL.Image.Image:
    try:
        with warnings.catch_warnings(action="ignore", category=PIL.Image.DecompressionBombWarning):
            return PIL.Image.open(path)
    except PIL.Image.DecompressionBombError:
        raise FileError(f"{path} is above the limit of {MOST_PIXELS:,} pixels. Crop it.") from None
    except PIL.UnidentifiedImageError:
        raise FileError(
            f"{path} is not a whole PNG, JPEG, TIFF, NPY, NPZ, MATLAB or HDF5 file."
        ) from None


@contextlib.contextmanager
def open_picture(path: Path) -> Iterator[dict[str, Stored]]:
    """PNG, JPEG, or another format that Pillow knows."""
    picture = pillow_picture(path)
    # A camera's JPEG may carry previews and depth maps, which are not frames.
    count = 1 if picture.format == "MPO" else getattr(picture, "n_frames", 1)

    def read(index: int) -> np.ndarray:
        if picture.format == "PNG" and count == 1:  # Pillow would cut 16-bit colour to 8 bits
            image = imagecodecs.png_decode(path.read_bytes())
        else:
            mode = None if picture.mode in _PLAIN_MODES else "RGBA"
            image = iio.imread(path, plugin="pillow", index=index, mode=mode)
        return _upright(image, picture.getexif().get(_ORIENTATION_TAG, 1))

    with picture:
        yield {"": Stored((picture.height, picture.width), count, read)}


def _as_shown(samples: np.ndarray, page: tifffile.TiffPage, white: float | None) -> np.ndarray:
    if page.photometric == PHOTOMETRIC.PALETTE:
        colours = np.asarray(page.colormap)
        # The standard asks for 16-bit colours, but some programs fill only one of the bytes.
        full = 255 if colours.max() < 256 else 65535 if (colours % 256).any() else 255 * 256
        return colours.T[samples[..., 0].astype(int)] / full
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        samples[..., 0] = (white or 1) - samples[..., 0].astype(float)
    if EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
        opacity = samples[..., -1:] / (white or 1)
        return samples / np.where(opacity > 0, opacity, 1)
    return samples


def _require_whole(page: Any, path: Path) -> None:
    """tifffile would fill the strips and tiles that are cut off with zeros."""
    if np.add(page.dataoffsets, page.databytecounts).max() > path.stat().st_size:
        raise EOFError("it ends before its pixels do")


def _tiff_series(path: Path, series: tifffile.TiffPageSeries) -> Stored:
    page = series.keyframe
    shown = PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE
    is_jpeg = page.compression == tifffile.COMPRESSION.JPEG
    if page.photometric not in shown and not (is_jpeg and page.photometric == PHOTOMETRIC.YCBCR):
        raise FileError(f"{path} is not in grey, RGB or palette colours. Save it as RGB.")
    white = 2**page.bitspersample - 1 if series.dtype.kind in "bu" else None
    # Samples that are neither colour nor alpha are bands, from which one must be chosen.
    is_grey = page.photometric == PHOTOMETRIC.MINISBLACK
    bands = page.samplesperpixel if is_grey and not any(page.extrasamples) else 1

    def read(index: int) -> np.ndarray:
        number, band = divmod(index, bands)
        if series.dataoffset is None:
            _require_whole(series[number], path)
            plane = series.asarray(key=number)
        else:  # ImageJ describes only the first page of a large stack
            plane = np.memmap(
                path,
                series.dtype.newbyteorder(page.parent.byteorder),
                "r",
                series.dataoffset + number * page.nbytes,
                page.shaped,
            )
        interleaved = np.moveaxis(np.array(plane).reshape(page.shaped), 0, -1)
        samples = interleaved.reshape(page.imagelength, page.imagewidth, -1)
        image = _as_shown(samples if bands == 1 else samples[..., [band]], page, white)
        return _upright(image, page.tags.valueof(_ORIENTATION_TAG, 1))

    count = math.prod(series.shape) // page.size * bands
    stated = white if page.bitspersample <= 16 else None
    shape = page.imagelength, page.imagewidth
    return Stored(shape, count, read, 1 if page.photometric == PHOTOMETRIC.PALETTE else stated)


@contextlib.contextmanager
def open_tiff(path: Path) -> Iterator[dict[str, Stored]]:
    with tifffile.TiffFile(path) as tiff:
        if not tiff.pages:
            raise EOFError("it has no page")
        full_size = [series for series in tiff.series if not series.keyframe.is_reduced]
        stored = map(functools.partial(_tiff_series, path), full_size or tiff.series)
        yield {f"series{number}": series for number, series in enumerate(stored)}
