"""JPEGs that are made as a camera makes them: blurred in linear light, with lamps that clip."""

import imageio.v3 as iio
import numpy as np
import scipy.signal


def to_light(values):
    return np.where(values > 0.04045, ((values + 0.055) / 1.055) ** 2.4, values / 12.92)


def to_values(light):
    light = np.clip(light, 0, 1)
    return np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)


def photograph(path, scene, psf, seed=0, lamps=6, quality=92):
    """Writes it, and returns the sharp photograph of its frame. `scene` is 8-bit sRGB."""
    rng, light = np.random.default_rng(seed), to_light(scene / 255).astype(np.float32)
    rows, columns = np.ogrid[: len(light), : light.shape[1]]
    for place in rng.uniform(0.1, 0.9, (lamps, 2)) * light.shape[:2]:
        lit = np.hypot(rows - place[0], columns - place[1]) < rng.uniform(2, 6)
        light[lit] = rng.uniform(3, 12) * np.array([1, 0.9, 0.7])
    blurred = scipy.signal.oaconvolve(
        light, psf[..., None].astype(np.float32), "valid", (0, 1)
    ).clip(0)
    # 20,000 electrons at white, and 4 of read noise.
    blurred += np.sqrt(blurred / 2e4 + 4e-8) * rng.standard_normal(blurred.shape, np.float32)
    iio.imwrite(path, np.rint(255 * to_values(blurred)).astype(np.uint8), quality=quality)
    top, left = (np.array(psf.shape) - 1) // 2
    return to_values(light[top : top + len(blurred), left : left + blurred.shape[1]])
