"""XMLBIF 0.3, whose tables list the variable's own state fastest."""

import re
from xml.etree import ElementTree

from ..variable import Variables
from .draft import Draft, at_line, not_a_chance_node
from .xml_tree import parse_xml

_OLD_VERSION = "XMLBIF 0.2 is not read; save the network as XMLBIF 0.3 or BIF"
_NOT_KEPT_BY_XML = re.compile(r"\A\s|\s\Z|[\x00-\x08\x0b-\x1f\ufffe\uffff]")


def parse(data: bytes) -> Draft:
    """Read an XMLBIF document."""
    if data.startswith(b"<?XML"):
        raise at_line(1, f"'<?XML' is not well-formed XML: {_OLD_VERSION}")
    draft, network = Draft(), parse_xml(data, "bif").one("network")
    if old := network.all("probability"):
        raise at_line(old[0].line, _OLD_VERSION)
    for variable in network.all("variable"):
        name, kind = variable.one("name").content, variable.get("type", "nature").lower()
        if kind not in ("nature", "chance", "discrete"):
            raise not_a_chance_node(variable.line, name, kind)
        draft.declare(variable.line, name, [state.content for state in variable.all("outcome")])
    for definition in network.all("definition"):
        parents, table = [p.content for p in definition.all("given")], definition.one("table")
        draft.define(definition.line, definition.one("for").content, parents, table.numbers())
    return draft


def render(variables: Variables) -> str:
    """An XMLBIF document."""
    root = ElementTree.Element("BIF", VERSION="0.3")
    network = ElementTree.SubElement(root, "NETWORK")
    _add(network, "NAME", "unknown")
    for name, variable in variables.items():
        element = ElementTree.SubElement(network, "VARIABLE", TYPE="nature")
        _add(element, "NAME", name)
        _add(element, "OUTCOME", *variable.states)
    for name, variable in variables.items():
        element = ElementTree.SubElement(network, "DEFINITION")
        _add(element, "FOR", name)
        _add(element, "GIVEN", *variable.parents)
        _add(element, "TABLE", " ".join(map(repr, variable.table.ravel().tolist())))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _add(parent: ElementTree.Element, tag: str, *texts: str) -> None:
    for text in texts:
        if _NOT_KEPT_BY_XML.search(text):
            raise ValueError(f"XMLBIF cannot hold the outer spaces or control codes in {text!r}")
        ElementTree.SubElement(parent, tag).text = text
