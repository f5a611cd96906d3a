"""A variable as users declare it, and the checked table made from that declaration."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from .names import distinct_names, unknown
from .spelling import meaning, spell

ROW_SUM_TOLERANCE = 2e-3  # admits rows rounded like 0.333 0.333 0.333

Row = tuple[str, ...]


class VariableError(ValueError):
    """A fault in one variable. File readers find its line from `variable` and `row`."""

    def __init__(self, message: str, variable: str = "", row: Row | None = None) -> None:
        super().__init__(message)
        self.variable, self.row = variable, row


@dataclass(frozen=True, eq=False)
class Variable:
    """A named variable with exclusive `states` and the `table` P(variable | parents).

    `table` is one of:

    - an array with one axis per parent and the variable's own states last, or the same numbers
      as a list of rows or as one flat list, the last parent changing fastest;
    - a dictionary from the parents' states to a row, where the key `...` stands for all others;
      such a row, or a root's only one, may be `{state: p}`;
    - for a deterministic variable, a list of the state that each row leads to.
    """

    name: str
    states: Sequence[str]
    table: Any = field(repr=False)
    _: KW_ONLY
    parents: Sequence[str] = ()

    def __post_init__(self) -> None:
        distinct_names([self.name], "the names of variables")
        if isinstance(self.states, str):
            raise TypeError(f"the states of {self.name!r} must be a list, not one string")
        for part in ("states", "parents"):
            names, what = getattr(self, part), f"the {part} of {self.name!r}"
            if isinstance(names, set | frozenset):
                raise TypeError(f"{what} must be a list: a set has no order to match the table's")
            object.__setattr__(self, part, distinct_names(names, what))
        if not self.states:
            raise ValueError(f"{self.name!r} has no states")

    @cached_property
    def family(self) -> tuple[str, ...]:
        """The variables along the table's axes."""
        return (*self.parents, self.name)

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {state: index for index, state in enumerate(self.states)}

    @cached_property
    def _by_meaning(self) -> dict[Any, list[str]]:
        spellings: dict[Any, list[str]] = {}
        for state in self.states:
            spellings.setdefault(meaning(state), []).append(state)
        return spellings

    def index(self, state: Any) -> int:
        """The position of `state`. A number or a truth value is the state that is spelled so."""
        if not isinstance(state, str):
            alike = self._by_meaning.get(meaning(spell(state)), []) if state is not None else []
            if len(alike) > 1:
                choices = " or ".join(map(repr, alike))
                raise ValueError(f"{state} could be {choices} of {self.name!r}; give it as text")
            if alike:
                return self._indices[alike[0]]
            if isinstance(state, np.generic):
                state = state.item()
        elif state in self._indices:
            return self._indices[state]
        raise ValueError(unknown(state, self.states, f"a state of {self.name!r}"))

    def in_order(self, by_state: Mapping[str, Any]) -> list[Any]:
        """The numbers of `{state: number}` in the order of the states, with 0 for the absent."""
        by_index = {self.index(state): number for state, number in by_state.items()}
        return [by_index.get(index, 0.0) for index in range(len(self.states))]


Variables = Mapping[str, Variable]


def find(variables: Variables, name: str) -> Variable:
    """The variable called `name`."""
    try:
        return variables[name]
    except KeyError:
        raise ValueError(unknown(name, variables, "a variable of the network")) from None


def ancestral(variables: Variables, names: Set[str]) -> set[str]:
    """`names` and their ancestors. The other variables are barren."""
    found, waiting = set(names), list(names)
    while waiting:
        parents = [name for name in variables[waiting.pop()].parents if name not in found]
        found.update(parents)
        waiting += parents
    return found


def checked_table(variable: Variable, parents: Sequence[Variable], normalise: bool) -> np.ndarray:
    """The variable's table as a read-only float64 array whose rows sum to 1."""
    shape = tuple(len(member.states) for member in (*parents, variable))
    if isinstance(variable.table, Mapping):
        table = _table_from_rows(variable, parents, shape)
    else:
        table = _table_from_array(variable, shape)

    def refuse_rows(faulty: np.ndarray, cause: str) -> None:
        if faulty.any():
            cause = cause.format(total=totals.flat[faulty.argmax()])
            raise _fault(variable, cause, _first_row(faulty, parents))

    totals = table.sum(axis=-1)
    refuse_rows(~(np.isfinite(totals) & (table >= 0).all(axis=-1)), "must be finite and at least 0")
    refuse_rows(totals == 0, "all are 0, which is no distribution")
    if not normalise:
        cure = "pass normalise=True if they are weights"
        refuse_rows(abs(totals - 1) > ROW_SUM_TOLERANCE, f"they sum to {{total:g}}, not 1; {cure}")
    table = table / totals[..., None]
    table.flags.writeable = False
    return table


def _fault(variable: Variable, cause: str, row: Row | None = None) -> VariableError:
    given = f" given ({', '.join(map(str, row))})" if row else ""
    message = f"probabilities of {variable.name!r}{given}: {cause}"
    return VariableError(message, variable.name, row)


def _table_from_array(variable: Variable, shape: tuple[int, ...]) -> np.ndarray:
    rows, given = math.prod(shape[:-1]), variable.table
    try:
        if isinstance(given, list | tuple) and given and all(isinstance(x, str) for x in given):
            outcomes = [variable.index(state) for state in given]
            if len(outcomes) != rows:
                raise ValueError(f"expected {rows} resulting states, found {len(outcomes)}")
            given = np.equal.outer(outcomes, np.arange(shape[-1]))
        table = np.asarray(given, dtype=float)
    except (ValueError, TypeError) as error:
        raise _fault(variable, str(error)) from None
    if table.shape not in (shape, (rows, shape[-1]), (rows * shape[-1],)):
        found = f"{table.size} numbers" if table.ndim == 1 else f"shape {table.shape}"
        expected = f"shape {shape} for ({', '.join(variable.family)})"
        raise _fault(variable, f"expected {rows * shape[-1]} numbers, in {expected}; found {found}")
    return table.reshape(shape)


def _table_from_rows(
    variable: Variable, parents: Sequence[Variable], shape: tuple[int, ...]
) -> np.ndarray:
    rows, table, given = variable.table, np.zeros(shape), np.zeros(shape[:-1], dtype=bool)
    if not parents and any(isinstance(key, str) for key in rows):
        rows = {(): rows}
    for key, numbers in rows.items():
        row = None if key is ... else key if isinstance(key, tuple) else (key,)
        try:
            if isinstance(numbers, Mapping):
                numbers = variable.in_order(numbers)
            if len(numbers) != shape[-1]:
                raise ValueError(f"expected {shape[-1]} numbers, found {len(numbers)}")
            if row is None:
                np.copyto(table, numbers, where=~given[..., None])
                continue
            if len(row) != len(parents):
                raise ValueError(f"expected one state for each of ({', '.join(variable.parents)})")
            if given[index := tuple(map(Variable.index, parents, row))]:
                raise ValueError("the row is given twice")
            table[index], given[index] = numbers, True
        except (ValueError, TypeError) as error:
            raise _fault(variable, str(error), row) from None
    if ... not in rows and not given.all():
        raise _fault(variable, "the row is missing", _first_row(~given, parents))
    return table


def _first_row(marked: np.ndarray, parents: Sequence[Variable]) -> Row:
    index = np.unravel_index(marked.argmax(), marked.shape)
    return tuple(parent.states[int(i)] for parent, i in zip(parents, index, strict=True))
