"""The Bayesian Interchange Format, as bnlearn, JavaBayes, pgmpy and pyAgrum write it."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..variable import Variables
from .bare_names import splits
from .draft import Draft, at_line, numbers
from .grammar import STRING, Grammar, unquote

_COMMENT = r"\/\/[^\n]*+|\/\*[\s\S]*?\*\/"
_WORD = r'(?:[^\s,;|(){}"\/]++|\/(?![\/*]))++'
_NAMES = rf"(?:[\s,]++|{STRING}|{_WORD}|{_COMMENT})*+"
_FAMILY = rf"(?:[\s,|]++|{STRING}|{_WORD}|{_COMMENT})*+"
# pgmpy quotes nothing, so a list that is not well formed is taken up to its end on that line.
_LABELS = rf"\(({_NAMES}|[^\n]*?(?=\)[-+.,\deE ]*+;))\)"
_NUMBERS = rf"((?:[^;(){{}}\/]++|{_COMMENT}|\/(?![\/*]))*+);"

# A whole row is one token: large files have too many numbers to pass each through the parser.
_GRAMMAR = Grammar(
    rf"""
    start: (network | variable | probability)*
    network: "network" NAME* "{{" _PROPERTY* "}}"
    variable: "variable" TITLE "{{" _PROPERTY* type _PROPERTY* "}}"
    type: "type" "discrete" "[" COUNT "]" STATES ";"?
    probability: "probability" FAMILY "{{" (ROW | TABLE | DEFAULT | _PROPERTY)* "}}"

    TITLE: /(?:{STRING}|{_WORD})(?=\s*+(?:\{{|{_COMMENT}))|(?!{_COMMENT})\S[^\n]*(?= \{{\n)/
    STATES: /\{{{_NAMES}\}}(?=\s*+(?:[;}}\/]|property))|\{{[^\n]*\}}(?=;\n)/
    FAMILY: /\({_FAMILY}\)(?=\s*+(?:\{{|{_COMMENT}))|\([^\n]*\)(?= \{{\n)/
    NAME: /{STRING}|{_WORD}/
    COUNT: /[0-9]{{1,18}}/
    ROW: /{_LABELS}{_NUMBERS}/
    TABLE: /table\b{_NUMBERS}/
    DEFAULT: /default\b{_NUMBERS}/
    _PROPERTY: /property\b(?:[^;"]++|{STRING})*+;/
    %ignore /\s+/
    %ignore /{_COMMENT}/
    """,
    {
        "NAME": "a name",
        "TITLE": "a name and '{'",
        "STATES": "'{ states }'",
        "FAMILY": "'( variable | parents ) {'",
        "COUNT": "the number of states",
        "ROW": "'(states) numbers;'",
        "TABLE": "'table numbers;'",
        "DEFAULT": "'default numbers;'",
        "_PROPERTY": "'property text;'",
    },
)
_ENTRY = re.compile(rf"(?:table|default|{_LABELS}){_NUMBERS}")
_LABEL = re.compile(rf"{_COMMENT}|({STRING}|{_WORD})")
_WELL_FORMED = re.compile(_NAMES + ";")
_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


def parse(text: str) -> Draft:
    """Read BIF text."""
    draft, blocks = Draft(), _GRAMMAR.parse(text)
    for block in blocks:
        if block.data == "variable":
            title, (count, listed) = block.children[0], block.children[1].children
            name, states = _name(title), _names(listed[1:-1], int(count))
            if len(states) != int(count):
                cause = f"{name!r} declares {count} states but lists {len(states)}"
                raise at_line(count.line, f"{cause}; quote names that hold commas or quotes")
            draft.declare(title.line, name, states)
    for block in blocks:
        if block.data == "probability":
            family, *entries = block.children
            line, (name, *parents) = family.line, _family(family[1:-1], draft)
            draft.define(line, name, parents, _table(draft, line, name, len(parents), entries))
    return draft


def _name(text: str) -> str:
    return unquote(text) if re.fullmatch(STRING, text) else str(text)


def _words(text: str) -> list[str]:
    return [unquote(word) for word in _LABEL.findall(text) if word]


def _readings(text: str) -> Iterator[list[str]]:
    """As well-formed BIF, then as pgmpy's names, which may hold anything."""
    if _WELL_FORMED.fullmatch(text + ";"):  # not if a "//" in a name hides the end
        yield _words(text)
    yield from splits(text, ", ")


def _names(text: str, count: int) -> list[str]:
    """The reading that has `count` names or, for the error, the first."""
    for names in _readings(text):
        if len(names) == count:
            return names
    return next(_readings(text))


def _family(text: str, draft: Draft) -> list[str]:
    readings = [_words(text) or [text], *splits(text.replace(" | ", ", ", 1), ", ")]
    return min(readings, key=lambda names: sum(name not in draft.states for name in names))


def _table(draft: Draft, line: int, name: str, parents: int, entries: list[Any]) -> Any:
    rows: dict[Any, list[float]] = {}
    for entry in entries:
        labels, listed = _ENTRY.findall(entry)[0]
        if "/" in listed:
            listed = re.sub(_COMMENT, lambda comment: " " + "\n" * comment[0].count("\n"), listed)
        values = numbers(listed.replace(",", " "), entry.line)
        if entry.type == "TABLE":
            if len(entries) > 1:
                raise at_line(entry.line, f"{name!r} has other rows beside its whole table")
            states = len(draft.states_of(line, name))
            # The variable's own state changes slowest. A wrong count is reported with the rest.
            fits = states and len(values) % states == 0
            return np.reshape(values, (states, -1)).T.ravel() if fits else values
        row = tuple(_names(labels, parents))
        key = ... if entry.type == "DEFAULT" else row
        if key in rows:
            raise at_line(entry.line, f"this row of {name!r} is given twice")
        rows[key], draft.row_lines[name, key] = values, entry.line
    return rows


def render(variables: Variables) -> str:
    """BIF text with labelled rows, which every dialect reads the same way."""
    lines = ["network unknown {", "}"]
    states = {name: [_quote(state) for state in v.states] for name, v in variables.items()}
    for name, listed in states.items():
        kind = f"  type discrete [ {len(listed)} ] {{ {', '.join(listed)} }};"
        lines += [f"variable {_quote(name)} {{", kind, "}"]
    for name, variable in variables.items():
        given = " | " + ", ".join(map(_quote, variable.parents)) if variable.parents else ""
        lines.append(f"probability ( {_quote(name)}{given} ) {{")
        labels = itertools.product(*(states[parent] for parent in variable.parents))
        rows = variable.table.reshape(-1, len(variable.states)).tolist()
        for label, row in zip(labels, rows, strict=True):
            start = f"({', '.join(label)})" if label else "table"
            lines.append(f"  {start} {', '.join(map(repr, row))};")
        lines.append("}")
    return "\n".join(lines) + "\n"


def _quote(name: str) -> str:
    if "\r" in name:
        raise ValueError(f"BIF cannot hold the carriage return in {name!r}")
    if _PLAIN_NAME.fullmatch(name):
        return name
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'
