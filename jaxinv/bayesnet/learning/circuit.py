"""Bucket elimination of each case's own missing variables, compiled into sparse matrices.

A batch query gives every case the full buckets. Fitting visits the same cases hundreds of times,
so it pays to slice each case's known states out once, which leaves buckets smaller by orders of
magnitude. The result is an arithmetic circuit, whose derivatives are the expected counts
(Darwiche, 2003).
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..cases import Cases
from ..columns import MISSING
from ..variable import Variables
from .parameters import Parameters

_LOWEST = np.finfo(float).min


class TooLargeError(Exception):
    """The circuit would pass its limit."""


class _Factor(NamedTuple):
    """A table, likelihood or message in several cases, each with its own missing variables."""

    source: slice  # of the circuit's values
    cases: np.ndarray
    starts: np.ndarray  # where in the source each case's first entry lies
    strides: dict[str, np.ndarray]  # 0 in the cases where it does not depend on the variable


class _Step(NamedTuple):
    """One variable's bucket in all cases that miss it."""

    states: int
    sources: np.ndarray  # the values that it reads
    terms: sparse.csr_array  # which of them each entry of the product multiplies
    transposed: sparse.csc_array
    messages: slice  # the values that it writes


class Circuit:
    """The cases' likelihood as a function of the tables.

    Its values are the logarithms of the tables, then of likelihood evidence and of messages.
    """

    def __init__(
        self,
        variables: Variables,
        parameters: Parameters,
        order: Sequence[str],
        cases: Cases,
        repeats: np.ndarray,
        counted: Mapping[str, np.ndarray],
        limit: float,
    ) -> None:
        """`counted` marks the cases in which each table takes part; `limit` bounds the terms."""
        self.terms, self._limit, self._size = 0, limit, parameters.size
        self._sizes = {name: len(variables[name].states) for name in order}
        self._rank = {name: rank for rank, name in enumerate(order)}
        self._waiting: dict[str, list[_Factor]] = {name: [] for name in order}
        self._finished: list[tuple[np.ndarray, np.ndarray]] = []
        self._constants: list[tuple[slice, np.ndarray]] = []
        for name, variable in variables.items():
            self._add_table(variable.family, parameters, cases, np.flatnonzero(counted[name]))
        for name in cases.codes:
            self._add_likelihoods(name, cases)
        self._steps = [self._compile(name) for name in order if self._waiting[name]]
        roots, numbers = map(np.concatenate, zip(*self._finished, strict=True))
        flow = np.bincount(roots, repeats[numbers])
        self._roots = np.flatnonzero(flow)
        self._repeats = flow[self._roots]
        del self._finished, self._waiting

    @property
    def nbytes(self) -> int:
        """The memory that it holds between uses."""
        held = [self._roots, self._repeats]
        for step in self._steps:
            held += [step.sources, step.terms.data, step.terms.indices, step.terms.indptr]
        return sum(array.nbytes for array in held)

    def counts(
        self, log_tables: np.ndarray, rng: np.random.Generator | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood and the expected counts or, with `rng`, those of one completion.

        Each column of `log_tables` is one set of tables, and gets its own answer.
        """
        size, width = log_tables.shape
        values = np.empty((self._size, width))
        values[:size] = log_tables
        for where, constants in self._constants:
            values[where] = constants[:, None]
        products = []
        for step in self._steps:
            product = (step.terms @ values.take(step.sources, 0)).reshape(step.states, -1)
            peak = product.max(0, initial=_LOWEST)
            product -= peak
            total = np.exp(product, out=product).sum(0)
            with np.errstate(divide="ignore"):
                values[step.messages] = (peak + np.log(total)).reshape(-1, width)
            products.append((product, np.maximum(total, 1)))  # below 1 it is 0, and nothing flows

        flow = np.zeros_like(values)  # the number of cases that use each value
        flow[self._roots] = self._repeats[:, None]
        for step, (product, total) in zip(self._steps[::-1], products[::-1], strict=True):
            arriving = flow[step.messages].ravel()
            if rng is None:
                product *= arriving / total
            else:
                used = np.flatnonzero(arriving)
                conditional = product[:, used] / total[used]
                product[:] = 0
                product[:, used] = rng.multinomial(arriving[used].astype(int), conditional.T).T
            flow[step.sources] += step.transposed @ product.reshape(-1, width)
        return self._repeats @ values[self._roots], flow[:size]

    def _allocate(self, size: int) -> slice:
        self._size += size
        return slice(self._size - size, self._size)

    def _add_table(
        self, family: Sequence[str], parameters: Parameters, cases: Cases, numbers: np.ndarray
    ) -> None:
        starts, strides, stride = np.zeros(len(numbers), int), {}, 1
        for name, size in zip(family[::-1], parameters.shapes[family[-1]][::-1], strict=True):
            codes = cases.codes[name][numbers].astype(int)
            starts += stride * np.maximum(codes, 0)
            strides[name] = stride * (codes < 0)
            stride *= size
        self._deliver(_Factor(parameters.slices[family[-1]], numbers, starts, strides))

    def _add_likelihoods(self, name: str, cases: Cases) -> None:
        if len(numbers := np.flatnonzero(cases.codes[name] < MISSING)):
            weights = cases.weights(name, cases.codes[name][numbers])
            with np.errstate(divide="ignore"):
                self._constants.append((self._allocate(weights.size), np.log(weights).ravel()))
            strides = {name: np.full(len(numbers), len(numbers))}
            self._deliver(
                _Factor(self._constants[-1][0], numbers, np.arange(len(numbers)), strides)
            )

    def _deliver(self, factor: _Factor) -> None:
        """In each case, to the first variable that it depends on; without one it is finished."""
        strides = {name: stride for name, stride in factor.strides.items() if stride.any()}
        left = np.ones(len(factor.cases), bool)
        for name in sorted(strides, key=self._rank.__getitem__):
            here = np.flatnonzero(left & (strides[name] > 0))
            if len(here):
                left[here] = False
                own = {other: stride[here] for other, stride in strides.items()}
                part = _Factor(factor.source, factor.cases[here], factor.starts[here], own)
                self._waiting[name].append(part)
            del strides[name]
        self._finished.append((factor.source.start + factor.starts[left], factor.cases[left]))

    def _compile(self, name: str) -> _Step:
        """Multiply the factors that wait for `name`, and send on the sum over its states."""
        factors, states = self._waiting.pop(name), self._sizes[name]
        cases, owners = np.unique(np.concatenate([f.cases for f in factors]), return_inverse=True)
        reads = {
            other: np.concatenate([f.strides.get(other, 0 * f.starts) for f in factors])
            for other in dict.fromkeys(other for f in factors for other in f.strides)
        }
        radices = {
            other: np.where(np.bincount(owners, stride) > 0, self._sizes[other], 1)
            for other, stride in reads.items()
            if other != name
        }
        lengths, writes = np.ones(len(cases)), {}  # floats, since a hopeless size overflows
        for other, radix in radices.items():
            writes[other] = (lengths * (radix > 1)).astype(int)
            lengths *= radix
            self._require(states * lengths.max())
        self._require(terms := states * lengths[owners].sum())
        self.terms += int(terms)
        starts, length = (lengths.cumsum() - lengths).astype(int), int(lengths.sum())

        # Spread each factor over its case's separator, one variable at a time.
        rows, spread = starts[owners], np.arange(len(owners))
        columns = np.concatenate([f.source.start + f.starts for f in factors])
        for other, radix in radices.items():
            wide = np.flatnonzero(radix[owners][spread] > 1)
            digits, copied = np.arange(1, self._sizes[other])[:, None], spread[wide]
            rows = np.append(rows, rows[wide] + digits * writes[other][owners[copied]])
            columns = np.append(columns, columns[wide] + digits * reads[other][copied])
            spread = np.append(spread, np.tile(copied, len(digits)))
        digits = np.arange(states)[:, None]
        rows, columns = rows + digits * length, columns + digits * reads[name][spread]

        messages = self._allocate(length)
        self._deliver(_Factor(messages, cases, starts, writes))
        sources, matrix = _incidence(rows.ravel(), columns.ravel(), states * length)
        return _Step(states, sources, matrix, matrix.T, messages)

    def _require(self, terms: float) -> None:
        if self.terms + terms > self._limit:
            raise TooLargeError


def _incidence(
    rows: np.ndarray, columns: np.ndarray, height: int
) -> tuple[np.ndarray, sparse.csr_array]:
    """The columns in use, and over those a matrix with ones at the given places."""
    used = np.zeros(columns.max() + 1, bool)
    used[columns] = True
    sources, renumbered = np.flatnonzero(used), np.empty(len(used), np.int32)
    renumbered[sources] = np.arange(len(sources))
    places = (rows.astype(np.int32), renumbered[columns])
    ones = np.ones(len(rows), np.int8)  # the smallest type, since circuits are kept
    return sources, sparse.csr_array((ones, places), (height, len(sources)))
