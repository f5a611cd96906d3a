"""Inferred α and sd on photographs: PSNR in dB, without a border of 15 pixels."""

import imageio.v3 as iio
import numpy as np
import skimage.color
import skimage.data
import skimage.transform

import jaxinv as ji
from bench.cases import SHARED
from bench.problems import gaussian_psf, noisy


def psnr(image, truth):
    """`image` may have a margin round the frame of `truth`."""
    corner = (np.subtract(image.shape, truth.shape) // 2).tolist()
    frame = np.asarray(image)[corner[0] :, corner[1] :][: truth.shape[0], : truth.shape[1]]
    return float(-10 * np.log10(np.mean((frame - truth)[15:-15, 15:-15] ** 2)))


def photographs(quick):
    streak = np.eye(9) / 9
    for name, psf, sd in [
        ("camera", gaussian_psf(2), 0.01),
        ("astronaut", streak, 0.02),
        ("coins", gaussian_psf(2, 1.3), 0.003),
    ][: 1 if quick else None]:
        image = getattr(skimage.data, name)()
        image = skimage.color.rgb2gray(image) if image.ndim == 3 else image
        truth = skimage.transform.resize(image, (192, 192))
        blur = ji.operators.Convolution(psf, truth.shape, boundary="periodic")
        yield name, blur, noisy(blur(truth), sd), sd, truth
    folder = SHARED / "data" / "blur_levin"
    for name in [] if quick or not folder.is_dir() else ["im1", "im2"]:
        data, psf = (
            iio.imread(folder / f"{name}_blurred.png") / 255,
            np.load(folder / f"{name}_psf.npy"),
        )
        blur = ji.operators.Convolution(psf, np.add(data.shape, psf.shape) - 1, boundary="valid")
        yield f"Levin {name}", blur, data, 0.004, np.load(folder / f"{name}_sharp.npy")


def restored(blur, data, sd, alpha):
    likelihood = ji.likelihoods.Gaussian(blur, data, sd=sd)
    posterior = ji.Posterior(likelihood, ji.priors.TotalVariation(alpha))
    return ji.map_estimate(posterior, progress=False)


def run(quick):
    rows = []
    for name, blur, data, sd, truth in photographs(quick):
        inferred = restored(blur, data, sd, ji.Unknown())
        alpha = inferred.hyperparameters["alpha"]
        grid = [
            psnr(restored(blur, data, sd, alpha * 2**k).x, truth) for k in np.arange(-2, 2.1, 0.5)
        ]
        both = restored(blur, data, ji.Unknown(), ji.Unknown())
        rows.append(
            {
                "photograph": name,
                "data": psnr(data, truth),
                "best α on a grid": max(grid),
                "α inferred": psnr(inferred.x, truth),
                "both inferred": psnr(both.x, truth),
                "α": alpha,
                "sd stated": sd,
                "sd inferred": both.hyperparameters["sd"],
            }
        )
    return rows
