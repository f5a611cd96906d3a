"""Sampling under `Photograph()` at sd 25/255 and 256², beside NUTS."""

import jaxinv as ji
from bench import peers
from bench.photographs import denoising
from bench.problems import photograph, timed
from bench.race import Judge


def posterior_of(side):
    return ji.Posterior(denoising(photograph((side, side))), ji.priors.Photograph())


def run(quick):
    posterior, seconds = posterior_of(256), 50 if quick else 90
    maps = [timed(ji.map_estimate, posterior, progress=False) for _ in range(2)]
    judge = Judge(posterior, seconds)
    nuts = peers.nuts(posterior, judge.run.draws, seconds, 10)
    ours, theirs = judge.effective_draws(judge.run), judge.effective_draws(nuts) / nuts.seconds
    times = {
        "whole call": judge.seconds,
        "after warm-up": judge.run.diagnostics["sampling_seconds"],
    }
    return [
        *(
            {"task": f"MAP, {call}", "seconds": taken, "converged": best.converged}
            for call, (best, taken) in zip(("first call", "compiled"), maps, strict=True)
        ),
        *(
            {"task": f"CM, {name}", "seconds": taken, "effective draws / s": ours / taken}
            | {"× NUTS": ours / taken / theirs}
            for name, taken in times.items()
        ),
        {"task": "NUTS, after warm-up", "seconds": nuts.seconds, "effective draws / s": theirs},
    ]
