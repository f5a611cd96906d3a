"""Sampling time per effective draw and pixel, after warm-up, as the same scene grows."""

from bench.problems import blur, observed
from bench.race import effective_draws, run_for


def run(quick):
    rows, smallest = [], {}
    for side, seconds in [(64, 8), (256, 15)] if quick else [(256, 12), (1024, 45)]:
        posterior = observed(blur((side, side)))
        auto, other = (run_for(posterior, seconds, seed=seed)[0] for seed in (1, 2))
        runs = {"auto": auto, "hmc": run_for(posterior, 3 * seconds, "hmc")[0]}
        counts = effective_draws(auto, other, runs["hmc"])
        for (method, estimate), count in zip(runs.items(), counts, strict=True):
            per_draw = estimate.diagnostics["sampling_seconds"] / count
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
