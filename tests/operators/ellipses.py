"""Phantoms made of ellipses, and their exact line integrals in the documented convention."""

import numpy as np

# value, centre x and y, half axes, turn in radians; lengths are in units of the phantom's radius
HEAD = np.array(
    [
        [1.0, 0.03, -0.02, 0.72, 0.9, 0.2],
        [-0.5, 0.25, 0.2, 0.15, 0.35, -0.5],
        [0.7, -0.3, -0.35, 0.2, 0.12, 0.9],
        [0.5, -0.15, 0.5, 0.08, 0.08, 0.0],
    ]
)


def random_ellipses(rng, count=12):
    low, high = [0.2, -0.5, -0.5, 0.03, 0.03, 0], [1, 0.5, 0.5, 0.25, 0.25, np.pi]
    return np.vstack([HEAD[:1], rng.uniform(low, high, (count, 6))])


def _to_unit_disc(ellipse, radius, vectors):
    return (turned := vectors * np.exp(-1j * ellipse[5]) / radius).real / ellipse[3] + (
        1j * turned.imag / ellipse[4]
    )


def picture(ellipses, radius, shape, pixel_size=1, fine=4):
    """Pixel means. Points of the plane are complex numbers x + iy."""
    y, x = ((np.arange(n * fine) - (n * fine - 1) / 2) * pixel_size / fine for n in shape)
    points = x[None, :] - 1j * y[:, None]
    image = sum(
        e[0] * (np.abs(_to_unit_disc(e, radius, points - radius * (e[1] + 1j * e[2]))) < 1)
        for e in ellipses
    )
    return image.reshape(shape[0], fine, shape[1], fine).mean(axis=(1, 3))


def line_integrals(
    ellipses,
    radius,
    *,
    degrees,
    detectors,
    centre=None,
    detector_size=1,
    source_distance=None,
    detector_distance=0,
):
    centre = (detectors - 1) / 2 if centre is None else centre
    along = np.exp(1j * np.deg2rad(degrees))[:, None]
    bins = along * ((np.arange(detectors) - centre) * detector_size + 1j * detector_distance)
    heading = 1j * along if source_distance is None else bins + 1j * along * source_distance
    total = 0
    for e in ellipses:
        point = _to_unit_disc(e, radius, bins - radius * (e[1] + 1j * e[2]))
        step = _to_unit_disc(e, radius, heading / np.abs(heading))
        miss = (point * step.conj()).imag / np.abs(step)
        total = total + e[0] * 2 * np.sqrt(np.maximum(1 - miss**2, 0)) / np.abs(step)
    return total
