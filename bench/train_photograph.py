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
VIEWS = (1, 0), (1.5, 0), (1.5, 6), (2, 25)
"""Shrinks and degrees. Most pictures are smaller than the scans, and so have sharper edges and
less grain; and fewer of their lines run exactly along the grid."""
FRAME = 8
"""The scans have a dark or grey rim."""
STEPS = {"grey": 150_000, "colour": 60_000}


def view(plane, shrink, degrees):
    picture = Image.fromarray(plane.astype("f")).rotate(degrees, Image.Resampling.BICUBIC)
    size, angle = np.array(picture.size), np.deg2rad(degrees)
    inside = size * size.min() / (size.min() * np.cos(angle) + size.max() * np.sin(angle))
    box = (*(size - inside) / 2, *(size + inside) / 2)
    return picture.resize((inside / shrink).astype(int).tolist(), Image.Resampling.BICUBIC, box)


def images(kind):
    files = sorted((SHARED / "data/photographs/kodak").glob("*.png"))
    if not files:
        raise SystemExit("The Kodak images are absent: set JAXINV_SHARED.")
    for file in files:
        scan = iio.imread(file)[FRAME:-FRAME, FRAME:-FRAME] / 255
        for how in VIEWS:
            image = np.dstack([view(plane, *how) for plane in np.moveaxis(scan, -1, 0)])
            image = image @ LUMA if kind == "grey" else image
            yield from (image, image.swapaxes(0, 1))


if __name__ == "__main__":
    for kind in sys.argv[1:] or STEPS:
        prior = ji.priors.learn(images(kind), jax.random.key(0), steps=STEPS[kind])
        prior.save(Path(ji.priors.__file__).with_name(f"{kind}.jaxinv"))
        print(f"{kind}: a unit of {255 * prior.unit:.2f} levels, {prior.held_out:.3f} bits saved")
