"""Sampling time per effective draw and pixel, after warm-up, as the same scene grows."""

from bench.problems import blur, observed
from bench.race import Judge, run_for


def run(quick):
    rows, smallest = [], {}
    for side, seconds in [(64, 8), (256, 15)] if quick else [(256, 12), (1024, 45)]:
        posterior = observed(blur((side, side)))
        judge = Judge(posterior, seconds)
        runs = {"auto": judge.run, "hmc": run_for(posterior, 3 * seconds, "hmc")[0]}
        for method, estimate in runs.items():
            per_draw = estimate.diagnostics["sampling_seconds"] / judge.effective_draws(estimate)
            cost = 1e9 * per_draw / side**2
            rows.append(
                {
                    "size": f"{side}²",
                    "method": method,
                    "ns per effective draw and pixel": cost,
                    "growth": cost / smallest.setdefault(method, cost),
                    "steps per draw": estimate.diagnostics["steps"],
                    "acceptance": estimate.diagnostics["acceptance"],
                }
            )
    return rows
