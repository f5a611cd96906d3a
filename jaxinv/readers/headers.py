"""An array in a file, known by its header before any of it is read."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

MOST_PIXELS = 2**26


class FileError(ValueError):
    """A file cannot be used. The message names it, and the cure."""


@dataclasses.dataclass(frozen=True)
class Stored:
    """`count` images of one `shape`: (rows, columns), and then channels if it has them."""

    shape: tuple[int, ...]
    count: int
    read: Callable[[int], np.ndarray]
    white: float | None = None
    """The value of full brightness, where the file states it."""


def check_size(shape: tuple[int, ...], source: object) -> None:
    if math.prod(shape[:2]) > MOST_PIXELS:
        raise FileError(
            f"{source} has {shape[0]}×{shape[1]} values, above the limit of {MOST_PIXELS:,} "
            "(8192×8192). Crop or bin it."
        )


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in any failure: decoders meet damage with every kind of exception."""
    if not path.is_file():
        raise FileError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    try:
        yield
    except FileError:
        raise
    except PermissionError as error:
        raise FileError(f"{path} cannot be read: {error.strerror}.") from error
    except Exception as error:
        raise FileError(
            f"{path} is cut off, damaged or not what its name says ({error})."
        ) from error
