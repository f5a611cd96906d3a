"""MAP on camera256 to 10⁻⁴ per unknown. The peer is told its best step and when to stop."""

import numpy as np
import scipy.fft

import jaxinv as ji
from bench.cases import load_case
from bench.problems import timed


class Reached(Exception):
    pass


def pyproximal_solver(case):
    """Chambolle–Pock with the data term's exact FFT prox, as a function of its step."""
    import pylops
    import pyproximal

    data, psf, alpha = case["data"].astype("f"), case["psf"], float(case["alpha"])
    padded = np.pad(psf, [(0, n - k) for n, k in zip(data.shape, psf.shape, strict=True)])
    transfer = scipy.fft.rfft2(np.roll(padded, [-(k // 2) for k in psf.shape], (0, 1)).astype("f"))
    precision = float(case["sd"]) ** -2
    curvature = precision * np.abs(transfer) ** 2
    pull = precision * transfer.conj() * scipy.fft.rfft2(data)

    class Misfit(pyproximal.ProxOperator):
        def __call__(self, x):
            blurred = scipy.fft.irfft2(transfer * scipy.fft.rfft2(x.reshape(data.shape)))
            return precision * np.sum((blurred - data) ** 2, dtype=float) / 2

        def prox(self, x, tau):
            tau = np.float32(tau)
            spectrum = (scipy.fft.rfft2(x.reshape(data.shape)) + tau * pull) / (1 + tau * curvature)
            return scipy.fft.irfft2(spectrum).ravel()

    misfit, penalty = Misfit(), pyproximal.L1(sigma=alpha)
    gradient = pylops.Gradient(data.shape, edge=False, kind="forward", dtype="float32")

    def solve(step, iterations, callback=None):
        return pyproximal.optimization.primaldual.PrimalDual(
            misfit, penalty, gradient, data.ravel(), step, 0.99 / (8 * step),
            niter=iterations, callback=callback,
        )  # fmt: skip

    return solve, lambda x: misfit(x) + alpha * np.abs(gradient @ x).sum(dtype=float)


def iterations_needed(solve, excess, step, most):
    seen = []

    def watch(x):
        seen.append(None)
        if len(seen) % 10 == 0 and excess(x) <= 1e-4:
            raise Reached

    try:
        solve(step, most, watch)
    except Reached:
        return len(seen)
    return most + 1


def run(quick):
    posterior, case = load_case("camera256")
    size = case["map"].size
    best, first = timed(ji.map_estimate, posterior, progress=False)
    compiled = np.median([timed(ji.map_estimate, posterior, progress=False)[1] for _ in range(7)])

    solve, energy = pyproximal_solver(case)

    def excess(x):
        return (energy(x) - case["minimum"]) / size

    fewest, best_step = 3000, None
    for step in [5e-4, 3e-4] if quick else [5e-4, 4e-4, 3e-4, 2e-4, 1e-4, 6e-4, 7e-4, 1e-3]:
        if (needed := iterations_needed(solve, excess, step, fewest)) <= fewest:
            fewest, best_step = needed, step
    runs = [timed(solve, best_step, fewest) for _ in range(3)]
    peer = np.median([seconds for _, seconds in runs])

    ours = {"iterations": best.iterations, "error / n": excess(np.ravel(best.x))}
    return [
        {
            "solver": "jaxinv, compiled",
            "seconds": compiled,
            **ours,
            "× PyProximal": peer / compiled,
        },
        {"solver": "jaxinv, first call", "seconds": first, **ours, "× PyProximal": peer / first},
        {
            "solver": f"PyProximal, τ = {best_step:g}",
            "seconds": peer,
            "iterations": fewest,
            "error / n": excess(runs[0][0]),
        },
    ]
