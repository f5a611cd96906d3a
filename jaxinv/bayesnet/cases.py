"""Many cases, checked against a network and kept as one small integer for each cell."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from .columns import MISSING, Column, Columns, compact, tabulate
from .evidence import Batch, Case, is_traced, observation
from .spelling import spell
from .variable import Variable, Variables, find

_READ_AS_NAN = {"None", "NA", "N/A", "n/a", "NULL", "null", "NaN", "nan"}  # by pandas.read_csv


@dataclass(frozen=True)
class Cases:
    """A code is a state's index, MISSING, or below that a likelihood counted from the end."""

    count: int
    codes: dict[str, np.ndarray]
    likelihoods: dict[str, np.ndarray]  # shaped (states, distinct likelihoods)
    where: Callable[[int], str] = "case {}".format
    doubt: str = ""  # why the cells may not be what their file held

    def take(self, rows: np.ndarray | slice) -> "Cases":
        """Some of the cases."""
        codes = {name: column[rows] for name, column in self.codes.items()}
        count = len(range(self.count)[rows] if isinstance(rows, slice) else rows)
        return Cases(count, codes, self.likelihoods)

    def weights(self, name: str, codes: np.ndarray) -> np.ndarray:
        """The evidence that `codes` stand for, shaped (states, codes)."""
        likelihoods, uncertain = self.likelihoods[name], codes < MISSING
        weights = ((np.arange(len(likelihoods))[:, None] == codes) | (codes < 0)).astype(float)
        if likelihoods.size:
            weights[:, uncertain] = likelihoods[:, codes[uncertain] - MISSING]
        return weights

    def case(self, number: int) -> Case:
        """One of the cases."""
        return {
            name: code if code >= 0 else self.likelihoods[name][:, code - MISSING]
            for name, column in self.codes.items()
            if (code := int(column[number])) != MISSING
        }

    def batch(self, sliced: Collection[str] = ()) -> Batch:
        """The cases for one elimination. All must know the states of the `sliced` variables."""
        batch = Batch({}, {})
        for name, codes in self.codes.items():
            if name in sliced and len(self.likelihoods[name]) > 1:
                batch.states[name] = codes
            elif (codes != MISSING).any():
                batch.weights[name] = self.weights(name, codes)
        return batch

    def distinct(self) -> tuple["Cases", np.ndarray]:
        """The distinct cases, and how often each occurs."""
        order, starts = self._runs(list(self.codes.values()))
        return self.take(order[starts]), np.diff(starts, append=self.count)

    def patterns(self) -> list[np.ndarray]:
        """The numbers of the cases, grouped by which variables are known and which uncertain."""
        order, starts = self._runs([codes.clip(MISSING - 1, 0) for codes in self.codes.values()])
        return np.split(order, starts)[1:]

    def _runs(self, keys: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """An order that brings equal cases together, and where each run of them starts."""
        order = np.lexsort(keys) if keys else np.arange(self.count)
        new = np.arange(self.count) == 0
        for key in keys:
            ordered = key[order]
            new[1:] |= ordered[1:] != ordered[:-1]
        return order, np.flatnonzero(new)


def parse_cases(variables: Variables, cases: Any) -> Cases:
    """Check the cases; an error says which is at fault."""
    columns, codes, likelihoods, doubt = tabulate(cases), {}, {}, ""
    for name, column in columns.named(variables).items():
        if not (used := column.codes != MISSING).any() and name not in variables:
            continue  # as a separator at the end of each line leaves
        try:
            variable = find(variables, name)
        except ValueError as error:
            raise ValueError(f"{columns.where(int(used.argmax()))}: {error}") from None
        codes[name], likelihoods[name] = _parse_column(variable, column, columns)
        if columns.labels is not None:
            doubt = doubt or _lost_state(variable, column)
    return Cases(columns.count, codes, likelihoods, columns.where, doubt)


def _parse_column(
    variable: Variable, column: Column, columns: Columns
) -> tuple[np.ndarray, np.ndarray]:
    recoded, likelihoods = np.full(len(column.cells) + 1, MISSING), []
    states = set(variable.states)
    for code, cell in enumerate(column.cells):
        if column.categorical and code not in column.codes:
            continue
        if isinstance(cell, str) and cell not in states:
            cell = spell(cell)
        try:
            if is_traced([value := observation(variable, cell)]):
                raise TypeError("traced evidence works only in log_evidence")
        except (ValueError, TypeError) as error:
            raise type(error)(f"{columns.where(column.first(code))}: {error}") from None
        if not isinstance(value, int):
            likelihoods.append(value)
            value = MISSING - len(likelihoods)
        recoded[code] = value
    stacked = np.reshape(likelihoods[::-1], (-1, len(variable.states))).T
    return compact(recoded)[column.codes], stacked


def _lost_state(variable: Variable, column: Column) -> str:
    """A warning if pandas seems to have read one of the states as a gap."""
    suspects = _READ_AS_NAN.intersection(variable.states)
    lost = suspects - {cell for cell in column.cells if isinstance(cell, str)}
    if not (lost and column.cells and MISSING in column.codes):
        return ""
    return (
        f"column {variable.name!r} has gaps but never the state {min(lost)!r}, which pandas reads "
        "as a gap; read the file with keep_default_na=False or, if the gaps are real, make the "
        "column categorical with that state among its categories"
    )
