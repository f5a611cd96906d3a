"""`Photograph()` at sd 25/255: default calls at 256² beside NUTS, and the cost for each pixel."""

import numpy as np

import jaxinv as ji
from bench import peers
from bench.photographs import briefly, denoising, restored
from bench.problems import photograph, timed
from bench.race import effective_draws, run_for


def _cost(side):
    cm = briefly(denoising(photograph((side, side))), ji.priors.Photograph(), 15)
    each = cm.diagnostics["sampling_seconds"] / float(np.median(cm.ess)) / side**2
    return {"task": f"{side}²", "µs / pixel / ESS": 1e6 * each, "steps": cm.diagnostics["steps"]}


def run(quick):
    likelihood, prior = denoising(photograph((256, 256))), ji.priors.Photograph()
    posterior = ji.Posterior(likelihood, prior)
    maps = [timed(ji.map_estimate, posterior, progress=False) for _ in range(2)]
    cm, seconds = restored(likelihood, prior, max_seconds=60 if quick else 200)
    nuts = peers.nuts(posterior, cm.draws, 45, 10)
    ours, theirs = effective_draws(cm, run_for(posterior, 70, seed=1)[0], nuts)
    theirs /= nuts.seconds
    times = {"whole call": seconds, "after warm-up": cm.diagnostics["sampling_seconds"]}
    return [
        *(
            {"task": f"MAP, {call}", "seconds": taken, "converged": best.converged}
            for call, (best, taken) in zip(("first call", "compiled"), maps, strict=True)
        ),
        *(
            {"task": f"CM, {name}", "seconds": taken, "converged": cm.converged}
            | {"effective draws / s": ours / taken, "× NUTS": ours / taken / theirs}
            for name, taken in times.items()
        ),
        {"task": "NUTS, after warm-up", "seconds": nuts.seconds, "effective draws / s": theirs},
        *map(_cost, [] if quick else [256, 512]),
    ]
