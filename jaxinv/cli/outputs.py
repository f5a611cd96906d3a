"""The folder that a command fills."""

import contextlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import tifffile

from jaxinv.readers.headers import FileError
from jaxinv.support import atomic

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NAMES = ("map.tif", "mean.tif", "std.tif", "lower.tif", "upper.tif", "summary.png")


def _taken(folder: Path) -> list[str]:
    return [name for name in NAMES if (folder / name).exists()]


def check_folder(folder: Path, overwrite: bool) -> None:
    """Refuse now what would fail, or destroy earlier output, once the work is done."""
    taken = _taken(folder)
    if taken and not overwrite:
        raise FileError(f"{folder / taken[0]} exists. Choose another --out, or add --overwrite.")
    if any((folder / name).is_dir() for name in taken):
        raise FileError(f"{folder} has a folder where a result belongs. Choose another --out.")
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise FileError(f"Cannot write to {folder}: {error.strerror}.") from None


def write_outputs(
    folder: Path, images: Mapping[str, np.ndarray], summary: "Figure", note: str, overwrite: bool
) -> Path:
    """Write float32 TIFFs described by `note`, and return where they are.

    Earlier files are replaced only once all the new ones are whole. If another run has filled the
    folder meanwhile, this one's output goes into a new folder inside it.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        drafts = {name: stack.enter_context(atomic.draft_for(folder / name)) for name in NAMES}
        for name, image in images.items():
            tifffile.imwrite(
                drafts[f"{name}.tif"],
                np.asarray(image, np.float32),
                photometric="rgb" if image.ndim == 3 else "minisblack",
                description=note.encode(),
                metadata=None,
            )
        summary.savefig(drafts["summary.png"], format="png", dpi=120, bbox_inches="tight")
        if _taken(folder) and not overwrite:
            folder = Path(tempfile.mkdtemp(prefix="run-", dir=folder))
        for name, draft in drafts.items():
            atomic.publish(draft, folder / name)
    return folder
