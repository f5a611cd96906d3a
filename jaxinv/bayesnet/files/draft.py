"""What a reader has found in a file, with the lines that error messages point to."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..names import unknown
from ..network import Network
from ..variable import Variable, VariableError


def at_line(line: int, cause: object) -> ValueError:
    """An error at a line of the file."""
    return ValueError(f"line {line}: {cause}")


def numbers(text: str, line: int) -> list[float]:
    """The numbers in `text`, which starts at `line`."""
    found: list[float] = []
    for offset, part in enumerate(text.split("\n")):
        words, before = part.split(), len(found)
        try:
            found += map(float, words)
        except ValueError:
            word = words[len(found) - before]
            raise at_line(line + offset, f"{reprlib.repr(word)} is not a number") from None
    return found


def not_a_chance_node(line: int, name: str, kind: str) -> ValueError:
    """The refusal of decision, utility, continuous and other such nodes."""
    return at_line(line, f"{name!r} is a {kind} node; only discrete chance nodes can be read")


@dataclass
class Draft:
    """Variables and their tables, which most formats declare apart and in any order."""

    rows_are_weights: bool = False
    states: dict[str, tuple[int, Sequence[str]]] = field(default_factory=dict)
    tables: dict[str, tuple[int, Sequence[str], Any]] = field(default_factory=dict)
    row_lines: dict[tuple[str, Any], int] = field(default_factory=dict)

    def declare(self, line: int, name: str, states: Sequence[str]) -> None:
        """Note a variable."""
        if name in self.states:
            raise at_line(line, f"two variables are called {name!r}")
        self.states[name] = (line, states)

    def define(self, line: int, name: str, parents: Sequence[str], table: Any) -> None:
        """Note a variable's parents and table."""
        if name in self.tables:
            raise at_line(line, f"{name!r} has a second table")
        self.tables[name] = (line, parents, table)

    def states_of(self, line: int, name: str) -> Sequence[str]:
        """The states of a variable that `line` refers to."""
        if name not in self.states:
            raise at_line(line, unknown(name, self.states, "a declared variable"))
        return self.states[name][1]

    def build(self, normalise: bool) -> Network:
        """Check everything and make the network."""
        for name, (line, _, _) in self.tables.items():
            self.states_of(line, name)
        variables = []
        for name, (line, states) in self.states.items():
            if name not in self.tables:
                raise at_line(line, f"{name!r} has no table")
            table_line, parents, table = self.tables[name]
            try:
                variables.append(Variable(name, states, table, parents=parents))
            except ValueError as error:
                parent_repeats = len(set(parents)) < len(parents)
                raise at_line(table_line if parent_repeats else line, error) from None
        try:
            return Network(*variables, normalise=normalise or self.rows_are_weights)
        except VariableError as error:
            line = self.row_lines.get((error.variable, error.row), self.tables[error.variable][0])
            raise at_line(line, error) from None
