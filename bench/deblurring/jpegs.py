"""JPEGs with clipped lamps, in dB. Richardson–Lucy has its best number of steps and encoding."""

import tempfile
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import skimage.data
import skimage.restoration

from bench.deblurring import LEVIN, coverage, deblurred, psnr
from bench.deblurring.lamps import photograph, to_light, to_values
from jaxinv.readers.psfs import read_psf

CASES = [
    ("rocket", LEVIN / "kernel6.npy"),
    ("rocket", "disc:4"),
    ("immunohistochemistry", LEVIN / "kernel1.npy"),
    ("astronaut", "disc:6"),
]


def _richardson_lucy(data, psf, truth):
    """The border is mirrored for it, or it would ring."""
    padded = np.pad(data, [(32, 32), (32, 32), (0, 0)], "symmetric")
    return max(
        psnr(
            encode(
                skimage.restoration.richardson_lucy(
                    decode(padded) + 1e-6, psf[..., None], steps, clip=False
                )
            )[32:-32, 32:-32].clip(0, 1),
            truth,
        )
        for decode, encode in ((np.asarray, np.asarray), (to_light, to_values))
        for steps in (5, 12, 30, 75)
    )


def run(quick):
    rows = []
    for name, source in CASES:
        psf = np.asarray(read_psf(source))
        scene = getattr(skimage.data, name)()[120:, 200:][: 223 + len(psf), : 223 + psf.shape[1]]
        with tempfile.TemporaryDirectory() as folder:
            truth = photograph(path := Path(folder, "lamps.jpg"), scene, psf, seed=1, lamps=3)
            found = deblurred(path, "--psf", source, *["--map-only"] * quick)
            data = iio.imread(path) / 255
        row = {"scene": name, "PSF": Path(source).name, "data": psnr(data, truth)}
        row |= {"Richardson–Lucy": _richardson_lucy(data, psf, truth)}
        row |= {"sharp.png": psnr(found["sharp"], truth), "seconds": found["seconds"]}
        rows.append(row | ({} if quick else {"covered %": coverage(found, truth)}))
    return rows
