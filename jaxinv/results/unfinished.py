"""Reads the draws out of a checkpoint of any version, which only its own version can resume."""

from typing import Any

import jax
import numpy as np

from jaxinv.energy.layout import Layout
from jaxinv.results.estimates import CMEstimate
from jaxinv.results.units import as_declared, mapped
from jaxinv.sampling.batches import Batches, moments, stored
from jaxinv.sampling.run import summary_of
from jaxinv.sampling.streaming import Frame, Stream
from jaxinv.statistics.summaries import Summary

_WITHOUT_UNITS = "0.1.0"
"""This version sampled in the user's own units, and saved nothing during warm-up."""


def _summaries(leaves: list[np.ndarray], names: list[str]) -> tuple[dict[str, Summary], int]:
    """The leaves are read from the end, since those of the kernel come first."""
    rest = leaves[:-1]

    def last(count: int, each: int = 1) -> list[Any]:
        taken, rest[-count * each :] = rest[-count * each :], []
        return taken if each == 1 else [taken[i : i + each] for i in range(0, len(taken), each)]

    strides = last(len(names))
    _, _, draws, batch_size, full = last(5)
    streams = [Stream(*parts) for parts in last(len(names), len(Stream._fields))]
    while rest.pop().dtype != np.uint32:  # the chains' states, back to their keys
        pass
    sums, frames = last(len(names), 2), last(len(names), 2)
    summaries = {}
    for name, stride, stream, held, frame in zip(
        names, strides, streams, sums, frames, strict=True
    ):
        batches = stored(Batches(*map(jax.numpy.array, held)), full, stream.sums, stream.squares)
        found = jax.tree.map(np.asarray, moments(batches, full, batch_size, draws))
        counts = stream.counts.sum(0, dtype=np.uint32)
        parts = counts, stream.least, stream.most, stream.kept, int(draws // stride)
        summaries[name] = summary_of(Frame(*frame), found, *parts)
    return summaries, int(draws)


def draws_so_far(run: dict[str, Any], leaves: list[np.ndarray]) -> CMEstimate | None:
    """None if the checkpoint holds no draws of a Markov chain."""
    unknowns, version = run["model or data"][2], run["version of jaxinv"]
    # Each field's name, and whether it is a number and whether complex. Before 0.3.0 there is one.
    fields = run.get("variables", [["x", False, False]])
    names = [name for name, *_ in fields]
    chained = leaves[0].dtype.kind != "i"  # the Gaussian case begins with its count of draws
    if not chained or (version != _WITHOUT_UNITS and not leaves[1]):
        return None
    summaries, draws = _summaries(leaves, sorted([*names, *unknowns, *run["`track`"][1]]))
    if not draws:
        return None
    if version != _WITHOUT_UNITS:
        origins = Layout(tuple(names), tuple(summaries[n].mean.shape for n in names)).split(
            leaves[0]
        )
        for name, unit in zip([*names, *unknowns], leaves[2].tolist(), strict=True):
            summaries[name] = mapped(summaries[name], origins.get(name, np.zeros(())), unit)
    summaries |= {name: as_declared(summaries[name], *kind) for name, *kind in fields}
    x = summaries.pop(names[0])
    return CMEstimate(
        **vars(x),
        method=run["`method`"],
        converged=False,
        message="Not converged: these are a checkpoint's draws, which have not been judged.",
        tracked=summaries,
        region=np.ones(x.mean.shape, bool),
        data=None,
        diagnostics={"draws": float(draws * run["`chains`"])},
        settings={name: run[f"`{name}`"] for name in ("key", "method", "chains", "keep")}
        | {"unknowns": unknowns, "variables": names},
        environment={"versions": {"jaxinv": version, "jax": run["version of JAX"]}},
    )
