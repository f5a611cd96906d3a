"""Variables from arcs alone, with the states that the cases show."""

import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import networkx as nx

from .columns import Column, Columns
from .names import distinct_names, unknown
from .spelling import is_literal, meaning, spell
from .variable import Variable

Arcs: TypeAlias = Iterable[tuple[str, str]] | nx.DiGraph


def variables_from(
    arcs: Arcs, columns: Columns, states: Mapping[str, Sequence[str]]
) -> list[Variable]:
    """Variables with uniform tables, whose parents come in the order of the arcs."""
    graph = nx.DiGraph(arcs if isinstance(arcs, nx.DiGraph) else [_arc(arc) for arc in arcs])
    graph.add_nodes_from(states)
    variables, headers = [], list(map(str, columns.by_name))
    for name in distinct_names(graph, "the names of variables"):
        if name not in states and name not in columns.by_name:
            cause = unknown(name, headers, "a column of the cases")
            raise ValueError(f"{cause} (a hidden variable needs states={{{name!r}: [...]}})")
        listed = states[name] if name in states else _states(name, columns.by_name[name], columns)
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
    found: dict[Any, str] = {}
    for code, cell in enumerate(column.cells):
        if isinstance(cell, Collection) and not isinstance(cell, str):
            continue  # a finding or a likelihood
        state = spell(cell)
        twin = found.setdefault(meaning(state), state)
        if twin != state and not is_literal(cell):
            raise ValueError(
                f"{columns.where(column.first(code))}: {state!r} and {twin!r} look like one state "
                f"of {name!r}; spell them alike or, if they are two, {cure}"
            )
    if not found:
        raise ValueError(f"no case gives a state of {name!r}; {cure}")
    return [found[key] for key in sorted(found, key=lambda key: (isinstance(key, str), key))]
