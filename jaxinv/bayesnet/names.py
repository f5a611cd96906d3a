"""Checks on the names of variables and states."""

import difflib
import reprlib
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice

_MOST_LISTED = 10


def unknown(name: object, choices: Collection[str], what: str) -> str:
    """Say that `name` is not `what`, and offer the nearest of `choices`."""
    folded = {choice.casefold(): choice for choice in choices}
    if nearest := difflib.get_close_matches(str(name).casefold(), folded, n=1):
        hint = f"did you mean {folded[nearest[0]]!r}?"
    elif not choices:
        hint = "there are none"
    else:
        listed = ", ".join(map(repr, islice(choices, _MOST_LISTED)))
        hint = f"choose from {listed}" + (", …" if len(choices) > _MOST_LISTED else "")
    return f"{reprlib.repr(name)} is not {what}; {hint}"


def distinct_names(names: str | Iterable[str], what: str) -> tuple[str, ...]:
    """Return one name or several as a tuple of distinct, non-empty strings."""
    listed = (names,) if isinstance(names, str) or not isinstance(names, Iterable) else tuple(names)
    for name in listed:
        if not isinstance(name, str):
            raise TypeError(f"{what} must be strings, not {reprlib.repr(name)}")
        if not name:
            raise ValueError(f"{what} must not be empty strings")
    if len(set(listed)) < len(listed):
        raise ValueError(f"{Counter(listed).most_common(1)[0][0]!r} appears twice in {what}")
    return tuple(map(str, listed))
