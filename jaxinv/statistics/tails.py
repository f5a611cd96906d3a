"""Finds the elements whose posterior has tails too heavy for a mean or a variance."""

import dataclasses

import numpy as np
import scipy.sparse

from jaxinv.energy import propriety
from jaxinv.energy.terms import Energy, Term, is_bound
from jaxinv.operators.explicit import HostMatrix, stored_matrix
from jaxinv.statistics.summaries import Summary

_NO_MEAN, _NO_VARIANCE = 2, 3
"""A density that falls no faster than this power of x lacks that moment."""


def _row_tails(term: Term) -> np.ndarray:
    """The power at which the density falls along each output that enters the term."""
    weight = 1 if term.weight is None else np.asarray(term.weight)
    shape = term.operator.output_shape
    kept = np.broadcast_to(propriety.counted(term), shape)
    with np.errstate(invalid="ignore"):
        return np.broadcast_to(weight * np.asarray(term.potential.tail, float), shape)[kept]


def _is_heavy(term: Term) -> bool:
    return (
        bool(np.isfinite(np.asarray(term.potential.tail)).all())
        and not term.operator.complex_output
    )


def _peeled(rows: HostMatrix, row_tails: np.ndarray) -> np.ndarray:
    """Tails from moving one unknown, or a branch that hangs on the rest by a single row.

    An unknown in just one row can be integrated out with that row. It is then the sum of that
    row's own variable and of the row's other unknowns, and has the heaviest of their tails.
    """
    rows = scipy.sparse.csr_array(rows != 0)
    tails, degrees = rows.T @ row_tails, np.bincount(rows.indices, minlength=rows.shape[1])
    columns = rows.tocsc()
    leaves, peeled = np.flatnonzero(degrees == 1).tolist(), []
    removed: set[int] = set()
    for leaf in leaves:  # the list grows as we go
        own = columns.indices[columns.indptr[leaf] : columns.indptr[leaf + 1]].tolist()
        for row in set(own) - removed:
            members = rows.indices[rows.indptr[row] : rows.indptr[row + 1]]
            removed.add(row)
            peeled.append((leaf, row, members))
            degrees[members] -= 1
            leaves += members[degrees[members] == 1].tolist()
    for leaf, row, members in reversed(peeled):
        tails[leaf] = min(row_tails[row], tails[members].min())
    return np.where(tails > 0, tails, np.inf)


def _lone_rows(light: np.ndarray, heavy: np.ndarray, row_tails: np.ndarray) -> np.ndarray:
    """Tails from every direction that no light row sees, and just one heavy row does."""
    tails = np.full(heavy.shape[1], np.inf)
    free = propriety.exact_null_space(light)
    if free.size and len(heavy) >= free.shape[1]:
        free = np.linalg.qr(free)[0]
        seen = heavy / np.abs(heavy).max(1, keepdims=True, initial=1e-300) @ free
        moves = np.linalg.pinv(seen)
        for row in np.flatnonzero(np.einsum("ij,ji->i", seen, moves) > 1 - 1e-11):
            direction = np.abs(free @ moves[:, row])
            moved = direction > 1e-8 * direction.max()
            tails[moved] = np.minimum(tails[moved], row_tails[row])
    return tails


def marginal_tails(energy: Energy) -> np.ndarray:
    """For each unknown, a power of x that its density falls no faster than, or infinity."""
    tails = np.full(energy.size, np.inf)
    terms = energy.without(is_bound)
    heavy, light = terms.only(_is_heavy).terms, terms.without(_is_heavy).terms
    if not heavy or not all(term.operator.linear for term in terms.terms):
        return tails.reshape(energy.shape)
    below, above = propriety.host_bounds(energy)
    if propriety.is_small(energy) and not (below | above).any():
        none = np.zeros((0, energy.size))
        rows = (
            np.concatenate([none, *map(propriety.counted_rows, part)]) for part in (light, heavy)
        )
        tails = _lone_rows(*rows, np.concatenate(list(map(_row_tails, heavy))))  # type: ignore[call-arg]
    hidden = propriety.unseen(light, ~(below & above))
    matrices = [stored_matrix(term.operator) if hidden.any() else None for term in heavy]
    stored = [(t, m) for t, m in zip(heavy, matrices, strict=True) if m is not None]
    hidden = propriety.unseen(
        (t for t, m in zip(heavy, matrices, strict=True) if m is None), hidden
    )
    if (sites := np.flatnonzero(hidden)).size and stored:
        blocks = [
            scipy.sparse.csr_array(m)[propriety.counted_outputs(t)][:, sites] for t, m in stored
        ]
        row_tails = np.concatenate([_row_tails(term) for term, _ in stored])
        tails[sites] = np.minimum(tails[sites], _peeled(scipy.sparse.vstack(blocks), row_tails))
    return tails.reshape(energy.shape)


def without_missing_moments(
    summary: Summary, tails: np.ndarray, name: str = "x"
) -> tuple[Summary, str | None]:
    """The summary with NaN for what does not exist, and words for that if there is any."""
    no_mean, no_variance = tails <= _NO_MEAN, tails <= _NO_VARIANCE
    if not no_variance.any():
        return summary, None
    lacking = no_mean if no_mean.any() else no_variance
    words = (
        f"{lacking.sum()} elements (the first is {name}{np.argwhere(lacking)[0].tolist()}) have "
        f"no posterior {'mean' if no_mean.any() else 'variance'}, as only a heavy-tailed term "
        "holds them, so NaN stands for it. Use `quantile(0.5)` and `interval()`, which do exist"
    )
    mean = np.where(no_mean, np.nan, summary.mean)
    std, mcse = np.where(no_variance, np.nan, [summary.std, summary.mcse])
    return dataclasses.replace(summary, mean=mean, std=std, mcse=mcse), words
