"""Evidence as users give it, turned into state indices and likelihood vectors."""

import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from .variable import Variable, Variables, find

Evidence = Mapping[str, Any]
Case = dict[str, Any]  # per variable, the index of its known state or a weight for each state


class Batch(NamedTuple):
    """Several cases, along the last axis of every array."""

    states: dict[str, Any]  # of the variables that are sliced out of the tables
    weights: dict[str, Any]  # of the others, shaped (states, cases)


def parse(variables: Variables, evidence: Evidence | None) -> Case:
    """Check one case of evidence."""
    if evidence is None:
        return {}
    if not isinstance(evidence, dict | Mapping):
        raise TypeError(f"evidence must be {{variable: state}}, not {reprlib.repr(evidence)}")
    return {name: _observation(find(variables, name), value) for name, value in evidence.items()}


def parse_all(variables: Variables, cases: Iterable[Evidence]) -> list[Case]:
    """Check a list of cases; an error says which is at fault."""
    if isinstance(cases, Mapping):
        raise TypeError("cases must be a list of dictionaries, one for each case")
    parsed = []
    for number, evidence in enumerate(cases):
        try:
            parsed.append(parse(variables, evidence))
        except (ValueError, TypeError) as error:
            raise type(error)(f"case {number}: {error}") from None
    return parsed


def known(case: Case) -> frozenset[str]:
    """The variables whose state is known."""
    return frozenset(name for name, value in case.items() if isinstance(value, int))


def is_traced(values: Iterable[Any]) -> bool:
    """Whether a JAX transformation is following any of `values`."""
    return any(isinstance(value, jax.core.Tracer) for value in values)


def stack(variables: Variables, cases: Sequence[Case], sliced: Collection[str] = ()) -> Batch:
    """Gather cases that all know the states of the `sliced` variables."""
    columns: dict[str, dict[int, Any]] = {}
    for number, case in enumerate(cases):
        for name, value in case.items():
            columns.setdefault(name, {})[number] = value
    batch = Batch({}, {})
    for name, column in columns.items():
        if name in sliced:
            batch.states[name] = column[0] if len(cases) == 1 else np.array(list(column.values()))
        else:
            batch.weights[name] = _weights(column, len(variables[name].states), len(cases))
    return batch


def _weights(column: dict[int, Any], states: int, cases: int) -> Any:
    if cases == 1 and not isinstance(column[0], int):
        return column[0][:, None]  # may be traced
    weights = np.zeros((states, cases))
    for number, value in column.items():
        if isinstance(value, int):
            weights[value, number] = 1
        else:
            weights[:, number] = value
    if len(column) < cases:
        unobserved = np.ones(cases, dtype=bool)
        unobserved[list(column)] = False
        weights += unobserved
    return weights


def _observation(variable: Variable, value: Any) -> Any:
    if isinstance(value, str):
        return variable.index(value)
    if isinstance(value, Mapping):
        by_index = {variable.index(state): weight for state, weight in value.items()}
        return _likelihood(variable, [by_index.get(i, 0.0) for i in range(len(variable.states))])
    if isinstance(value, np.ndarray | jax.Array) and value.dtype.kind not in "UO":
        return _likelihood(variable, value)
    if not isinstance(value, Collection):
        raise TypeError(
            f"evidence on {variable.name!r} must be a state such as {variable.states[0]!r}, a set "
            f"of states or {{state: weight}}, not {value!r}; leave out what is not observed"
        )
    possible = {variable.index(state) for state in value}
    if len(possible) == 1:
        return possible.pop()
    return _likelihood(variable, [i in possible for i in range(len(variable.states))])


def _likelihood(variable: Variable, weights: Any) -> Any:
    what = f"the evidence on {variable.name!r}"
    traced = is_traced(weights if isinstance(weights, list) else [weights])
    try:
        weights = (jax.numpy if traced else np).asarray(weights, dtype=float)
    except (ValueError, TypeError):
        raise TypeError(f"{what} must have numbers as weights, not {weights!r}") from None
    if weights.shape != (len(variable.states),):
        raise ValueError(f"{what} needs {len(variable.states)} weights, not shape {weights.shape}")
    if not traced:
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError(f"{what} must have finite weights of at least 0, not {weights}")
        if not weights.any():
            raise ValueError(f"{what} rules out every state, so it has probability 0")
    return weights
