"""Gives each Unknown of a model its final name."""

from collections import Counter
from collections.abc import Collection
from typing import Any

import equinox as eqx

from jaxinv.expressions.algebra import symbols
from jaxinv.expressions.unknown import Unknown, map_unknowns
from jaxinv.support.checks import has_tracers


def unknowns(tree: Any) -> list[Unknown]:
    """Each once, as it first appears."""
    found: dict[Any, Unknown] = {}
    for symbol in symbols(tree):
        if isinstance(symbol, Unknown):
            first = found.setdefault(symbol.key, symbol)
            if symbol.prior is not None and first.prior is None:
                found[symbol.key] = first.replace(prior=symbol.prior)
            elif symbol.prior is not None and not _same(symbol.prior, first.prior):
                raise ValueError(f"Two unknowns share a name, `{symbol.label}`, but not a prior.")
    return list(found.values())


def _same(one: Any, other: Any) -> bool:
    return has_tracers((one, other)) or bool(eqx.tree_equal(one, other))


def named(tree: Any, taken: Collection[str]) -> Any:
    """Where default names clash, those with an owner become `owner.name`, as `psf.sd` does."""
    found = unknowns(tree)
    uses = Counter([*taken, *(unknown.label for unknown in found)])

    def name(u: Unknown) -> str:
        return f"{u.owner}.{u.label}" if uses[u.label] > 1 and u.owner and not u.name else u.label

    final = {unknown.key: unknown.replace(name=name(unknown)) for unknown in found}
    names = [*taken, *(unknown.label for unknown in final.values())]
    if len(set(names)) < len(names):
        raise ValueError(f"Two unknowns share a name in {names}: use Unknown(name=...).")
    return map_unknowns(lambda unknown: final[unknown.key], tree)
