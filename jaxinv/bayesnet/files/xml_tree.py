"""XML elements that know their line, from documents that may not declare entities."""

import re
from typing import cast
from xml.etree import ElementTree
from xml.parsers import expat

from .draft import at_line, numbers

_DECLARED_ENCODING = re.compile(rb"""<\?xml\s[^>]*?encoding\s*=\s*["']([\w.-]+)""")


class Element(ElementTree.Element):
    """An element with its line; tags and attribute names are in lower case."""

    line: int

    @property
    def content(self) -> str:
        return (self.text or "").strip()

    def all(self, tag: str) -> list["Element"]:
        """The children called `tag`."""
        return cast("list[Element]", self.findall(tag))

    def one(self, tag: str) -> "Element":
        """The only child called `tag`."""
        if len(found := self.all(tag)) != 1:
            raise at_line(self.line, f"<{self.tag}> needs one <{tag}>, but has {len(found)}")
        return found[0]

    def numbers(self) -> list[float]:
        """The numbers that the element holds."""
        return numbers("".join(self.itertext()), self.line)


def parse_xml(data: bytes, root_tag: str) -> Element:
    """The document's root, which must be called `root_tag`."""
    parser, builder = expat.ParserCreate(), ElementTree.TreeBuilder(element_factory=Element)

    def start(tag: str, attributes: dict[str, str]) -> None:
        element = builder.start(tag.lower(), {key.lower(): v for key, v in attributes.items()})
        cast("Element", element).line = parser.CurrentLineNumber

    def refuse_entity(name: str, *_: object) -> None:
        cause = f"the entity {name!r} could expand without bound; write its text out instead"
        raise at_line(parser.CurrentLineNumber, cause)

    parser.buffer_text = True
    parser.specified_attributes = True  # a DTD's defaults would be copied into every element
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse_entity
    try:
        # Expat itself decodes no multi-byte encoding but Unicode's.
        declared = _DECLARED_ENCODING.match(data)
        parser.Parse(data.decode(declared[1].decode()) if declared else data, True)
    except expat.ExpatError as error:
        raise at_line(error.lineno, f"malformed XML: {expat.ErrorString(error.code)}") from None
    except (LookupError, UnicodeError) as error:
        raise at_line(1, error) from None
    root = cast("Element", builder.close())
    if root.tag != root_tag:
        raise at_line(root.line, f"expected <{root_tag}> for this suffix, found <{root.tag}>")
    return root
