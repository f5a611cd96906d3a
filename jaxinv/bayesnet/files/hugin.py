"""Hugin's NET language."""

import itertools
import math
import re
from typing import Any

from .bare_names import split_declared, splits
from .draft import Draft, at_line, not_a_chance_node, numbers
from .grammar import STRING, Grammar, unquote

_COMMENT = r"%[^\n]*+"
_BEFORE_BLOCK = rf"(?=(?:\s|{_COMMENT})*+\{{)"
_ROW_COMMENT = re.compile(r"\);?   % (.*)   \n")  # pyAgrum's "a=x   b=y" after each row

# Everything between the strings of a value is one token, however many numbers it holds.
_GRAMMAR = Grammar(
    rf"""
    start: "net" "{{" attribute* "}}" (node | potential)*
         | "class" _CLASS_NAME "{{" (attribute | node | potential)* "}}"
    node: kind TITLE attributes
    !kind: ("discrete" | "continuous")? ("node" | "decision" | "utility" | "function")
    potential: "potential" FAMILY attributes
    attributes: "{{" (attribute | BARE_STATES)* "}}"
    attribute: NAME "=" (STRING | UNQUOTED)* ";"

    NAME: /[^\W\d]\w*/
    TITLE: /(?![\s%])[^\n{{}}]+?{_BEFORE_BLOCK}/
    FAMILY: /\((?:[^()%]++|{_COMMENT})*+\){_BEFORE_BLOCK}|\([^\n]*?\){_BEFORE_BLOCK}/
    BARE_STATES.2: /states = \((?!\s*")[^\n]* \);(?=\n)/
    _CLASS_NAME: /\w+/
    STRING: /{STRING}/
    UNQUOTED: /(?![\s%])(?:[^;"%{{}}=!<>]++|{_COMMENT}|[=!<>]=|[<>])++/
    %ignore /\s+/
    %ignore /{_COMMENT}/
    """,
    {
        **dict.fromkeys(["NAME", "_CLASS_NAME", "BARE_STATES"], "a name"),
        "TITLE": "a name and '{'",
        "FAMILY": "'(variable | parents) {'",
        "STRING": "a string",
        "UNQUOTED": "numbers",
    },
)


def parse(text: str) -> Draft:
    """Read NET text. Hugin takes the rows of a table as weights."""
    draft, blocks, bare = Draft(rows_are_weights=True), _GRAMMAR.parse(text), {}
    for block in blocks:
        if block.data == "node":
            kind, name, attributes = block.children
            if kind.children not in (["node"], ["discrete", "node"]):
                unusual = [word for word in kind.children if word not in ("node", "discrete")]
                raise not_a_chance_node(name.line, str(name), unusual[0])
            draft.declare(name.line, str(name), _states(_by_name(attributes)))
            for listed in filter(_is_bare, attributes.children):
                bare[str(name)] = listed.removeprefix("states = (").removesuffix(" );")
    for block in blocks:
        if block.data == "potential":
            family, attributes = block.children
            name, parents = _family(family, draft)
            if "data" not in (values := _by_name(attributes)):
                cause = "has no data; save the network with its tables, not only expressions"
                raise at_line(family.line, f"the potential of {name!r} {cause}")
            draft.define(family.line, name, parents, _numbers(values["data"]))
    if bare:
        _declare_bare_states(draft, bare, text)
    return draft


def _family(family: Any, draft: Draft) -> tuple[str, list[str]]:
    text = re.sub(_COMMENT + r"\n", "\n", family[1:-1])
    children, parents = (
        split_declared(part, draft.states, family.line) for part in text.partition("|")[::2]
    )
    if len(children) != 1:
        raise at_line(family.line, "a chance table is a potential over one child")
    return children[0], parents


def _is_bare(attribute: Any) -> bool:
    return isinstance(attribute, str)


def _declare_bare_states(draft: Draft, bare: dict[str, str], text: str) -> None:
    """pyAgrum parts its states with spaces, and quotes none.

    A table's size says how many there are, and the comments on its rows name the parents' states.
    """
    commented: dict[str, dict[str, None]] = {}
    for comment in _ROW_COMMENT.findall(text):
        for setting in comment.split("   "):
            for equals in re.finditer("=", setting):
                commented.setdefault(setting[: equals.start()], {})[setting[equals.end() :]] = None
    named = {" ".join(states): list(states) for name, states in commented.items() if name in bare}
    for name, listed in bare.items():
        own = list(commented.get(name, ()))
        draft.states[name] = (
            draft.states[name][0],
            own if " ".join(own) == listed else listed.split(),
        )
    for name in bare.keys() & draft.tables.keys():
        line, parents, table = draft.tables[name]
        count = len(table) / max(math.prod(len(draft.states_of(line, p)) for p in parents), 1)
        line, states = draft.states[name]
        if count.is_integer() and 0 < count < len(states):
            readings = [named.get(bare[name], []), *splits(bare[name], " "), [bare[name]]]
            if not (fitting := [reading for reading in readings if len(reading) == count]):
                cause = f"{name!r} has {count:g} states, but nothing shows where each one ends in"
                raise at_line(line, f"{cause} ({bare[name]}); quote them, or save as .bifxml")
            draft.states[name] = (line, fitting[0])


def _by_name(attributes: Any) -> dict[str, list[Any]]:
    values = {}
    for attribute in itertools.filterfalse(_is_bare, attributes.children):
        name, *value = attribute.children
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
    for part in values.get("states", []):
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
