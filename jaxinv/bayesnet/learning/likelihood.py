"""The likelihood of any number of cases, in chunks of bounded memory."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from ..cases import Cases
from ..columns import MISSING
from ..plan import make_plan
from ..variable import Variables
from .circuit import Circuit, TooLargeError
from .parameters import Parameters

_CHUNK_CASES, _CHUNK_TERMS = 2**14, 2**22  # enough to hide Python's cost for each bucket
_BYTES_PER_TERM = 160  # at the peak of compiling, or of a pass with a sampler's chains
_CACHED_SHARE = 1 / 4  # of the memory limit; circuits beyond it are compiled for every pass


class Likelihood:
    """Counts for the tables of `variables`, from cases with or without gaps.

    A variable with no evidence on it or below it is barren in that case, and is not counted.
    Imputing it would move no optimum and no posterior, and would slow the way to both.
    """

    def __init__(
        self, variables: Variables, parents_first: Sequence[str], cases: Cases, memory_limit: float
    ) -> None:
        self.variables, self.parameters = variables, Parameters(variables)
        self.memory_limit, self._children_first = memory_limit, list(parents_first)[::-1]
        distinct, self._repeats = cases.distinct()
        absent = np.full(distinct.count, MISSING, np.int8)
        codes = dict.fromkeys(variables, absent) | distinct.codes
        self._cases = dataclasses.replace(distinct, codes=codes)
        counted = self._counted(self._cases)
        gaps = [name for name in variables if (counted[name] & (codes[name] < 0)).any()]
        self.complete = not gaps
        self.hidden = [name for name in variables if (codes[name] == MISSING).all()]
        self.uninformed = [name for name in variables if not counted[name].any()]
        plan = make_plan(variables, variables, variables.keys() - gaps)
        lone = [name for name in gaps if name in plan.sliced]
        self._order = [*lone, *plan.order, *plan.buckets[-1].eliminated]
        self._chunks = [slice(i, i + _CHUNK_CASES) for i in range(0, distinct.count, _CHUNK_CASES)]
        self._circuits: dict[int, Circuit] = {}

    def counts(
        self, tables: np.ndarray, rng: np.random.Generator | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `Circuit.counts`, for a vector of tables or one in each column."""
        with np.errstate(divide="ignore"):
            log_tables = np.log(tables).reshape(len(tables), -1)
        total, counts = np.zeros(log_tables.shape[1]), np.zeros_like(log_tables)
        for circuit in self._compiled():
            log_likelihood, found = circuit.counts(log_tables, rng)
            total += log_likelihood
            counts += found
        return total.reshape(tables.shape[1:]), counts.reshape(tables.shape)

    def arcs_seen(self) -> Iterator[tuple[int, int]]:
        """For each arc, in how many cases both ends are known, and in how many it is counted."""
        codes, counted = self._cases.codes, self._counted(self._cases)
        for name, variable in self.variables.items():
            for parent in variable.parents:
                both = (codes[name] >= 0) & (codes[parent] >= 0)
                yield self._repeats[both].sum(), self._repeats[counted[name]].sum()

    def known_counts(self) -> dict[str, np.ndarray]:
        """Each table's counts in the cases that know its whole family."""
        tables = self.parameters.tables(np.zeros(self.parameters.size))
        for name, variable in self.variables.items():
            codes = np.array([self._cases.codes[member] for member in variable.family])
            whole = (codes >= 0).all(axis=0)
            np.add.at(tables[name], tuple(codes[:, whole]), self._repeats[whole])
        return tables

    def release(self) -> None:
        """Free the compiled circuits."""
        self._circuits.clear()

    def _counted(self, cases: Cases) -> dict[str, np.ndarray]:
        counted = {name: codes != MISSING for name, codes in cases.codes.items()}
        for name in self._children_first:
            for parent in self.variables[name].parents:
                counted[parent] |= counted[name]
        return counted

    def _compiled(self) -> Iterator[Circuit]:
        room = _CACHED_SHARE * self.memory_limit
        for i, _ in enumerate(self._chunks):  # which grows when a chunk is halved
            circuit = self._circuits.get(i) or self._compile(i)
            if (room := room - circuit.nbytes) >= 0:
                self._circuits[i] = circuit
            yield circuit

    def _compile(self, i: int) -> Circuit:
        fits = (1 - _CACHED_SHARE) * self.memory_limit / _BYTES_PER_TERM
        while True:
            rows = self._chunks[i]
            cases, repeats = self._cases.take(rows), self._repeats[rows]
            limit = fits if cases.count == 1 else min(fits, _CHUNK_TERMS)
            try:
                counted = self._counted(cases)
                return Circuit(
                    self.variables, self.parameters, self._order, cases, repeats, counted, limit
                )
            except TooLargeError:
                if cases.count == 1:
                    raise ValueError(
                        "summing over the gaps of a single case needs more than the limit of "
                        f"{self.memory_limit / 2**30:.3g} GiB of memory; leave out the cases with "
                        "the most gaps, or raise the network's memory_limit"
                    ) from None
            middle = rows.start + cases.count // 2
            self._chunks[i : i + 1] = slice(rows.start, middle), slice(middle, rows.stop)
