"""A 4096² deblurring problem with TV. Memory is the process's peak so far."""

import resource

import jax

import jaxinv as ji
from bench.problems import blur, observed, timed


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def run(quick):
    side = 1024 if quick else 4096
    posterior = observed(blur((side, side)))
    best, seconds = timed(ji.map_estimate, posterior, progress=False)
    rows = [
        {"task": f"MAP, {side}²", "seconds": seconds, "converged": best.converged, "GB": peak()}
    ]
    del best
    options = {"max_seconds": 30 if quick else 150, "progress": False}
    estimate, seconds = timed(ji.cm_estimate, posterior, jax.random.key(0), **options)
    task = f"{estimate.diagnostics['draws']:.0f} draws, {side}²"
    return [
        *rows,
        {"task": task, "seconds": seconds, "converged": estimate.converged, "GB": peak()},
    ]
