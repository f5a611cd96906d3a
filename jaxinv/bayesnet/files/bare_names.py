"""Lists of names that pgmpy and pyAgrum write without quotes, whatever the names hold."""

import re
from collections.abc import Collection, Iterator

from .draft import at_line

_LONGEST_NAME = 32  # words; keeps the search short
# A separator is inside an interval such as (0, 5] if the next bracket after it closes one.
_OUTSIDE_BRACKETS = r"(?![^()\[\]]{0,80}[)\]])"


def splits(text: str, separator: str) -> Iterator[list[str]]:
    """`text` cut at every `separator`, then only at those outside brackets."""
    for pattern in (separator, separator + _OUTSIDE_BRACKETS):
        yield [name.strip() for name in re.split(pattern, text.strip())]


def split_declared(text: str, declared: Collection[str], line: int) -> list[str]:
    """Names apart by spaces, of which the `declared` may hold spaces themselves."""
    words = list(re.finditer(r"\S+", text))
    readings: list[list[list[str]]] = [[[]]]  # of the words so far; two show an ambiguity
    for stop, last in enumerate(words, start=1):
        found = []
        for start in range(max(0, stop - _LONGEST_NAME), stop):
            if (name := text[words[start].start() : last.end()]) in declared:
                found += [[*before, name] for before in readings[start]]
        readings.append(found[:2])
    if len(readings[-1]) > 1:
        first, second = readings[-1]
        raise at_line(line, f"these names have no quotes, and could be {first} or {second}")
    return readings[-1][0] if readings[-1] else text.split()
