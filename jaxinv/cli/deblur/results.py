"""A photograph's results as they stand, and the files that show them."""

import io
import json
import time
import zlib
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from matplotlib.figure import Figure
from PIL.PngImagePlugin import putchunk

from jaxinv.camera.spectra import liveliest
from jaxinv.cli import outputs
from jaxinv.cli.deblur.model import Shot
from jaxinv.readers.colour import Colour
from jaxinv.support.environment import current_environment

NAMES = (*outputs.NAMES, "sharp.png", "report.json", "psf.tif")
_PNG_HEADER = 33
"""The signature and the IHDR chunk, after which the colour's chunks belong."""
_CROP = 480
"""Pixels, no more than a panel has."""


def png(values: np.ndarray, depth: Any, colour: Colour) -> bytes:
    """Pillow cannot write 16-bit colour, and imagecodecs no profile."""
    levels = np.rint(np.clip(values, 0, 1) * np.iinfo(depth).max).astype(depth)
    if colour.is_rgb and levels.ndim == 2:
        levels = np.dstack([levels] * 3)
    stated: dict[bytes, bytes] = {}
    if colour.profile and colour.is_rgb == (levels.ndim == 3):
        stated[b"iCCP"] = b"ICC profile\0\0" + zlib.compress(colour.profile)
    elif colour.is_srgb:
        stated[b"sRGB"] = b"\0"
    for name, numbers in {b"gAMA": colour.gamma, b"cHRM": colour.chromaticity}.items():
        if numbers:
            stated[name] = np.rint(np.ravel(numbers) * 1e5).astype(">u4").tobytes()
    plain, chunks = (
        bytes(imagecodecs.png_encode(np.ascontiguousarray(levels), level=1)),
        io.BytesIO(),
    )
    for name, content in stated.items():
        putchunk(chunks, name, content)
    return plain[:_PNG_HEADER] + chunks.getvalue() + plain[_PNG_HEADER:]


class Results:
    def __init__(self, shot: Shot, folder: Path, overwrite: bool) -> None:
        self.shot, self.folder, self.overwrite = shot, folder, overwrite
        self.images: dict[str, np.ndarray] = {}
        """In the picture's units, and `"sharp"` is the best so far."""
        self.report: dict[str, Any] = {"input": shot.source}
        self.lines: list[str] = []
        self.started = time.monotonic()

    def say(self, line: str, **facts: Any) -> None:
        self.lines.append(line := line.replace("`max_seconds`", "--max-seconds"))
        self.report |= facts
        print(line, flush=True)

    def _in_files_units(self, name: str) -> np.ndarray:
        shot, image = self.shot, self.images[name]
        return image if name == "psf" else shot.unit * image + shot.black * (name != "std")

    def _sharp(self) -> bytes:
        step = self.shot.step
        values = self._in_files_units("sharp") if step else self.images["sharp"]
        return png(values, np.uint8 if step >= 1 / 255 else np.uint16, self.shot.colour)

    def _figure(self) -> Figure:
        before, after = self.shot.picture.filled(0), self.images["sharp"]
        (crop,) = liveliest(before, _CROP, 1)
        panels = {"Before": before[crop], "After": after[crop]}
        if before[crop].size < before.size:
            thinned = (slice(None, None, max(max(before.shape) // (2 * _CROP), 1)),) * 2
            details = {f"{title}, at full resolution": image for title, image in panels.items()}
            panels = {"Before": before[thinned], "After": after[thinned]} | details
        scaled = {"PSF": np.atleast_3d(self.images["psf"]).mean(2)}
        if "upper" in self.images:
            width = self.images["upper"][crop] - self.images["lower"][crop]
            scaled["Width of the 95% interval"] = self.shot.unit * np.atleast_3d(width).mean(2)
        rows = len(panels) // 2 + 1
        figure = Figure((10, 4.8 * rows), layout="constrained")
        for place, (title, image) in enumerate((panels | scaled).items(), 1):
            axes = figure.add_subplot(rows, 2, place, title=title, xticks=[], yticks=[])
            if title in panels:
                axes.imshow(image.clip(0, 1), "gray", vmin=0, vmax=1)
            else:
                top = image.max() if title == "PSF" else np.nanquantile(image, 0.995)
                figure.colorbar(axes.imshow(image, "magma", vmin=0, vmax=top), shrink=0.8)
        figure.suptitle(self.report.get("verdict", ""))
        return figure

    def write(self, *, finished: bool | None = None) -> None:
        """Until the work has ended, well or not, only the picture and the report."""
        self.images.setdefault("sharp", self.shot.picture.filled(0))
        report = (
            self.report
            | current_environment()
            | {"finished": bool(finished), "printed": self.lines}
        )
        text = json.dumps(report | {"seconds": round(time.monotonic() - self.started, 1)}, indent=2)
        writers: outputs.Writers = {
            "sharp.png": lambda path: path.write_bytes(self._sharp()),
            "report.json": lambda path: path.write_text(text + "\n"),
        }
        names = ["psf"] if finished is None else self.images.keys() - {"sharp"}
        writers |= outputs.tiffs({n: self._in_files_units(n) for n in names}, "\n".join(self.lines))
        if finished is not None:
            writers |= outputs.summary(self._figure())
        self.folder = outputs.write_outputs(self.folder, writers, self.overwrite, NAMES)
        self.overwrite = True
        for stale in set(NAMES) - set(writers):
            (self.folder / stale).unlink(missing_ok=True)
