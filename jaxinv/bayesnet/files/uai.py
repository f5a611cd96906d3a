"""The UAI competitions' formats, which number variables and states from 0."""

import math
import reprlib
from collections.abc import Callable, Iterator
from typing import Any

from .draft import Draft, at_line, numbers
from .uai_dialects import Listed, arrange


class _Words:
    """The words of a file in turn. Counts give the structure, so no grammar describes it."""

    def __init__(self, text: str) -> None:
        self.line = 1
        self._words = self._scan(text)

    def _scan(self, text: str) -> Iterator[str]:
        for number, line in enumerate(text.split("\n"), start=1):
            for word in line.partition("#")[0].split():
                self.line = number
                yield word

    def next(self, what: str) -> str:
        if (word := next(self._words, None)) is None:
            raise at_line(self.line, f"expected {what}, found the end of the file")
        return word

    def whole(self, what: str, below: float = math.inf) -> int:
        word = self.next(what)
        if not (word.isdecimal() and len(word) < 19 and int(word) < below):
            limit = f" below {below}" if below < math.inf else ""
            raise at_line(self.line, f"expected {what}{limit}, found {reprlib.repr(word)}")
        return int(word)

    def numbers(self, count: int) -> list[float]:
        return [numbers(self.next("a probability"), self.line)[0] for _ in range(count)]

    def remaining(self) -> int:
        return sum(1 for _ in self._words)

    def finish(self) -> None:
        if (word := next(self._words, None)) is not None:
            raise at_line(self.line, f"expected the end of the file, found {reprlib.repr(word)}")


def parse(text: str, dialect: str | None = None) -> Draft:
    """Read a network. Each table belongs to the last variable of its scope."""
    words, draft = _Words(text), Draft()
    if (kind := words.next("BAYES").upper()) != "BAYES":
        found = "a MARKOV network, which is undirected" if kind == "MARKOV" else reprlib.repr(kind)
        raise at_line(words.line, f"expected BAYES, found {found}")
    sizes = [words.whole("a number of states") for _ in range(words.whole("a variable count"))]
    if (tables := words.whole("a table count")) != len(sizes):
        raise at_line(words.line, f"{len(sizes)} variables need as many tables, not {tables}")
    scopes = []
    for _ in sizes:
        scope = [words.whole("a variable", len(sizes)) for _ in range(words.whole("a scope size"))]
        if not scope or 0 in (sizes[member] for member in scope):
            raise at_line(words.line, "a table needs at least one variable, and each one a state")
        scopes.append(scope)
    listed = []
    for scope in scopes:
        entries = math.prod(shape := [sizes[member] for member in scope])
        if (declared := words.whole("a number of entries")) != entries:
            cause = f"the table of {scope[-1]} has {entries} entries, not {declared}"
            raise at_line(words.line, cause)
        listed.append(Listed(words.line, shape, words.numbers(entries)))
    words.finish()
    arranged = arrange(listed, text, dialect)
    for (line, _, _), (*parents, child), table in zip(listed, scopes, arranged, strict=True):
        draft.define(line, str(child), list(map(str, parents)), table)
        draft.declare(line, str(child), list(map(str, range(sizes[child]))))
    draft.states = {str(i): draft.states[str(i)] for i in range(len(sizes))}
    return draft


def parse_states(text: str) -> dict[str, Any]:
    """Read a count, then that many pairs of a variable and its state."""
    words = _Words(text)
    # The older layout begins with the number of cases, which makes the count of words even.
    if _Words(text).remaining() % 2 == 0 and words.whole("a count") != 1:
        raise at_line(words.line, "expected one case: a count, then pairs of variable and state")
    return _observations(words, lambda: str(words.whole("a state")))


def parse_likelihoods(text: str) -> dict[str, Any]:
    """Read a count, then for each variable its number, its number of states and their weights."""
    words = _Words(text)

    def likelihood() -> dict[str, float]:
        weights = words.numbers(words.whole("a number of states"))
        return {str(state): weight for state, weight in enumerate(weights)}

    return _observations(words, likelihood)


def _observations(words: _Words, read_value: Callable[[], Any]) -> dict[str, Any]:
    evidence = {}
    for _ in range(words.whole("a count")):
        if (name := str(words.whole("a variable"))) in evidence:
            raise at_line(words.line, f"variable {name} is observed twice")
        evidence[name] = read_value()
    words.finish()
    return evidence
