"""Parsing with Lark, with its errors put in plain words."""

import re
from collections.abc import Mapping
from typing import Any

import lark

from .draft import at_line

STRING = r'"(?:[^"\\]++|\\[\s\S])*+"'


def unquote(name: str) -> str:
    """The text of a bare word or a quoted string."""
    return re.sub(r'\\(["\\])', r"\1", name[1:-1]) if name.startswith('"') else str(name)


class Grammar:
    """An LALR parser, with `descriptions` of the terminals that are not literal text."""

    def __init__(self, rules: str, descriptions: Mapping[str, str]) -> None:
        self._parser = lark.Lark(rules, parser="lalr")
        literals = {t.name: repr(t.pattern.value) for t in self._parser.terminals}
        self._descriptions = {**literals, **descriptions, "$END": "the end of the file"}

    def parse(self, text: str) -> list[Any]:
        """The top-level items of `text`."""
        parser = self._parser.parse_interactive(text)
        try:
            return parser.resume_parse().children
        except (lark.UnexpectedToken, lark.UnexpectedCharacters) as error:
            expected = " or ".join(sorted({self._descriptions[t] for t in parser.accepts()}))
            if isinstance(error, lark.UnexpectedToken) and error.token.type == "$END":
                line, found = text.rstrip().count("\n") + 1, self._descriptions["$END"]
            else:
                start = error.pos_in_stream or 0
                line, found = error.line, repr(text[start : start + 40].partition("\n")[0])
            raise at_line(line, f"expected {expected}, found {found}") from None
