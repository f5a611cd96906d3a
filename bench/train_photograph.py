"""Learns the weights of `priors.Photograph` from the Kodak images, and writes them to the package.

python -m bench.train_photograph [grey] [colour]
"""

import sys
from pathlib import Path

import imageio.v3 as iio
import jax
import numpy as np
from PIL import Image

import jaxinv as ji
from bench.cases import SHARED

LUMA = [0.299, 0.587, 0.114]
SHRINKS = 1, 1.5, 2
"""Most pictures are smaller than the scans, and so have sharper edges and less grain."""
FRAME = 8
"""The scans have a dark or grey rim."""
STEPS = {"grey": 60_000, "colour": 40_000}


def shrunk(plane, factor):
    size = [int(n / factor) for n in plane.shape[::-1]]
    return np.asarray(Image.fromarray(plane.astype("f")).resize(size, Image.Resampling.BICUBIC))


def images(kind):
    files = sorted((SHARED / "data/photographs/kodak").glob("*.png"))
    if not files:
        raise SystemExit("The Kodak images are absent: set JAXINV_SHARED.")
    for file in files:
        scan = iio.imread(file)[FRAME:-FRAME, FRAME:-FRAME] / 255
        for factor in SHRINKS:
            image = np.dstack([shrunk(plane, factor) for plane in np.moveaxis(scan, -1, 0)])
            image = image @ LUMA if kind == "grey" else image
            yield from (image, image.swapaxes(0, 1))


if __name__ == "__main__":
    for kind in sys.argv[1:] or STEPS:
        prior = ji.priors.learn(images(kind), jax.random.key(0), steps=STEPS[kind])
        prior.save(Path(ji.priors.__file__).with_name(f"{kind}.jaxinv"))
        print(f"{kind}: a unit of {255 * prior.unit:.2f} levels, {prior.held_out:.3f} bits saved")
