"""The first picture from a 12-megapixel colour JPEG under a known disc, cut off at 220 s."""

import resource
import tempfile
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import skimage.data

from bench.deblurring import deblurred, psnr
from bench.deblurring.lamps import photograph
from jaxinv.readers.psfs import read_psf


def run(quick):
    scene = np.pad(skimage.data.coffee(), [(0, 2610), (0, 3410), (0, 0)], "symmetric")
    with tempfile.TemporaryDirectory() as folder:
        truth = photograph(path := Path(folder, "large.jpg"), scene, np.asarray(read_psf("disc:5")))
        found = deblurred(path, "--psf=disc:5", "--map-only", "--max-seconds=220")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        scores = {
            "data, dB": psnr(iio.imread(path) / 255, truth),
            "sharp.png, dB": psnr(found["sharp"], truth),
        }
    return [
        scores | {"first picture, s": found["report"]["first_picture_seconds"], "peak GB": peak}
    ]
