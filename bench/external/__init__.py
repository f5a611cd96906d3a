"""SCICO, DeepInverse and CUQIpy on camera256, each from an environment of its own.

JAXINV_SCICO_PYTHON, JAXINV_DEEPINV_PYTHON and JAXINV_CUQIPY_PYTHON name the interpreters.
Every peer has hand-tuned settings, and hand-written terms where those beat its stock ones.
The solvers are told when they are within 10⁻⁴ per unknown of the minimum, and all set-up is apart.
The peers' samplers run a chain on each of two cores, started in the posterior, against jaxinv's
whole call with its compilation and warm-up. They are not exact: their smoothing and steps were
tuned against the known answer until the biases nearly cancel, which a user cannot do.
"""

import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import jaxinv as ji
from bench.cases import load_case, score
from bench.external.harness import excess
from bench.problems import timed
from bench.race import run_for

SOLVERS = {
    "SCICO ADMM": ("scico_admm", {"jit": False}),
    "SCICO ADMM, our jit around its step": ("scico_admm", {"jit": True}),
    "DeepInverse PDCP, 1 thread": ("deepinv_pdcp", {"threads": 1}),
    "DeepInverse PDCP, 2 threads": ("deepinv_pdcp", {"threads": 2}),
}
SAMPLERS = {"DeepInverse SK-ROCK": "deepinv_skrock", "CUQIpy UGLA": "cuqipy_ugla"}
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
RATIO = "× as fast with jaxinv"


class NoResult(Exception):
    pass


def interpreter(script):
    variable = f"JAXINV_{script.split('_')[0].upper()}_PYTHON"
    if python := shutil.which(os.environ.get(variable, "")):
        return python
    raise NoResult(f"skipped: {variable} names no interpreter")


def call(script, problem, **variables):
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "problem.npz"), Path(folder, "result.npz")
        command = [interpreter(script), Path(__file__).with_name(f"{script}.py"), given, result]
        np.savez(given, **problem)
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        if done.returncode:
            reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
            raise NoResult(f"failed: {reason}")
        return {name: value[()] for name, value in np.load(result).items()}


def peer_row(name, measure):
    try:
        return {"method": name, **measure()}
    except NoResult as reason:
        return {"method": f"{name}, {reason}"}


def solver_rows(posterior, case):
    def columns(x, seconds, set_up_seconds, iterations):
        return {
            "seconds": seconds,
            "set-up, s": set_up_seconds,
            "iterations": iterations,
            "error / n": excess(x, case),
        }

    def measure(script, options):
        result = call(script, case | options)
        return {**columns(**result), RATIO: result["seconds"] / compiled}

    solve = partial(timed, ji.map_estimate, posterior, progress=False)
    best, first = solve()
    compiled = np.median([solve()[1] for _ in range(7)])
    ours = {"method": "jaxinv MAP", **columns(best.x, compiled, first - compiled, best.iterations)}
    return [ours] + [peer_row(name, partial(measure, *how)) for name, how in SOLVERS.items()]


def pooled_moments(chains):
    total, squares = sum(chain["sums"] for chain in chains)
    count = sum(chain["count"] for chain in chains)
    return total / count, np.sqrt((squares - total**2 / count) / (count - 1))


def sampler_rows(posterior, case, seconds):
    def columns(mean, std, taken):
        return {
            "seconds": taken,
            "effective draws / s": score(mean, std, case) / taken,
            "sd / true sd": float(np.mean(std / case["std"])),
        }

    def measure(script):
        problems = [
            case | {"start": start, "seed": seed, "seconds": seconds}
            for seed, start in enumerate([estimate.draws[0], estimate.draws[-1]])
        ]
        with ThreadPoolExecutor(len(problems)) as threads:
            chains = list(threads.map(partial(call, script, **ONE_THREAD), problems))
        row = columns(*pooled_moments(chains), np.mean([chain["seconds"] for chain in chains]))
        row["set-up, s"] = max(chain["set_up_seconds"] for chain in chains)
        return {**row, RATIO: ours["effective draws / s"] / row["effective draws / s"]}

    estimate, whole_call = run_for(posterior, seconds)
    ours = {
        "method": f"jaxinv auto ({estimate.method}), whole call",
        **columns(estimate.mean, estimate.std, whole_call),
    }
    return [ours] + [peer_row(name, partial(measure, script)) for name, script in SAMPLERS.items()]


def run(quick):
    posterior, case = load_case("camera256")
    return solver_rows(posterior, case) + sampler_rows(posterior, case, 10 if quick else 20)
