"""What the sections on the learned prior share."""

import imageio.v3 as iio
import jax
import numpy as np
import scipy.ndimage
import skimage.data
import skimage.transform

import jaxinv as ji
from bench.cases import SHARED
from bench.problems import noisy, timed

SD = 25 / 255


def set12(quick):
    folder = SHARED / "data/photographs/set12"
    return {f"0{k}": iio.imread(folder / f"0{k}.png") / 255 for k in range(1, 2 if quick else 8)}


def sample(name, shrink=1, side=256):
    """The middle of one of scikit-image's pictures."""
    image = getattr(skimage.data, name)() / 255
    image = skimage.transform.downscale_local_mean(image, (shrink, shrink, 1)[: image.ndim])
    top, left = (np.array(image.shape[:2]) - side) // 2
    return image[top : top + side, left : left + side]


def psnr(image, truth):
    return float(-10 * np.log10(np.mean((image - truth) ** 2)))


def variation():
    return ji.priors.TotalVariation(ji.Unknown())


def denoising(truth, sd=SD):
    return ji.likelihoods.Gaussian(ji.operators.Identity(truth.shape), noisy(truth, sd), sd=sd)


def restored(likelihood, prior, **options):
    """The CM estimate, and its time."""
    posterior = ji.Posterior(likelihood, prior)
    return timed(ji.cm_estimate, posterior, jax.random.key(0), progress=False, **options)


def briefly(likelihood, prior, target_ess=30, **options):
    """Two chains, judged on a lattice of pixels. The error that is left only lowers a PSNR."""
    region = np.zeros(shape := likelihood.operator.input_shape, bool)
    region[:: shape[0] // 16, :: shape[1] // 16] = True
    return restored(likelihood, prior, chains=2, region=region, target_ess=target_ess, **options)[0]


def coverage(cm, truth):
    """In per cent: of all pixels, and of the tenth where the truth is steepest; and the width."""
    lower, upper = cm.interval(0.95)
    inside = (lower <= truth) & (truth <= upper)
    slopes = scipy.ndimage.gaussian_gradient_magnitude(truth, 1)
    edges = slopes >= np.quantile(slopes, 0.9)
    return 100 * inside.mean(), 100 * inside[edges].mean(), float(np.mean(upper - lower))


def with_means(rows, label):
    numbers = [name for name, value in rows[0].items() if isinstance(value, float)]
    return [*rows, label | {name: np.mean([row[name] for row in rows]) for name in numbers}]
