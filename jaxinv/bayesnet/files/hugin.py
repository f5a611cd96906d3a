"""Hugin's NET language."""

import itertools
import re
from typing import Any

from .draft import Draft, at_line, not_a_chance_node, numbers
from .grammar import STRING, Grammar, unquote

_COMMENT = r"%[^\n]*+"

# Everything between the strings of a value is one token, however many numbers it holds.
_GRAMMAR = Grammar(
    rf"""
    start: "net" "{{" attribute* "}}" (node | potential)*
         | "class" _CLASS_NAME "{{" (attribute | node | potential)* "}}"
    node: kind NAME attributes
    !kind: ("discrete" | "continuous")? ("node" | "decision" | "utility" | "function")
    potential: "potential" "(" names ["|" [names]] ")" attributes
    names: NAME+
    attributes: "{{" attribute* "}}"
    attribute: NAME "=" (STRING | UNQUOTED)* ";"

    NAME: /[^\W\d]\w*/
    _CLASS_NAME: /\w+/
    STRING: /{STRING}/
    UNQUOTED: /(?![\s%])(?:[^;"%{{}}=!<>]++|{_COMMENT}|[=!<>]=|[<>])++/
    %ignore /\s+/
    %ignore /{_COMMENT}/
    """,
    {"NAME": "a name", "_CLASS_NAME": "a name", "STRING": "a string", "UNQUOTED": "numbers"},
)


def parse(text: str) -> Draft:
    """Read NET text. Hugin takes the rows of a table as weights."""
    draft = Draft(rows_are_weights=True)
    for block in _GRAMMAR.parse(text):
        if block.data == "node":
            kind, name, attributes = block.children
            if kind.children not in (["node"], ["discrete", "node"]):
                unusual = [word for word in kind.children if word not in ("node", "discrete")]
                raise not_a_chance_node(name.line, str(name), unusual[0])
            draft.declare(name.line, str(name), _states(_by_name(attributes)))
        elif block.data == "potential":
            children, given, attributes = block.children
            (name, *others), values = children.children, _by_name(attributes)
            if others:
                raise at_line(name.line, "a potential over several children is not a chance table")
            if "data" not in values:
                cause = "has no data; save the network with its tables, not only expressions"
                raise at_line(name.line, f"the potential of {str(name)!r} {cause}")
            parents = [str(parent) for parent in given.children] if given else []
            draft.define(name.line, str(name), parents, _numbers(values["data"]))
    return draft


def _by_name(attributes: Any) -> dict[str, list[Any]]:
    values = {}
    for name, *value in (attribute.children for attribute in attributes.children):
        if name in values and name in ("states", "data"):
            raise at_line(name.line, f"{name} is given twice")
        values[str(name)] = value
    return values


def _without_layout(text: str) -> str:
    return re.sub(_COMMENT, "", text).replace("(", " ").replace(")", " ")


def _numbers(value: list[Any]) -> list[float]:
    return [number for part in value for number in numbers(_without_layout(part), part.line)]


def _states(values: dict[str, list[Any]]) -> list[str]:
    """The states' labels or, where Hugin leaves them blank, their values or positions."""
    labels = []
    for part in values.get("states", []):  # pyAgrum leaves out the quotes
        labels += [unquote(part)] if part.type == "STRING" else _without_layout(part).split()
    if any(labels):
        return labels
    subtype = "".join(values.get("subtype", [])).strip()
    points = [f"{point:.15g}" for point in _numbers(values.get("state_values", []))]
    if subtype == "boolean":
        return ["false", "true"]
    if subtype == "interval":
        return [f"{low} - {high}" for low, high in itertools.pairwise(points)]
    return points or [str(position) for position in range(len(labels))]
