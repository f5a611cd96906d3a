"""Variables from arcs alone, with the states that the cases show."""

import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import networkx as nx

from .columns import MISSING, Column, Columns
from .names import distinct_names, unknown
from .spelling import is_literal, meaning, spell
from .variable import Variable

_MANY_STATES = 100  # more, with under two cases each, are measurements or identifiers
_GAP_MARKS = {"?", "", "na", "n/a", "nan", "null"}  # as `meaning` leaves them

type Arcs = Iterable[tuple[str, str]] | nx.DiGraph


def variables_from(
    arcs: Arcs, columns: Columns, states: Mapping[str, Sequence[str]]
) -> list[Variable]:
    """Variables with uniform tables, whose parents come in the order of the arcs."""
    graph = nx.DiGraph(arcs if isinstance(arcs, nx.DiGraph) else [_arc(arc) for arc in arcs])
    graph.add_nodes_from(states)
    variables, named = [], columns.named(graph)
    for name in distinct_names(graph, "the names of variables"):
        if name not in states and name not in named:
            cause = unknown(name, named, "a column of the cases")
            raise ValueError(f"{cause} (a hidden variable needs states={{{name!r}: [...]}})")
        listed = states[name] if name in states else _states(name, named[name], columns)
        uniform = {...: [1] * len(listed)} if isinstance(listed, Collection) else None
        variables.append(Variable(name, listed, uniform, parents=list(graph.predecessors(name))))
    return variables


def _arc(arc: Any) -> tuple[str, str]:
    if not (isinstance(arc, tuple | list) and len(arc) == 2):
        raise TypeError(f"an arc must be a pair (parent, child), not {reprlib.repr(arc)}")
    return arc[0], arc[1]


def _states(name: str, column: Column, columns: Columns) -> list[str]:
    """A categorical column's own; otherwise those that occur, numbers in numerical order."""
    cure = f"pass states={{{name!r}: [...]}}"
    if column.categorical and column.cells:
        return list(map(spell, column.cells))
    codes: dict[Any, int] = {}  # of the first cell with each meaning

    def doubt(code: int, cause: str) -> ValueError:
        cell = (
            f"{columns.where(column.first(code))}: {str(column.cells[code])!r} in column {name!r}"
        )
        return ValueError(f"{cell} {cause} or, if it is a state of its own, {cure}")

    for code, cell in enumerate(column.cells):
        if isinstance(cell, Collection) and not isinstance(cell, str):
            continue  # a finding or a likelihood
        if (key := meaning(spell(cell))) in _GAP_MARKS:
            raise doubt(code, "looks like a gap; make it NaN or None")
        twin = spell(column.cells[codes.setdefault(key, code)])
        if twin != spell(cell) and not is_literal(cell):
            raise doubt(code, f"looks like {twin!r}; spell them alike")
    if not codes:
        raise ValueError(f"no case gives a state of {name!r}; {cure}")
    if len(codes) > max(_MANY_STATES, (column.codes != MISSING).sum() / 2):
        cause = f"column {name!r} has {len(codes):,} values, too many for its cases"
        raise ValueError(f"{cause}; bin them, as pandas.cut does, or {cure}")
    words = [code for key, code in codes.items() if not _is_value(key)]
    if len(words) == 1 and len(codes) > 2 and (column.codes == words[0]).sum() == 1:
        raise doubt(words[0], "is the only text among its values, as a unit or a total is; drop it")
    ordered = sorted(codes, key=lambda key: (isinstance(key, str), key))
    return [spell(column.cells[codes[key]]) for key in ordered]


def _is_value(key: Decimal | str) -> bool:
    return isinstance(key, Decimal) or key in ("true", "false")
