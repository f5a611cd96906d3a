"""The orders in which tools list a UAI table. No file names its own, but its layout shows it."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..names import unknown
from ..variable import ROW_SUM_TOLERANCE
from .draft import at_line

_ROUNDED_SUM = 0.05  # pgmpy may be asked to round to two decimals
_PYAGRUM_LAYOUT = re.compile(r"BAYES\n\d+\n(?:\d+ )++\n\d+\n(?:(?:\d+ )++  # .*\n)++\n")
_PGMPY_LAYOUT = re.compile(r"BAYES\n(?:\d++(?: \d++)*+\n)++(?:\n\d++\n\S++(?: \S++)*+)++")
# From the numbers as listed to an array whose axes follow the scope.
_DIALECTS: dict[str, Callable[[np.ndarray, Sequence[int]], np.ndarray]] = {
    "standard": lambda listed, shape: listed.reshape(shape),
    "pgmpy": lambda listed, shape: listed.reshape(shape, order="F"),
    "pyagrum": lambda listed, shape: listed.reshape(-1, shape[-1]).reshape(shape, order="F"),
}


class Listed(NamedTuple):
    """A table as the file has it."""

    line: int
    shape: Sequence[int]  # of its scope
    numbers: Sequence[float]


def arrange(tables: Sequence[Listed], text: str, dialect: str | None) -> list[np.ndarray]:
    """The tables in the order of `dialect` or, without one, in the order that is certain."""
    if dialect is not None and dialect not in _DIALECTS:
        raise ValueError(unknown(dialect, _DIALECTS, "a dialect of UAI"))
    readings = {
        name: [shaped(np.array(table.numbers), table.shape) for table in tables]
        for name, shaped in _DIALECTS.items()
    }
    return readings[dialect or _recognise(readings, [table.line for table in tables], text)]


def _recognise(readings: dict[str, list[np.ndarray]], lines: list[int], text: str) -> str:
    def differing(dialect: str) -> list[int]:
        pairs = zip(lines, readings["standard"], readings[dialect], strict=True)
        return [line for line, a, b in pairs if not np.array_equal(a, b, equal_nan=True)]

    def excess(dialect: str) -> float:
        return max(abs(table.sum(-1) - 1).max() for table in readings[dialect])

    def refusal(dialect: str, sign: str) -> ValueError:
        cure = f"pass dialect={dialect!r} if that tool wrote it, or else dialect='standard'"
        return at_line(differing(dialect)[0], f"this table's order is in doubt: {sign}; {cure}")

    if _PYAGRUM_LAYOUT.match(text) and differing("pyagrum"):
        raise refusal("pyagrum", "the file looks like pyAgrum's, whose first parent varies fastest")
    if not differing("pgmpy"):
        return "standard"
    standard, pgmpy = excess("standard"), excess("pgmpy")
    if _PGMPY_LAYOUT.fullmatch(text):
        if (standard <= _ROUNDED_SUM) == (pgmpy <= _ROUNDED_SUM):
            raise refusal("pgmpy", "the file looks like pgmpy's, whose child varies slowest")
        return "pgmpy" if pgmpy < standard else "standard"
    if standard > ROW_SUM_TOLERANCE and pgmpy < min(standard, _ROUNDED_SUM):
        raise refusal("pgmpy", "its rows sum to 1 only if the child varies slowest, as in pgmpy")
    return "standard"
