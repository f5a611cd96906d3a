"""One projection plus one back-projection, beside the fastest of ASTRA's CPU projectors.

Times are the best of several runs on the wall clock. ASTRA's data and algorithms are made
beforehand, and its projections must agree with ours. Peak memory is the compiled program's:
the operator's arrays, the input, the output and every temporary.
"""

import time
import timeit

import jax
import numpy as np

from jaxinv import operators

SIZES = ((256, 20), (256, 180), (512, 360))
PROJECTORS = {"parallel": ("line", "linear", "strip"), "fanflat": ("line_fanflat", "strip_fanflat")}


def run(quick: bool) -> list[dict]:
    """One row per beam and size; the ratio is ASTRA's time over ours."""
    import astra

    sizes, repeats = (((64, 20),), 1) if quick else (SIZES, 3)
    return [row(astra, kind, *size, repeats) for kind in PROJECTORS for size in sizes]


def row(astra, kind, size, views, repeats):
    fan = kind == "fanflat"
    degrees = np.linspace(0, 360 if fan else 180, views, endpoint=False)
    distances = {"source_distance": 2 * size, "detector_distance": size} if fan else {}
    spacing = 1.5 if fan else 1.0  # one pixel at the axis
    A = (operators.FanBeam if fan else operators.ParallelBeam)(
        (size, size), degrees=degrees, detectors=size, detector_size=spacing, **distances
    )
    image = np.random.default_rng(0).random((size, size), np.float32)
    x = jax.device_put(image)

    start = time.perf_counter()
    pair = jax.jit(lambda A, x: A.adjoint(A(x))).lower(A, x).compile()
    compiling = time.perf_counter() - start
    ours = min(timeit.repeat(lambda: pair(A, x).block_until_ready(), number=1, repeat=30))
    usage = pair.memory_analysis()
    peak = usage.argument_size_in_bytes + usage.output_size_in_bytes + usage.temp_size_in_bytes

    scan = astra.create_proj_geom(kind, spacing, size, np.deg2rad(degrees), *distances.values())
    theirs, name = min(
        (astra_time(astra, name, scan, image, A(x), repeats), name) for name in PROJECTORS[kind]
    )
    return {
        "beam": "fan" if fan else "parallel",
        "size": f"{size}² × {views}",
        "jaxinv, ms": rounded(1e3 * ours),
        "compile, s": rounded(compiling),
        "ASTRA, ms": rounded(1e3 * theirs),
        "ASTRA's projector": name,
        "ratio": rounded(theirs / ours),
        "peak memory, MB": rounded(peak / 1e6),
    }


def astra_time(astra, name, scan, image, expected, repeats):
    volume = astra.create_vol_geom(*image.shape)
    sinogram = astra.data2d.create("-sino", scan)
    shared = {
        "ProjectorId": astra.create_projector(name, scan, volume),
        "ProjectionDataId": sinogram,
    }
    steps = [
        {"type": "FP", "VolumeDataId": astra.data2d.create("-vol", volume, image)},
        {"type": "BP", "ReconstructionDataId": astra.data2d.create("-vol", volume)},
    ]
    algorithms = [astra.algorithm.create(step | shared) for step in steps]
    seconds = min(
        timeit.repeat(lambda: list(map(astra.algorithm.run, algorithms)), number=1, repeat=repeats)
    )
    misfit = np.linalg.norm(astra.data2d.get(sinogram) - expected) / np.linalg.norm(expected)
    astra.clear()
    if misfit > 0.05:
        raise AssertionError(f"ASTRA's {name} projections differ from ours by {misfit:.1%}")
    return seconds


def rounded(value):
    return float(f"{value:.3g}")
