"""`jaxinv ct`: one slice of a parallel-beam or fan-beam scan."""

import argparse
import dataclasses
import warnings

import numpy as np

import jaxinv as ji
from jaxinv.cli.outputs import check_folder
from jaxinv.cli.reconstruction import reconstruct, total_variation_posterior
from jaxinv.readers.headers import check_size
from jaxinv.readers.scans import (
    RADIAN_SPAN,
    Scan,
    line_integrals,
    read_degrees,
    read_scan,
    without_stuck_bins,
)

_GEOMETRY = ("centre", "detector_size", "source_distance", "detector_distance")


def _line_integrals(scan: Scan, options: argparse.Namespace) -> np.ma.MaskedArray:
    sinogram = scan.sinogram.T if options.transpose else scan.sinogram
    if options.flat:
        sinogram = line_integrals(sinogram, options.flat)
    if not sinogram.count() or np.ma.ptp(sinogram) == 0:
        raise ValueError(f"{options.scan} shows no object: its readings are dead or all alike.")
    sinogram = without_stuck_bins(sinogram)
    profile = sinogram.mean(axis=0).compressed()
    bright_edges = min(profile[0], profile[-1]) > max(0.9 * profile.max(), 1.05 * profile.mean())
    if bright_edges and not (options.flat or options.integrals):
        raise ValueError(
            f"{options.scan} is brightest at the detector's edges, as intensities are. Give the "
            f"reading through air, about --flat {profile.max():.4g}, or else say --integrals."
        )
    return sinogram


def _degrees(scan: Scan, shape: tuple[int, ...], options: argparse.Namespace) -> np.ndarray:
    degrees = scan.degrees
    if isinstance(options.degrees, tuple):
        degrees = np.linspace(options.degrees[0], options.degrees[1], shape[0], endpoint=False)
    elif options.degrees is not None:
        degrees = read_degrees(options.degrees)
    if degrees is None:
        raise ValueError(f"{options.scan} has no angles. Give them, such as --degrees 0:180.")
    if len(degrees) != shape[0]:
        cure = " Try --transpose." if len(degrees) == shape[1] else ""
        raise ValueError(f"There are {len(degrees)} angles for {shape[0]} views.{cure}")
    if not np.isfinite(degrees).all():
        raise ValueError("The angles hold NaN or infinity. Give them with --degrees.")
    if np.ptp(degrees) < RADIAN_SPAN:
        raise ValueError(f"The angles span only {np.ptp(degrees):.3g}. Give them in degrees.")
    return degrees


def _centre(scan: Scan, degrees: np.ndarray) -> float:
    focal_length = None
    if scan.source_distance is not None:
        focal_length = (scan.source_distance + scan.detector_distance) / scan.detector_size
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            return ji.operators.find_centre(scan.sinogram, degrees, focal_length=focal_length)
    except (ValueError, UserWarning) as error:
        reason = str(error).replace("`centre`", "--centre").replace("`degrees`", "The scan")
        middle = (scan.sinogram.shape[1] - 1) / 2
        raise ValueError(f"{reason} The detector's middle is bin {middle:g}.") from None


def chosen_views(
    degrees: np.ndarray, arc: tuple[float, float] | None, count: int | None
) -> np.ndarray:
    """The indices of `count` evenly spread views, of those within `arc`."""
    views = np.argsort(degrees, kind="stable")
    if arc is not None:
        views = views[np.abs(degrees[views] - np.mean(arc)) <= np.ptp(arc) / 2 + 1e-6]
    if len(views) < (count or 1):
        raise ValueError(
            f"--views and --arc ask for more than the {len(views)} views that there are; the scan "
            f"runs from {degrees.min():g}° to {degrees.max():g}°."
        )
    if count is None:
        return views
    # Opposite views measure the same lines, so a full turn's second half falls between its first.
    steps = np.arange(count, dtype=float)
    if np.ptp(degrees[views]) > 345 and count % 2 == 0 and 2 * count <= len(views):
        steps[count // 2 :] += 0.5
    return views[(steps * len(views) / count).astype(int)]


def _projector(
    scan: Scan, degrees: np.ndarray, centre: float, options: argparse.Namespace
) -> ji.operators.ParallelBeam | ji.operators.FanBeam:
    bins = scan.sinogram.shape[1]
    size = options.size or scan.size or bins
    check_size((size, size), "The image of this --size")
    width = (scan.size or bins) * scan.detector_size
    geometry = {"detectors": bins, "centre": centre, "detector_size": scan.detector_size}
    beam: type = ji.operators.ParallelBeam
    if scan.source_distance is not None:
        beam = ji.operators.FanBeam
        geometry |= {name: getattr(scan, name) for name in ("source_distance", "detector_distance")}
        width *= scan.source_distance / (scan.source_distance + scan.detector_distance)
    pixel_size = options.pixel_size or width / size
    return beam((size, size), degrees=degrees, pixel_size=pixel_size, **geometry)


def run(options: argparse.Namespace) -> None:
    check_folder(options.out, options.overwrite)
    scan = read_scan(options.scan, row=options.row)
    given = {
        name: getattr(options, name) for name in _GEOMETRY if getattr(options, name) is not None
    }
    if scan.source_distance is None and ("source_distance" in given) != (
        "detector_distance" in given
    ):
        raise ValueError("A fan beam needs both --source-distance and --detector-distance.")
    if given.get("detector_distance", 0) < 0:
        raise ValueError("--detector-distance is from the axis, and must not be negative.")
    scan = dataclasses.replace(scan, sinogram=_line_integrals(scan, options), **given)
    degrees = _degrees(scan, scan.sinogram.shape, options)
    views = chosen_views(degrees, options.arc, options.views)
    centre = _centre(scan, degrees) if scan.centre is None else scan.centre
    A, sinogram = _projector(scan, degrees[views], centre, options), scan.sinogram[views]
    found = "found" if scan.centre is None else "given"
    print(
        f"Read {len(degrees)} views of {sinogram.shape[1]} bins. {scan.origin}".strip(),
        f"Using {len(views)} from {degrees[views].min():.4g}° to {degrees[views].max():.4g}°, "
        f"with {np.ma.count_masked(sinogram)} dead readings left out.",
        f"The centre of rotation is bin {centre:.2f} ({found}).",
        "The image has {}×{} pixels of width {:.4g}.".format(*A.input_shape, A.geometry.pixel_size),
        sep="\n",
        flush=True,
    )
    bounds = [ji.priors.Positive()] if options.positive else []
    baseline = np.asarray(A.fbp(sinogram, window="hann"))
    posterior = total_variation_posterior(A, sinogram, options, *bounds)
    reconstruct(posterior, {"Filtered back-projection": baseline}, options, baseline)
