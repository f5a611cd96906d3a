"""`jaxinv demo`: blur matplotlib's photograph of Grace Hopper, and restore it."""

import argparse
import itertools
from pathlib import Path

import matplotlib
import numpy as np
import scipy.ndimage

import jaxinv as ji
from jaxinv.cli.outputs import check_folder
from jaxinv.cli.reconstruction import reconstruct, total_variation_posterior
from jaxinv.readers.psfs import read_psf
from jaxinv.readers.sources import read_image

_PSF = "motion:7,30"


def _photograph() -> np.ndarray:
    colour = read_image(Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg"))
    return colour.filled()[:512, :512].reshape(128, 4, 128, 4, 3).mean(axis=(1, 3, 4))


def _unused_folder() -> Path:
    names = itertools.chain(["jaxinv-demo"], (f"jaxinv-demo-{n}" for n in itertools.count(2)))
    return next(folder for folder in map(Path, names) if not folder.exists())


def run(options: argparse.Namespace) -> None:
    options.out, options.noise, options.alpha = options.out or _unused_folder(), 0.01, 12.0
    check_folder(options.out, options.overwrite)
    truth, psf = _photograph(), read_psf(_PSF)
    noise = options.noise * np.random.default_rng(0).standard_normal(truth.shape)
    data = scipy.ndimage.convolve(truth, psf, mode="reflect") + noise
    print(f"Blurred a photograph by {_PSF} and added noise of sd {options.noise}.", flush=True)
    blur = ji.operators.Convolution(psf, truth.shape, boundary="reflect")
    posterior = total_variation_posterior(blur, data, options)
    images = reconstruct(posterior, {"Original": truth, "Data": data}, options)
    scores = (
        -10 * np.log10(np.mean((x - truth) ** 2)) for x in (data, images["map"], images["mean"])
    )
    covered = np.mean((images["lower"] <= truth) & (truth <= images["upper"]))
    print("PSNR: data {:.1f} dB, MAP {:.1f} dB, mean {:.1f} dB.".format(*scores))
    print(f"The 95% intervals hold the original at {covered:.0%} of its pixels.")
