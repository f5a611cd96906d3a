"""The Helsinki Tomography Challenge 2022: acrylic discs with holes, from few or limited angles.

Data by A. Meaney, F. Silva de Moura and S. Siltanen, doi:10.5281/zenodo.6984868, CC BY 4.0.
The recipe takes its first steps from the CIL team's entry (TomographicImaging/CIL-HTC2022-Algo2),
and then pushes pixels towards air or acrylic. It knows that the object is a disc of one material,
and nothing of its holes.
"""

import numpy as np
import scipy.ndimage
import scipy.optimize

import jaxinv as ji
from bench.cases import SHARED
from jaxinv.readers.scans import read_scan
from jaxinv.readers.sources import read_image

DATA = SHARED / "data" / "ct_htc2022"
FULL_SIZE = 512
PUSHES = (0, 0.5, 1, 1.5, 2)
CIL_SCORES = {90: 0.988, 60: 0.963, 30: 0.916}


def ray_distances(scan, degrees, x, y):
    """How far each ray passes from the point (x, y)."""
    along = np.exp(1j * np.deg2rad(degrees))[:, None]
    offsets = (np.arange(scan.sinogram.shape[1]) - scan.centre) * scan.detector_size
    source = -1j * along * scan.source_distance
    heading = along * (offsets + 1j * scan.detector_distance) - source
    return np.abs(((x + 1j * y - source) / heading).imag * np.abs(heading))


def chords(scan, degrees, disc):
    x, y, radius = disc
    return 2 * np.sqrt(np.maximum(radius**2 - ray_distances(scan, degrees, x, y) ** 2, 0))


def without_air(sinogram):
    """Take out each view's drift in brightness, which the rays past the object show."""
    sinogram = np.asarray(sinogram)
    air = ~scipy.ndimage.maximum_filter1d(sinogram > 0.05 * sinogram.max(), 11)
    return sinogram - np.average(sinogram, axis=1, weights=air, keepdims=True)


def calibrate(solid):
    """The polynomial from attenuation to millimetres, from a scan of a disc without holes."""
    degrees, sinogram = solid.degrees[::10], without_air(solid.sinogram[::10])
    diameter = (sinogram > 0.05 * sinogram.max()).sum(axis=1).mean() * pixel_size(solid, FULL_SIZE)
    curve = np.polynomial.Polynomial([0, diameter / sinogram.max()])
    for _ in range(4):  # each of the outline and the curve sharpens the other
        lengths = chords(solid, degrees, fit_disc(solid, degrees, curve(sinogram)))
        curve = np.polynomial.Polynomial.fit(
            sinogram.ravel(), lengths.ravel(), [1, 2, 3], domain=[]
        )
    return curve


def fit_disc(scan, degrees, lengths):
    """(x, y, radius) of the outline, from the rays that graze it."""
    inside = lengths > 3
    depth = np.minimum(inside.cumsum(axis=1), inside[:, ::-1].cumsum(axis=1)[:, ::-1])
    grazing = (depth > 1) & (depth <= 5)

    def misfit(disc):
        return (np.hypot(ray_distances(scan, degrees, *disc[:2]), lengths / 2) - disc[2])[grazing]

    return scipy.optimize.least_squares(misfit, [0.0, 0.0, 30.0], loss="soft_l1", f_scale=0.05).x


def pixel_size(scan, size):
    shrink = scan.source_distance / (scan.source_distance + scan.detector_distance)
    return scan.detector_size * shrink * FULL_SIZE / size


def projector(scan, degrees, size, binning=1):
    return ji.operators.FanBeam(
        (size, size),
        degrees=degrees,
        detectors=scan.sinogram.shape[1] // binning,
        source_distance=scan.source_distance,
        detector_distance=scan.detector_distance,
        pixel_size=pixel_size(scan, size),
        detector_size=scan.detector_size * binning,
    )


def disc_bounds(disc, size, pixel):
    """Air outside the disc, acrylic on its outline, and anything between the two within."""
    places = (np.arange(size) - (size - 1) / 2) * pixel
    depth = (disc[2] - np.hypot(places - disc[0], -places[:, None] - disc[1])) / pixel
    return np.where((depth > 1) & (depth < 2.5), 1.0, 0.0), np.where(depth > -1, 1.0, 0.0)


