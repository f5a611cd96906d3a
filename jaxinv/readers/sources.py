"""One image from a file of any format. `FILE:NAME` picks an array, and `FILE:3` a slice."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxinv.readers import named_arrays, picture_formats
from jaxinv.readers.headers import FileError, Stored, check_size, reading

ARRAY_FILES = {
    ".npy": named_arrays.open_npy,
    ".npz": named_arrays.open_npz,
    ".mat": named_arrays.open_matlab,
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], named_arrays.open_hdf5),
}
TIFF_SUFFIXES = ".tif", ".tiff"
_MOST_CHOICES_SHOWN = 12


def split_source(source: str | os.PathLike) -> tuple[Path, list[str]]:
    """The file, and the choices that follow its name after colons."""
    parts = os.fspath(source).split(":")
    for length in range(len(parts), 0, -1):
        if (path := Path(":".join(parts[:length]))).is_file():
            return path, parts[length:]
    return Path(source), []


def _as_stack(variable: named_arrays.Variable, slices_last: bool) -> Stored:
    """Read an array as images. MATLAB stacks them on the last axes, the others on the first."""
    shape = variable.shape
    if slices_last:
        rank = 3 if shape[2:3] in ((3,), (4,)) else 2
        image, stack = shape[:rank], shape[rank:]
    else:
        rank = 3 if len(shape) > 2 and shape[-1] in (1, 3, 4) else 2
        image, stack = shape[-rank:], shape[:-rank]

    def read(number: int) -> np.ndarray:
        index = tuple(map(int, np.unravel_index(number, stack)))
        return variable.read((*[slice(None)] * rank, *index) if slices_last else index)

    return Stored(image, math.prod(stack), read)


@contextlib.contextmanager
def _open(path: Path) -> Iterator[dict[str, Stored]]:
    suffix = path.suffix.lower()
    if suffix in ARRAY_FILES:
        with ARRAY_FILES[suffix](path) as variables:
            yield {
                name: _as_stack(variable, suffix == ".mat")
                for name, variable in variables.items()
                if len(variable.shape) >= 2
            }
    else:
        opener = (
            picture_formats.open_tiff if suffix in TIFF_SUFFIXES else picture_formats.open_picture
        )
        with opener(path) as images:
            yield images


def _sides(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))


def _choose(path: Path, images: dict[str, Stored], choices: list[str]) -> tuple[Stored, int]:
    name, rest = "", choices
    if choices and choices[0].strip("/") in images:
        name, rest = choices[0].strip("/"), choices[1:]
        images = {name: images[name]}
    # Numbers and lists that were saved beside an image do not compete with it.
    images = {key: image for key, image in images.items() if min(image.shape[:2]) > 1} or images
    if not images:
        raise FileError(f"{path} holds no numeric array with rows and columns.")
    unknown = len(rest) > 1 or (rest and not rest[0].isdecimal())
    if len(images) > 1 or unknown:
        listed = [
            f"{path}{key and ':'}{key} ({_sides(image.shape)})" for key, image in images.items()
        ]
        more = ", …" * (len(listed) > _MOST_CHOICES_SHOWN)
        problem = f"has no {':'.join(choices)!r}" if unknown else "holds several arrays"
        raise FileError(
            f"{path} {problem}. Choose from {', '.join(listed[:_MOST_CHOICES_SHOWN])}{more}"
        )
    (stored,) = images.values()
    source = f"{path}{name and ':'}{name}"
    if 0 in (stored.count, *stored.shape):
        raise FileError(f"{source} is an empty array.")
    if int(rest[0]) >= stored.count if rest else stored.count > 1:
        raise FileError(
            f"{source} is a stack of {stored.count} images of {_sides(stored.shape)}. "
            f"Choose from {source}:0 to {source}:{stored.count - 1}"
        )
    return stored, int(rest[0]) if rest else 0


def _read(source: str | os.PathLike) -> tuple[np.ndarray, float | None]:
    path, choices = split_source(source)
    with reading(path), _open(path) as images:
        stored, index = _choose(path, images, choices)
        check_size(stored.shape, source)
        samples = stored.read(index)
    if samples.dtype.kind not in "biuf":
        raise FileError(f"{source} holds {samples.dtype} values, but real numbers are needed.")
    return np.atleast_3d(samples), stored.white


def _colours(samples: np.ndarray, white: float, source: object) -> np.ma.MaskedArray:
    if samples.shape[2] > 4:
        raise FileError(f"{source} has {samples.shape[2]} channels. Save it as grey or RGB.")
    with np.errstate(over="ignore"):
        values = (samples / np.float64(white)).astype(np.float32)
    if samples.shape[2] in (2, 4):
        values = np.where(samples[..., -1:] > 0, values[..., :-1], np.nan)
    if not np.isfinite(values).any(axis=(0, 1)).all():
        raise FileError(f"{source} has no usable pixel: all are transparent, NaN or infinite.")
    is_grey = np.allclose(values, values[..., :1], rtol=0, atol=0, equal_nan=True)
    return np.ma.masked_invalid(values[..., 0] if is_grey else values)


def read_values(source: str | os.PathLike) -> np.ma.MaskedArray:
    """As `read_image`, but with the numbers as they are stored."""
    return _colours(_read(source)[0], 1, source)


def read_image(source: str | os.PathLike, *, white: float | None = None) -> np.ma.MaskedArray:
    """A float32 image of shape (rows, columns), or (rows, columns, 3) if it has any colour.

    Values are divided by `white`: by default 1 for floats, and the type's largest value for
    integers. Pixels that are NaN, infinite or wholly transparent are masked.
    """
    return read_levels(source, white)[0]


def read_levels(source: str | os.PathLike, white: float | None) -> tuple[np.ma.MaskedArray, float]:
    """What `read_image` gives, and the step between the file's levels: 0 if it holds floats."""
    samples, stated = _read(source)
    white = white or stated
    if white is None and samples.dtype.kind in "iu":
        white = np.iinfo(samples.dtype).max
        # Wide integers are mostly a container for 8 to 24 bits, and nothing says how many.
        if samples.itemsize > 2 and samples.max() < white / 256:
            raise FileError(
                f"{source} holds {samples.dtype.name} values up to {samples.max()}, so its scale "
                "is unclear. Give the value of full brightness, such as --white 255."
            )
    return _colours(samples, white or 1, source), (samples.dtype.kind != "f") / (white or 1)
