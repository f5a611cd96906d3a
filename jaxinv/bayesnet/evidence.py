"""Evidence as users give it, turned into state indices and likelihood vectors."""

import reprlib
from collections.abc import Collection, Iterable, Mapping, Set
from typing import Any, NamedTuple

import jax
import numpy as np

from .spelling import is_missing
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
    case = {name: observation(find(variables, name), value) for name, value in evidence.items()}
    if not traceable and is_traced(case.values()):
        raise TypeError("traced evidence works only in log_evidence")
    return case


def known(case: Case) -> frozenset[str]:
    """The variables whose state is known."""
    return frozenset(name for name, value in case.items() if isinstance(value, int))


def is_traced(values: Iterable[Any]) -> bool:
    """Whether a JAX transformation is following any of `values`."""
    return any(isinstance(value, jax.core.Tracer) for value in values)


def single(variables: Variables, case: Case, sliced: Collection[str]) -> Batch:
    """The batch of one case, which knows the states of the `sliced` variables."""
    batch = Batch({}, {})
    for name, value in case.items():
        if not isinstance(value, int):
            batch.weights[name] = value[:, None]  # may be traced
        elif name in sliced:
            batch.states[name] = value
        else:
            batch.weights[name] = certain = np.zeros((len(variables[name].states), 1))
            certain[value] = 1
    return batch


def observation(variable: Variable, value: Any) -> Any:
    """The index of the state that `value` names, or a weight for each state."""
    if isinstance(value, str):
        return variable.index(value)
    if isinstance(value, Mapping):
        return _likelihood(variable, variable.in_order(value))
    if isinstance(value, jax.Array):
        return _likelihood(variable, value)
    if not isinstance(value, Collection) or (isinstance(value, np.ndarray) and not value.ndim):
        return _state(variable, value)
    if not isinstance(value, Set) and not any(isinstance(item, str) for item in value):
        return _likelihood(variable, value)
    possible = {variable.index(state) for state in value}
    if len(possible) == 1:
        return possible.pop()
    return _likelihood(variable, [i in possible for i in range(len(variable.states))])


def _state(variable: Variable, value: Any) -> int:
    if is_missing(value):
        raise TypeError(f"{variable.name!r} is given as {value!r}; leave out what is not observed")
    return variable.index(value)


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
