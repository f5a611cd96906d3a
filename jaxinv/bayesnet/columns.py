"""Cases as users hold them, turned into columns of distinct cells."""

import itertools
import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .spelling import is_missing, spell

MISSING = -1
_BLOCK = 2**12  # so that a generator's dictionaries are never all in memory


class Column(NamedTuple):
    """One variable in all cases."""

    cells: Sequence[Any]  # the distinct ones
    codes: np.ndarray  # for each case, a position in `cells` or MISSING
    categorical: bool = False  # whether `cells` were declared, not merely found

    def first(self, code: int) -> int:
        """The first case with this code."""
        return int((self.codes == code).argmax())


@dataclass(frozen=True)
class Columns:
    """Cases whose names and cells have yet to be checked against a network."""

    by_header: list[tuple[Any, Column]]
    count: int
    labels: Any = None  # a DataFrame's index

    def named(self, names: Collection[str]) -> dict[str, Column]:
        """The columns by name, with headers tidied unless they are among `names`."""
        found = {}
        for header, column in self.by_header:
            if (name := header if header in names else spell(header)) in found:
                raise ValueError(f"two columns are called {name!r}")
            found[name] = column
        return found

    def where(self, number: int) -> str:
        """A case, as its owner would look it up."""
        return f"case {number}" if self.labels is None else f"row {self.labels[number]}"


def tabulate(cases: Any) -> Columns:
    """Read a DataFrame, an iterable of dictionaries, or a dictionary of arrays."""
    if isinstance(cases, Columns):
        return cases
    if hasattr(cases, "iloc") and hasattr(cases, "columns"):
        found = [(header, _from_series(series)) for header, series in cases.items()]
        return Columns(found, len(cases), cases.index)
    if isinstance(cases, Mapping) and all(isinstance(c, np.ndarray) for c in cases.values()):
        shapes = {cells.shape for cells in cases.values()}
        if len(shapes) != 1 or len(shape := min(shapes)) != 1:
            raise ValueError(f"columns must be vectors of one length, not shapes {sorted(shapes)}")
        return Columns([(name, _from_cells(cells)) for name, cells in cases.items()], shape[0])
    if isinstance(cases, Mapping | str) or not isinstance(cases, Iterable):
        wanted = "a list of dictionaries, one for each case, or a DataFrame"
        raise TypeError(f"cases must be {wanted}, not {reprlib.repr(cases)}")
    return _from_records(cases)


def compact(codes: np.ndarray) -> np.ndarray:
    """`codes` in the smallest signed type that holds them."""
    return codes.astype(np.min_scalar_type(-1 - int(np.abs(codes).max(initial=0))))


class _Coder:
    """Numbers the distinct cells of a column."""

    def __init__(self) -> None:
        self.cells: list[Any] = []
        self._codes: dict[Any, int] = {None: MISSING}

    def __call__(self, cells: Iterable[Any]) -> np.ndarray:
        seen = self._codes
        codes = [
            seen[cell] if (cell is None or type(cell) is str) and cell in seen else self._code(cell)
            for cell in cells
        ]
        return compact(np.array(codes, dtype=int))

    def _code(self, cell: Any) -> int:
        if is_missing(cell):
            return MISSING
        if type(cell) is str:
            key: Any = cell
        elif isinstance(cell, Collection) and not isinstance(cell, str):
            key = frozenset(cell) if isinstance(cell, set) else len(self.cells)
        else:
            key = (type(cell), cell)  # True equals 1, but names another state
        if key not in self._codes:
            self._codes[key] = len(self.cells)
            self.cells.append(cell)
        return self._codes[key]


def _from_cells(cells: Iterable[Any]) -> Column:
    coder = _Coder()
    return Column(coder.cells, coder(cells))


def _from_series(series: Any) -> Column:
    if categorical := series.dtype == "category":
        codes, distinct = series.cat.codes.to_numpy(), series.cat.categories
    elif series.dtype == object:  # may hold findings, which pandas cannot hash
        return _from_cells(series)
    else:
        codes, distinct = series.factorize()
    column = _from_cells(distinct.array)
    return Column(column.cells, compact(np.append(column.codes, MISSING))[codes], categorical)


def _from_records(cases: Iterable[Any]) -> Columns:
    coders: dict[Any, _Coder] = {}
    blocks: dict[Any, list[np.ndarray]] = {}
    count, remaining = 0, iter(cases)
    while block := list(itertools.islice(remaining, _BLOCK)):
        for number, case in enumerate(block, count):
            if not isinstance(case, dict | Mapping | None):
                cause = f"evidence must be {{variable: state}}, not {reprlib.repr(case)}"
                raise TypeError(f"case {number}: {cause}")
        block = [case or {} for case in block]
        for name in dict.fromkeys(itertools.chain.from_iterable(block)):
            if name not in coders:
                coders[name], blocks[name] = _Coder(), [np.full(count, MISSING, np.int8)]
        for name, coder in coders.items():
            blocks[name].append(coder([case.get(name) for case in block]))
        count += len(block)
    columns = [(name, Column(coders[name].cells, np.concatenate(blocks[name]))) for name in coders]
    return Columns(columns, count)
