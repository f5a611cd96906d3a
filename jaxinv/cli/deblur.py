"""`jaxinv deblur`: a photograph whose scene goes on beyond its border."""

import argparse

import numpy as np

import jaxinv as ji
from jaxinv.cli.outputs import check_folder
from jaxinv.cli.reconstruction import Problem, reconstruct, total_variation_posterior
from jaxinv.readers.psfs import read_psf
from jaxinv.readers.sources import read_image


def _problem(data: np.ndarray, psf: np.ndarray, options: argparse.Namespace) -> Problem:
    margins = [((k - 1) // 2, k // 2) for k in psf.shape]
    start = np.pad(np.ma.filled(data, data.mean()), margins, mode="edge")
    blur = ji.operators.Convolution(psf, start.shape, boundary="valid")
    frame = tuple(slice(m, m + n) for (m, _), n in zip(margins, data.shape, strict=True))
    return Problem(total_variation_posterior(blur, data, options), frame, start)


def run(options: argparse.Namespace) -> None:
    check_folder(options.out, options.overwrite)
    image, psf = read_image(options.image, white=options.white), read_psf(options.psf)
    rows, columns = image.shape[:2]
    if psf.shape[0] > rows or psf.shape[1] > columns:
        raise ValueError(
            f"The PSF ({psf.shape[0]}×{psf.shape[1]}) is larger than the image ({rows}×{columns})."
        )
    if psf.ndim > image.ndim:
        raise ValueError("The PSF is in colour but the image is grey. Save the PSF as grey.")
    planes, psfs = (np.ma.atleast_3d(array).transpose(2, 0, 1) for array in (image, psf))
    if not (options.noise and options.alpha) and any(np.ma.ptp(plane) == 0 for plane in planes):
        raise ValueError(f"{options.image} has a flat channel. Give --noise and --alpha.")
    kernels = np.broadcast_to(psfs, (len(planes), *psf.shape[:2]))
    channels = [_problem(*pair, options) for pair in zip(planes, kernels, strict=True)]
    missing = np.ma.count_masked(image)
    print(
        f"Read a {rows}×{columns} {'colour' if image.ndim == 3 else 'grey'} image with values "
        f"from {image.min():.3g} to {image.max():.3g}{f', {missing} missing' if missing else ''}, "
        f"and a {psf.shape[0]}×{psf.shape[1]} PSF.",
        flush=True,
    )
    reconstruct(channels, {"Data": image.filled(np.nan)}, options)
