"""What a picture file states of how its values were made."""

import os
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile

from jaxinv.readers.headers import reading
from jaxinv.readers.picture_formats import pillow_picture
from jaxinv.readers.sources import ARRAY_FILES, TIFF_SUFFIXES, split_source

_EXIF, _COLOUR_SPACE, _SRGB = 0x8769, 0xA001, 1


class Colour(NamedTuple):
    profile: bytes = b""
    """ICC, for grey or RGB."""
    is_srgb: bool = False
    gamma: float | None = None
    """PNG's exponent from light to values."""
    chromaticity: tuple[float, ...] = ()
    jpeg: list[tuple[np.ndarray, float]] | None = None
    """The quantisation steps and the subsampling of each component."""

    @property
    def is_rgb(self) -> bool:
        return self.profile[16:20] == b"RGB "

    def profile_curve(self) -> np.ndarray | None:
        """The light at evenly spaced greys, if the profile can be read."""
        ramp: Any = np.linspace(0, 1, 64, dtype=np.float32)[None].repeat(2, 0)
        ramp = np.dstack([ramp] * 3) if self.is_rgb else ramp
        spaces: Any = {"colorspace": "rgb" if self.is_rgb else "gray", "outcolorspace": "xyz"}
        try:
            xyz = imagecodecs.cms_transform(
                ramp, self.profile, imagecodecs.cms_profile("xyz"), outdtype="f", **spaces
            )
        except imagecodecs.CmsError:
            return None
        return xyz[0, :, 1] / xyz[0, -1, 1]


def _usable(profile: bytes | None) -> bytes:
    return profile if profile and profile[16:20] in (b"RGB ", b"GRAY") else b""


def _quantisation(picture: Any) -> list[tuple[np.ndarray, float]]:
    finest = picture.layer[0][1] * picture.layer[0][2]
    return [
        (np.reshape(picture.quantization[table], (8, 8)) / 255, (finest / (across * down)) ** 0.5)
        for _, across, down, table in picture.layer[:3]
    ]


def read_colour(source: str | os.PathLike) -> Colour:
    path, _ = split_source(source)
    if path.suffix.lower() in ARRAY_FILES:
        return Colour()
    with reading(path):
        if path.suffix.lower() in TIFF_SUFFIXES:
            with tifffile.TiffFile(path) as tiff:
                return Colour(_usable(tiff.pages.first.iccprofile))
        with pillow_picture(path) as picture:
            exif, info = picture.getexif().get_ifd(_EXIF), picture.info
            return Colour(
                _usable(info.get("icc_profile")),
                "srgb" in info or exif.get(_COLOUR_SPACE) == _SRGB,
                info.get("gamma"),
                info.get("chromaticity", ()),
                _quantisation(picture) if picture.format in ("JPEG", "MPO") else None,
            )
