"""Evidence as users give it, turned into state indices and likelihood vectors."""

import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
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


def parse(variables: Variables, evidence: Evidence | None, *, traceable: bool = False) -> Case:
    """Check one case of evidence."""
    if evidence is None:
        return {}
    if not isinstance(evidence, dict | Mapping):
        raise TypeError(f"evidence must be {{variable: state}}, not {reprlib.repr(evidence)}")
    case = {name: _observation(find(variables, name), value) for name, value in evidence.items()}
    if not traceable and is_traced(case.values()):
        raise TypeError("traced evidence works only in log_evidence")
    return case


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
        size = len(variables[name].states)
        if name in sliced and size > 1:  # a lone state is sliced out, observed or not
            batch.states[name] = column[0] if len(cases) == 1 else np.array(list(column.values()))
        else:
            batch.weights[name] = _weights(column, size, len(cases))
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
        return _likelihood(variable, variable.in_order(value))
    if isinstance(value, jax.Array):
        return _likelihood(variable, value)
    if not isinstance(value, Collection) or (isinstance(value, np.ndarray) and not value.ndim):
        raise TypeError(
            f"evidence on {variable.name!r} must be a state such as {variable.states[0]!r}, a set "
            f"of states or {{state: weight}}, not {value!r}; leave out what is not observed"
        )
    if not isinstance(value, Set) and not any(isinstance(item, str) for item in value):
        return _likelihood(variable, value)
    possible = {variable.index(state) for state in value}
    if len(possible) == 1:
        return possible.pop()
    return _likelihood(variable, [i in possible for i in range(len(variable.states))])


def _likelihood(variable: Variable, weights: Any) -> Any:
    what = f"the evidence on {variable.name!r}"
    traced = is_traced(weights if isinstance(weights, list | tuple) else [weights])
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