def recipe(scan, views, to_millimetres, size=256, pushes=PUSHES):
    """The share of acrylic in each pixel of the full-size image, and whether it converged."""
    # Turn the grid so that the middle view's rays run along its columns.
    turn = (scan.degrees[views].min() + scan.degrees[views].max()) / 2
    degrees = scan.degrees[views] - turn
    lengths = to_millimetres(without_air(scan.sinogram[views]))
    binning = FULL_SIZE // size
    binned = lengths.reshape(len(lengths), -1, binning).mean(axis=2)
    likelihood = ji.likelihoods.Gaussian(projector(scan, degrees, size, binning), binned, sd=0.3)
    box = ji.priors.Box(
        *disc_bounds(fit_disc(scan, degrees, lengths), size, pixel_size(scan, size))
    )
    x, converged = np.full((size, size), 0.5), True
    for push in pushes:
        # Edges that the rays graze cost more than those that they miss, which keeps holes from
        # smearing along the rays. Once the holes are placed, less of that is needed.
        isotropic, directional = (2.7, 1.2) if push else (1.0, 4.0)
        # One material: the tangent at x to the energy push · x (1 − x), as a very wide Gaussian.
        towards_0_or_1 = ji.priors.Gaussian(mean=x + 100 * push * (2 * x - 1), sd=10.0)
        posterior = ji.Posterior(
            likelihood,
            box,
            ji.priors.TotalVariation(isotropic, isotropic=True),
            ji.priors.TotalVariation(directional, spacing=(1, 1e-3)),
            towards_0_or_1,
        )
        best = ji.map_estimate(posterior, x0=x, tol=3e-4)
        x, converged = np.asarray(best.x), converged and best.converged
    return scipy.ndimage.rotate(enlarged(x), turn, reshape=False, order=1), converged


def plain(scan, views, size=256):
    """Total variation on the uncorrected data, as `jaxinv ct` has it."""
    A = projector(scan, scan.degrees[views], size)
    likelihood = ji.likelihoods.Gaussian(A, scan.sinogram[views], sd=0.02)
    posterior = ji.Posterior(likelihood, ji.priors.TotalVariation(200.0))
    best = ji.map_estimate(posterior)
    return enlarged(best.x), best.converged


def enlarged(image):
    zoom = FULL_SIZE / len(image)
    return scipy.ndimage.zoom(np.asarray(image), zoom, order=1, mode="nearest", grid_mode=True)


def matthews(image, segmentation_file):
    """The challenge's score, for Otsu's threshold. It is the correlation of the two masks."""
    from skimage.filters import threshold_otsu

    truth = read_image(segmentation_file) > 0.5
    return float(np.corrcoef((image > threshold_otsu(image)).ravel(), truth.ravel())[0, 1])


def run(quick):
    """The settings were chosen on `ta`; the three `limited/` phantoms played no part in that."""
    if not DATA.is_dir():
        return []
    size = 128 if quick else 256
    to_millimetres = calibrate(read_scan(DATA / "htc2022_solid_disc_full.mat"))
    ta, truth = read_scan(DATA / "htc2022_ta_full.mat"), DATA / "htc2022_ta_full_recon_fbp_seg.png"

    def row(case, method, result, truth, goal=""):
        score = round(matthews(result[0], truth), 4)
        return {"Case": case, "Method": method, "MCC": score, "Goal": goal, "Converged": result[1]}

    rows = [row("ta, 20 views", "plain TV", plain(ta, np.arange(0, 360, 18), size), truth, 0.98)]
    for arc in [30] if quick else CIL_SCORES:
        result = recipe(ta, np.flatnonzero(ta.degrees <= arc), to_millimetres, size)
        rows.append(row(f"ta, {arc}°", "recipe", result, truth, CIL_SCORES[arc]))
    for path in [] if quick else sorted(DATA.glob("limited/*.mat")):
        scan, name = read_scan(path), path.stem.split("_")[1]
        result = recipe(scan, np.arange(len(scan.degrees)), to_millimetres, size)
        truth = path.with_name(f"htc2022_{name}_recon_fbp_seg.png")
        rows.append(row(f"{name}, {np.ptp(scan.degrees):.0f}°", "recipe", result, truth))
    return rows
