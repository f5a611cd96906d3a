"""What the sections on `jaxinv deblur` share."""

import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import scipy.ndimage
import scipy.optimize
import skimage.registration
import tifffile

from bench.cases import SHARED
from jaxinv.cli import main

LEVIN = SHARED / "data/blur_levin/blind"
BORDER = 15


def levin(scene, shake):
    """The truth, the photograph's file, and its kernel's."""
    truth = iio.imread(LEVIN / f"im{scene}.png") / 255
    return truth, LEVIN / f"im{scene}_kernel{shake}.png", LEVIN / f"kernel{shake}.npy"


def inner(image):
    return image[BORDER:-BORDER, BORDER:-BORDER]


def registered(truth, image):
    """The truth, at the sub-pixel shift that suits the image best."""
    spline = scipy.ndimage.spline_filter(truth, mode="nearest")

    def moved(shift):
        return scipy.ndimage.shift(spline, shift, mode="nearest", prefilter=False)

    start = skimage.registration.phase_cross_correlation(
        inner(image), inner(truth), normalization=None
    )[0]
    fit = scipy.optimize.least_squares(
        lambda s: inner(moved(s) - image).ravel(), start, x_scale=1, xtol=1e-3, diff_step=None
    )
    return moved(fit.x)


def psnr(image, truth):
    return float(-10 * np.log10(np.mean(inner(image - truth) ** 2)))


def deblurred(*arguments):
    """The command's images by name, with its report and its time."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        started = time.monotonic()
        assert main(["deblur", *map(str, arguments), "--out", folder]) == 0
        found = {"seconds": time.monotonic() - started} | {
            path.stem: tifffile.imread(path) for path in Path(folder).glob("*.tif")
        }
        report = json.loads(Path(folder, "report.json").read_text())
        return found | {"sharp": iio.imread(Path(folder, "sharp.png")) / 255, "report": report}


def coverage(found, truth):
    """In per cent. A lamp that is restored past white counts as white."""
    lower, upper = (found[name].clip(0, 1) for name in ("lower", "upper"))
    return 100 * inner((lower <= truth.clip(0, 1)) & (truth.clip(0, 1) <= upper)).mean()
