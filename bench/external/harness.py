"""What the peers' scripts share. They run in other environments, so this needs only NumPy.

A script is called as `python script.py problem.npz result.npz`.
"""

import sys
import time
from itertools import islice

import numpy as np

TOLERANCE = 1e-4
MOST_ITERATIONS = 5000


def read_problem():
    return dict(np.load(sys.argv[1]))


def write_result(**result):
    np.savez(sys.argv[2], **result)


def transfer_function(case):
    psf, shape = case["psf"], case["data"].shape
    padded = np.pad(psf, [(0, n - k) for n, k in zip(shape, psf.shape, strict=True)])
    return np.fft.rfft2(np.roll(padded, [-(k // 2) for k in psf.shape], (0, 1)))


def excess(x, case):
    """(U(x) − min U) / n, in float64."""
    x = np.asarray(x, float).reshape(case["data"].shape)
    residual = np.fft.irfft2(transfer_function(case) * np.fft.rfft2(x), x.shape) - case["data"]
    variation = sum(np.abs(np.diff(x, axis=axis)).sum() for axis in (0, 1))
    energy = np.sum((residual / case["sd"]) ** 2) / 2 + case["alpha"] * variation
    return float(energy - case["minimum"]) / x.size


def time_solver(set_up, case):
    """`set_up(case)` gives a function that yields iterates. Watching them is not timed."""

    def solve(iterations):
        started = time.perf_counter()
        x = np.asarray(next(islice(iterates(), iterations - 1, None)))
        return x, time.perf_counter() - started

    started = time.perf_counter()
    iterates = set_up(case)
    solve(2)
    set_up_seconds = time.perf_counter() - started

    for needed, x in enumerate(islice(iterates(), MOST_ITERATIONS), 1):
        if needed % 10 == 0 and excess(x, case) <= TOLERANCE:
            break
    else:
        raise RuntimeError(f"not within {TOLERANCE:g} after {MOST_ITERATIONS} iterations")
    solutions, seconds = zip(*(solve(needed) for _ in range(3)), strict=True)
    return {
        "x": solutions[0],
        "seconds": np.median(seconds),
        "set_up_seconds": set_up_seconds,
        "iterations": needed,
    }


def time_sampler(set_up, case):
    """`set_up(case)` gives an iterator over one chain's draws, which runs for case["seconds"]."""
    started = time.perf_counter()
    chain = set_up(case)
    next(chain)
    set_up_seconds = time.perf_counter() - started

    total, squares, count = 0.0, 0.0, 0
    started = time.perf_counter()
    while (seconds := time.perf_counter() - started) < case["seconds"]:
        x = np.asarray(next(chain), float).reshape(case["data"].shape)
        total, squares, count = total + x, squares + x * x, count + 1
    return {
        "sums": [total, squares],
        "count": count,
        "seconds": seconds,
        "set_up_seconds": set_up_seconds,
    }
