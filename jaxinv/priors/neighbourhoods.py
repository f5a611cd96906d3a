"""Reads a neighbourhood system, in any of its usual forms, as weighted edges."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from jaxinv.operators.explicit import HostMatrix
from jaxinv.support.checks import Shape


def grid_offsets(neighbours: int, shape: Shape) -> tuple[tuple[int, ...], ...]:
    """Where half of a pixel's neighbours lie; the others are opposite."""
    around = np.indices((3,) * len(shape)).reshape(len(shape), -1).T - 1
    ahead = around[len(around) // 2 + 1 :]
    if neighbours == 2 * len(shape):
        ahead = ahead[np.abs(ahead).sum(1) == 1]
    elif neighbours != 2 * len(ahead):
        counts = " or ".join(map(str, sorted({2 * len(shape), 2 * len(ahead)})))
        raise ValueError(f"`neighbours` must be {counts} for the shape {shape}, not {neighbours}.")
    return tuple(map(tuple, ahead.tolist()))


def _from_graph(graph: Any) -> HostMatrix:
    import networkx as nx

    try:
        nodes = sorted(graph)
    except TypeError:
        nodes = list(graph)
    return nx.to_scipy_sparse_array(graph, nodes, dtype=float)


def _from_lists(lists: Sequence | Mapping) -> HostMatrix:
    size = len(lists)
    if isinstance(lists, Mapping) and set(lists) != set(range(size)):
        raise ValueError(f"The keys of `neighbours` must be all the sites, 0 to {size - 1}.")
    rows = [lists[site] for site in range(size)]
    others = np.array([other for row in rows for other in row])
    if others.size and (others.dtype.kind not in "iu" or others.min() < 0 or others.max() >= size):
        raise ValueError(
            f"The lists in `neighbours` must hold sites, from 0 to {size - 1}. "
            "Give an adjacency matrix as a NumPy or SciPy array."
        )
    weights = [row[other] if isinstance(row, Mapping) else 1 for row in rows for other in row]
    sites = np.repeat(np.arange(size), [len(row) for row in rows])
    matrix = scipy.sparse.csr_array((weights, (sites, others.astype(int))), (size, size), float)
    if matrix.nnz < others.size:
        raise ValueError(
            "A list in `neighbours` names a site twice. "
            "Give an adjacency matrix as a NumPy or SciPy array."
        )
    return matrix


def _adjacency_matrix(neighbours: Any) -> HostMatrix:
    if hasattr(neighbours, "adjacency"):
        return _from_graph(neighbours)
    if isinstance(neighbours, Mapping | Sequence) and not scipy.sparse.issparse(neighbours):
        try:
            return _from_lists(neighbours)
        except TypeError:
            pass
    elif np.ndim(neighbours) == 2:
        if neighbours.shape[0] != neighbours.shape[1]:
            raise ValueError(f"`neighbours` must be a square matrix, not {neighbours.shape}.")
        return scipy.sparse.csr_array(neighbours, dtype=float, copy=True)
    raise TypeError(
        "`neighbours` must be a count such as 4 or 8, a list of each site's neighbours, "
        "an adjacency matrix or a networkx graph."
    )


def weighted_edges(neighbours: Any) -> tuple[np.ndarray, np.ndarray, int]:
    """Rows (i, j) with i < j, their weights, and the number of sites."""
    matrix = _adjacency_matrix(neighbours)
    matrix.eliminate_zeros()
    if not np.all((matrix.data > 0) & (matrix.data < math.inf)):
        raise ValueError("The weights in `neighbours` must be finite, and not negative.")
    if not matrix.nnz:
        raise ValueError("`neighbours` joins no sites at all.")
    if (loops := np.flatnonzero(matrix.diagonal())).size:
        raise ValueError(f"In `neighbours`, site {loops[0]} is its own neighbour, as none may be.")
    one_sided = (matrix - matrix.T > 1e-6 * matrix).nonzero()
    if one_sided[0].size:
        i, j = one_sided[0][0], one_sided[1][0]
        raise ValueError(
            f"`neighbours` must be symmetric, but site {i} has {j} as a neighbour with weight "
            f"{matrix[i, j]:g}, and {j} has {i} with weight {matrix[j, i]:g}."
        )
    pairs = scipy.sparse.triu(matrix, format="coo")
    return np.stack([pairs.row, pairs.col], 1), pairs.data, matrix.shape[0]
