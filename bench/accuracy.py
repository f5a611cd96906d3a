"""Both estimators against float64 references. Ratios to the reference are means over pixels."""

import jax
import numpy as np

import jaxinv as ji
from bench.cases import NAMES, load_case, score


def errors(estimate, case):
    lower, upper = estimate.interval(0.95)
    expected = estimate.mcse**2 + case["std"] ** 2 / case["ess"]
    return {
        "score": score(estimate.mean, estimate.std, case),
        "sd / true": float(np.mean(estimate.std / case["std"])),
        "width / true": float(np.mean((upper - lower) / (case["upper"] - case["lower"]))),
        "error / mcse": float(np.sqrt(np.mean((estimate.mean - case["mean"]) ** 2 / expected))),
    }


def run(quick):
    rows = []
    for name in NAMES:
        posterior, case = load_case(name)
        best, size = ji.map_estimate(posterior, progress=False), case["mean"].size
        of_map = {}
        if best.gap is not None:
            of_map = {
                "MAP error / n": (best.objective - case["minimum"]) / size,
                "gap / n": best.gap / size,
            }
        for method in ["auto", "hmc"]:
            target = (100 if quick else 300) if name == "camera256" else 1000
            options = {"method": method, "target_ess": target, "progress": False}
            estimate = ji.cm_estimate(posterior, jax.random.key(0), **options)
            row = {"case": name, "method": estimate.method, "converged": estimate.converged}
            rows.append(row | errors(estimate, case) | of_map)
            of_map = {}
            if estimate.method == "hmc":
                break
    return rows
