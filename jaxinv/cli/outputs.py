"""The folder that a command fills."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import tifffile

from jaxinv.readers.headers import FileError
from jaxinv.support import atomic

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ESTIMATES = "map", "mean", "std", "lower", "upper"
NAMES = (*(f"{name}.tif" for name in ESTIMATES), "summary.png")

Writers = dict[str, Callable[[Path], object]]
"""By the name of the file that each writes."""


def _taken(folder: Path, names: Sequence[str]) -> list[str]:
    return [name for name in names if (folder / name).exists()]


def check_folder(folder: Path, overwrite: bool, names: Sequence[str] = NAMES) -> None:
    """Refuse now what would fail, or destroy earlier output, once the work is done."""
    taken = _taken(folder, names)
    if taken and not overwrite:
        raise FileError(f"{folder / taken[0]} exists. Choose another --out, or add --overwrite.")
    if any((folder / name).is_dir() for name in taken):
        raise FileError(f"{folder} has a folder where a result belongs. Choose another --out.")
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise FileError(f"Cannot write to {folder}: {error.strerror}.") from None


def tiffs(images: Mapping[str, np.ndarray], note: str) -> Writers:
    """In float32, described by `note`."""
    return {
        f"{name}.tif": functools.partial(
            tifffile.imwrite,
            data=np.asarray(image, np.float32),
            photometric="rgb" if image.ndim == 3 else "minisblack",
            description=note.encode(),
            metadata=None,
        )
        for name, image in images.items()
    }


def summary(figure: "Figure") -> Writers:
    return {
        "summary.png": functools.partial(figure.savefig, format="png", dpi=120, bbox_inches="tight")
    }


def write_outputs(
    folder: Path, writers: Writers, overwrite: bool, names: Sequence[str] = NAMES
) -> Path:
    """Write the files, and return where they are.

    Earlier files are replaced only once all the new ones are whole. If another run has meanwhile
    put any of `names` into the folder, this one's output goes into a new folder inside it.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        drafts = {name: stack.enter_context(atomic.draft_for(folder / name)) for name in writers}
        for name, write in writers.items():
            write(drafts[name])
        if _taken(folder, names) and not overwrite:
            folder = Path(tempfile.mkdtemp(prefix="run-", dir=folder))
        for name, draft in drafts.items():
            atomic.publish(draft, folder / name)
    return folder
