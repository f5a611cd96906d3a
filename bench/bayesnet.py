"""Exact inference and loading, beside pyAgrum, on the 24 networks of the bnlearn repository.

Every figure is the best of a few runs, and for pyAgrum also the best of its settings. Both sides
return every marginal, no query repeats the evidence of the one before it, and neither side's
one-off preparation of a network is counted.
"""

import gzip
import itertools
import json
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from bench.cases import SHARED
from jaxinv import bayesnet

DATA = SHARED / "data" / "bayesnet"
BATCH_NETWORKS = ("alarm", "hepar2", "win95pts")
BATCH_SIZE = 1000
TRIAL_CASES = 50
OBSERVED_SHARE = 0.15


def run(quick: bool) -> list[dict]:
    """One row per task and network; the ratio is pyAgrum's time over ours."""
    import pyagrum

    paths = sorted((DATA / "bif").glob("*.bif.gz"))
    if not paths:
        raise FileNotFoundError(f"no networks in {DATA / 'bif'}")
    names = ["asia", "alarm"] if quick else [path.name.split(".")[0] for path in paths]
    repeats, queries, batches, loads = 3, [], [], []
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            path = Path(folder, f"{name}.bif")
            path.write_bytes(gzip.decompress((DATA / "bif" / f"{name}.bif.gz").read_bytes()))
            net = bayesnet.read(path)
            loads.append(load_row(pyagrum, path, repeats))
            peer = Peer(pyagrum, net)
            reference = json.loads((DATA / "reference" / f"{name}.json").read_text())
            cases = [case["evidence"] for case in reference["cases"]]
            ours = best_time(lambda net=net, cases=cases: list(map(net.marginals, cases)), repeats)
            theirs = peer.best_time(cases, repeats)
            queries.append(row("all marginals", name, ours / len(cases), theirs / len(cases)))
            if name in BATCH_NETWORKS:
                cases = random_cases(net)
                ours = best_time(partial(net.marginals_batch, cases), repeats)
                batches.append(row("1,000 cases", name, ours, peer.best_time(cases, 1)))
    means = [
        statistics.geometric_mean(query[column] for query in queries) / 1e3
        for column in ("jaxinv, ms", "pyAgrum, ms")
    ]
    return [*queries, row("all marginals", "geometric mean", *means), *batches, *loads]


def row(task, network, ours, theirs):
    return {
        "task": task,
        "network": network,
        "jaxinv, ms": float(f"{1e3 * ours:.3g}"),
        "pyAgrum, ms": "cannot read it" if theirs is None else float(f"{1e3 * theirs:.3g}"),
        "ratio": "" if theirs is None else float(f"{theirs / ours:.3g}"),
    }


def best_time(work, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def load_row(pyagrum, path, repeats):
    try:
        theirs = best_time(partial(pyagrum.loadBN, str(path)), repeats)
    except pyagrum.GumException:
        theirs = None
    return row("load", path.stem, best_time(partial(bayesnet.read, path), repeats), theirs)


def random_cases(net):
    """Draws from the network, each with its own choice of observed variables."""
    draws, rng = net.sample(0, BATCH_SIZE), np.random.default_rng(0)
    count = round(OBSERVED_SHARE * len(draws))
    return [
        {name: draws[name][i] for name in rng.choice(list(draws), count, replace=False).tolist()}
        for i in range(BATCH_SIZE)
    ]


class Peer:
    """The same network in pyAgrum, built in memory because its parser rejects some files."""

    def __init__(self, pyagrum, net):
        self.net, self.bn = net, pyagrum.BayesNet()
        for name, variable in net.variables.items():
            self.bn.add(pyagrum.LabelizedVariable(name, "", list(variable.states)))
        for name, variable in net.variables.items():
            for parent in reversed(variable.parents):
                self.bn.addArc(parent, name)
            self.bn.cpt(name).fillWith(variable.table.ravel().tolist())
        engines = (pyagrum.LazyPropagation, pyagrum.ShaferShenoyInference)
        threads = {1, pyagrum.getNumberOfLogicalProcessors()}
        self.settings = list(itertools.product(engines, threads, (False, True)))

    def best_time(self, cases, repeats):
        """The time at its best exact engine and thread count, kept or made anew for each case."""
        trial = cases[:TRIAL_CASES]
        best = min(self.settings, key=lambda s: best_time(partial(self.answer, trial, *s), 1))
        engine = self.answer(cases[:1], *best)
        for name, marginal in self.net.marginals(cases[0]).items():
            theirs = engine.posterior(name).toarray()
            np.testing.assert_allclose(list(marginal.values()), theirs, rtol=0, atol=1e-9)
        return best_time(partial(self.answer, cases, *best), repeats)

    def answer(self, cases, make_engine, threads, keep_engine):
        engine = None
        for case in cases:
            if engine is None or not keep_engine:
                engine = make_engine(self.bn)
                engine.setNumberOfThreads(threads)
            engine.setEvidence(case)
            engine.makeInference()
            for node in range(self.bn.size()):
                engine.posterior(node)
        return engine
