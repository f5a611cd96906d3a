"""Expectation–maximisation from one start, accelerated by SQUAREM (Varadhan and Roland, 2008)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .likelihood import Likelihood

TOLERANCE = 0.01  # in log-likelihood, where 0.5 is one standard error
_FLOOR = 1e-12  # under every probability: EM never leaves 0, and is slow to leave less
_ROUNDING = 1e-14  # relative, in a sum of logarithms
_STRETCH = 4  # by which the longest extrapolation grows after a success, or shrinks


class Point(NamedTuple):
    """Tables, and what one pass over the cases says of them."""

    tables: np.ndarray
    log_likelihood: float
    objective: float  # the log-likelihood of the cases and the pseudocounts
    gap: float  # the most that any other tables would add to the objective, to first order
    update: np.ndarray  # the tables after one step of EM
    counts: np.ndarray


class Climb(NamedTuple):
    """The way from one start to its end."""

    end: Point
    history: list[float]
    passes: int


def evaluate(likelihood: Likelihood, pseudocount: float, tables: np.ndarray) -> Point:
    """One E-step and one M-step."""
    parameters, tables = likelihood.parameters, np.maximum(tables, _FLOOR)
    log_likelihood, counts = likelihood.counts(tables)
    counts += pseudocount
    objective = log_likelihood + pseudocount * np.log(tables).sum()
    # The Frank–Wolfe gap. The size of EM's step would not do: it is tiny wherever EM is slow.
    slopes = parameters.per_row(np.maximum, counts / tables)
    gap = (slopes - parameters.per_row(np.add, counts)).sum()
    update = parameters.normalise(counts)
    return Point(tables, float(log_likelihood), float(objective), gap, update, counts)


def climb(
    likelihood: Likelihood,
    pseudocount: float,
    start: np.ndarray,
    max_passes: int,
    show: Callable[[float], None],
) -> Climb:
    """Raise the objective until the gap closes or the passes run out."""
    passes, history, longest = 0, [], 1.0

    def visit(tables: np.ndarray) -> Point:
        nonlocal passes
        passes += 1
        return evaluate(likelihood, pseudocount, tables)

    def ends_at(point: Point) -> bool:
        history.append(point.objective)
        show(point.gap)
        return point.gap <= TOLERANCE or passes >= max_passes

    point = visit(start)
    while not ends_at(point):
        before, point = point, visit(point.update)
        if ends_at(point):
            break
        logits, length = _extrapolate(before, point, longest)
        trial = visit(likelihood.parameters.softmax(logits))
        if passes < max_passes:  # a plain step damps what the extrapolation has overshot
            trial = visit(trial.update)
        if trial.objective >= point.objective - _ROUNDING * abs(point.objective):
            point, longest = trial, longest * _STRETCH if length == longest else longest
        else:
            longest = max(length / _STRETCH, 1)
    return Climb(point, history, passes)


def _extrapolate(first: Point, second: Point, longest: float) -> tuple[np.ndarray, float]:
    """Follow two steps further, in logarithms so that probabilities stay positive."""
    a, b, c = np.log(np.maximum([first.tables, second.tables, second.update], _FLOOR))
    step, bend = b - a, c - 2 * b + a
    # Weighted by the counts, so that entries on their way to 0 do not set the pace.
    ratio = (second.counts @ step**2) / max(second.counts @ bend**2, np.finfo(float).eps ** 2)
    length = float(np.clip(np.sqrt(ratio), 1, longest))
    return a + 2 * length * step + length**2 * bend, length
