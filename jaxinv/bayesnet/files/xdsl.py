"""GeNIe's XDSL."""

from .bare_names import split_declared
from .draft import Draft, at_line, not_a_chance_node
from .xml_tree import parse_xml


def parse(data: bytes) -> Draft:
    """Read an XDSL document. Variables and states are named by their ids."""
    draft, root = Draft(), parse_xml(data, "smile")
    if dynamic := root.all("dynamic"):
        raise at_line(dynamic[0].line, "the network is dynamic; unroll it in GeNIe first")
    by_agrum = any(g.get("app", "").startswith("aGrUM") for g in root.all("extensions/genie"))
    nodes = root.one("nodes").all("*")
    names = {node.get("id", "") for node in nodes}
    for node in nodes:
        name = node.get("id", "")
        table: list[float] | list[str]
        if node.tag == "cpt":
            table = node.one("probabilities").numbers()
        elif node.tag == "deterministic":
            table = node.one("resultingstates").content.split()
        elif node.tag.startswith("noisy"):
            cause = f"{name!r} is a {node.tag} node; change its type to a general one in GeNIe"
            raise at_line(node.line, cause)
        else:
            raise not_a_chance_node(node.line, name, node.tag)
        listed = " ".join(element.content for element in node.all("parents"))
        parents = split_declared(listed, names, node.line)
        if by_agrum and len(parents) > 1:
            cause = "aGrUM orders a table's rows unlike GeNIe, so this one is ambiguous"
            raise at_line(node.line, f"{cause}; save the network as BIF instead")
        draft.declare(node.line, name, [state.get("id", "") for state in node.all("state")])
        draft.define(node.line, name, parents, table)
    return draft
