"""EM beside pyAgrum on cases with 30% of their cells missing, and the cost of a million cases.

Both sides get the same DataFrame, the arcs and states but not the tables, and a pseudocount of 1.
jaxinv runs with its defaults. pyAgrum has its default threads, and stops once a step gains less
than 10⁻⁴ of the log-likelihood. The lead is how far jaxinv ends above pyAgrum in what both
maximise, the log-likelihood of the cases and the pseudocounts. Peak memory is the whole process's.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from bench.bayesnet import DATA, Peer
from bench.large import peak
from jaxinv import bayesnet

NETWORKS = ("insurance", "alarm", "hepar2")
CASES, QUICK_CASES = 500, 50  # pyAgrum needs minutes for these
MANY_CASES, QUICK_MANY_CASES = 10**6, 10**4
MISSING_SHARE = 0.3
PEER_TOLERANCE = 1e-4


def run(quick: bool) -> list[dict]:
    """One row per network; the ratio is pyAgrum's time over ours."""
    import pyagrum

    rows = [race(pyagrum, name, QUICK_CASES if quick else CASES) for name in NETWORKS]
    # In a new process, so that the peak of memory is this fit's own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        many = process.submit(alone, "alarm", QUICK_MANY_CASES if quick else MANY_CASES)
        return [*rows, many.result()]


def problem(name, count):
    """The network with uniform tables, and cases drawn from the true one."""
    import pandas

    truth, rng, parts = bayesnet.read(DATA / "bif" / f"{name}.bif.gz"), np.random.default_rng(1), []
    kinds = {name: pandas.CategoricalDtype(v.states) for name, v in truth.variables.items()}
    for start in range(0, count, 10**4):
        part = pandas.DataFrame(truth.sample(start, min(count - start, 10**4))).astype(kinds)
        parts.append(part.mask(rng.random(part.shape) < MISSING_SHARE))
    ones = {name: np.ones_like(table) for name, table in truth.tables.items()}
    return truth.with_tables(ones, normalise=True), pandas.concat(parts, ignore_index=True)


def timed_fit(name, blank, frame):
    start = time.perf_counter()
    fitted = blank.fit(frame, progress=False)
    seconds = time.perf_counter() - start
    row = {"network": name, "cases": f"{len(frame):,}", "converged": fitted.report.converged}
    return fitted, row | {"jaxinv, s": seconds}


def race(pyagrum, name, count):
    blank, frame = problem(name, count)
    ours, row = timed_fit(name, blank, frame)
    template, text = Peer(pyagrum, blank).bn, frame.astype(object).fillna("?")
    pyagrum.initRandom(1)
    start = time.perf_counter()
    learner = pyagrum.BNLearner(text, template, ["?"])
    learner.useSmoothingPrior(1)
    learner.useEM(PEER_TOLERANCE)
    learnt = learner.learnParameters(template.dag())
    seconds = time.perf_counter() - start
    theirs = blank.with_tables(
        {
            name: learnt.cpt(name).reorganize(list(variable.family[::-1])).toarray()
            for name, variable in blank.variables.items()
        }
    )
    return row | {
        "pyAgrum, s": seconds,
        "ratio": seconds / row["jaxinv, s"],
        "lead in log-likelihood": objective(ours, frame) - objective(theirs, frame),
    }


def objective(net, frame):
    prior = sum(np.log(table).sum() for table in net.tables.values())
    return net.log_evidence_batch(frame).sum() + prior


def alone(name, count):
    row = timed_fit(name, *problem(name, count))[1]
    return row | {"peak memory, GB": peak()}
