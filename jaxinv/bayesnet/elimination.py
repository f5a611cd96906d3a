"""Bucket elimination, written once for NumPy, JAX and scaled arrays.

Every array has its cases along the last axis, which has length 1 until evidence reaches it.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from operator import attrgetter, mul
from typing import Any

import numpy as np

from .plan import Bucket, Plan
from .scaled import Scaled, log, share
from .variable import Variables

Factors = list[list[Any]]  # for each bucket, arrays that broadcast against its product

_FEW_ENTRIES = 1024


def place_tables(
    plan: Plan, variables: Variables, states: Mapping[str, Any], replaced: Mapping[str, Any]
) -> Factors:
    """Slice the known `states` out of each table, and line up the rest with its bucket.

    With a single case, a `replaced` table may have a last axis of alternatives.
    """
    factors: Factors = []
    for bucket in plan.buckets:
        scope, placed = bucket.eliminated + bucket.separator, []
        for name in bucket.tables:
            family, table = variables[name].family, replaced.get(name, variables[name].table)
            free = [family.index(member) for member in scope if member in family]
            cut = [axis for axis, member in enumerate(family) if member in plan.sliced]
            free += range(len(family), table.ndim)
            table = table.transpose(free + cut)[..., *[states.get(family[i], 0) for i in cut]]
            # The copy is contiguous, and so then is every product made from it.
            placed.append(table.copy().reshape(bucket.broadcast_shape(family)))
        factors.append(placed)
    factors[-1].append(np.ones(1))  # without evidence the last bucket can be empty
    return factors


def add_weights(plan: Plan, factors: Factors, weights: Mapping[str, Any]) -> Factors:
    """A copy of `factors` with each likelihood in its variable's bucket."""
    factors = [list(placed) for placed in factors]
    for name, likelihood in weights.items():
        home = plan.homes.get(name, -1)
        factors[home].append(likelihood.reshape(plan.buckets[home].broadcast_shape((name,))))
    return factors


def product(factors: list[Any]) -> Any:
    """Multiply the small factors first, so that few steps run at full size."""
    return reduce(mul, sorted(factors, key=attrgetter("size")))


class Elimination:
    """The pass towards the last bucket, kept so that a second pass can return from it."""

    def __init__(
        self,
        plan: Plan,
        factors: Factors,
        maximise: bool = False,
        before_scaling: Callable[[], None] = lambda: None,
    ) -> None:
        """A bucket that leaves float64's range, and those after it, turn to scaled numbers."""
        self.plan, self._maximise = plan, maximise
        self._steps: list[tuple[Any, Any]] = []  # each bucket's product and message
        received: Factors = [[] for _ in plan.buckets]
        with np.errstate(under="raise", over="raise"):
            for i, bucket in enumerate(plan.buckets):
                gathered, step = factors[i] + received[i], None
                if Scaled not in map(type, gathered):
                    try:
                        step = self._step(i, gathered)
                    except FloatingPointError:
                        before_scaling()
                if step is None:
                    with np.errstate(under="ignore"):
                        scaled = [f if isinstance(f, Scaled) else Scaled.of(f) for f in gathered]
                        step = self._step(i, scaled)
                received[bucket.receiver].append(step[1].reshape(plan.message_shapes[i]))
                self._steps.append(step)

    def _step(self, i: int, factors: list[Any]) -> tuple[Any, Any]:
        bucket, sent = self.plan.buckets[i], self.plan.message_shapes[i]
        summed = math.prod(bucket.shape[: len(bucket.eliminated)])
        table = product(factors).reshape((summed, math.prod(sent[:-1]), -1))
        return table, table.max(0) if self._maximise else table.sum(0)

    def log_total(self) -> Any:
        """log P(e) for each case, or the log of the largest P(U, e) if maximising."""
        return log(self._steps[-1][1])[0]

    def conditionals(self) -> Iterator[tuple[Bucket, np.ndarray]]:
        """Last bucket first, P(eliminated | separator, e) with axes in that order, then cases."""
        for bucket, step in zip(reversed(self.plan.buckets), reversed(self._steps), strict=True):
            yield bucket, share(*step)

    def marginals(self) -> dict[str, np.ndarray]:
        """P(variable | e), shaped (states, cases), for every variable that was summed out."""
        buckets, marginals = self.plan.buckets, {}
        senders: list[list[int]] = [[] for _ in buckets]
        for i, bucket in enumerate(buckets[:-1]):
            senders[bucket.receiver].append(i)
        separators: dict[int, np.ndarray] = {}  # P(separator | e), from each bucket's receiver
        for i, bucket in reversed(list(enumerate(buckets))):
            belief, above = share(*self._steps[i]), separators.pop(i, np.ones(1))
            in_place = belief.shape[-1] >= above.shape[-1]  # unless it has yet to meet evidence
            belief = np.multiply(belief, above, out=belief if in_place else None)
            for sender in senders[i]:
                shape = self.plan.message_shapes[sender]
                separators[sender] = _sum_to(belief.reshape((*bucket.shape, -1)), shape)
            rest, cases = _sum_middle(belief), belief.shape[-1]
            for name, size in zip(bucket.eliminated[:-1], bucket.shape, strict=False):
                rest = rest.reshape(size, -1, cases)
                marginals[name], rest = _sum_middle(rest), rest.sum(0)
            marginals.update(dict.fromkeys(bucket.eliminated[-1:], rest))
        return marginals

    def trace_back(self, choose: Callable[[np.ndarray], Any]) -> dict[str, Any]:
        """Give each variable a state, with `choose` picking from the columns of a conditional."""
        states: dict[str, Any] = {}
        for bucket, conditional in self.conditionals():
            own = len(bucket.eliminated)
            given = [states[name] for name in bucket.separator]
            column = np.ravel_multi_index(given, bucket.shape[own:]) if given else 0
            choice = choose(conditional[:, np.atleast_1d(column), 0])
            if own:
                chosen = np.unravel_index(choice, bucket.shape[:own])
                states.update(zip(bucket.eliminated, chosen, strict=True))
        return states


def _sum_to(table: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Sum over the axes where `shape` has a 1, and flatten the rest before the cases."""
    cases = table.shape[-1]
    if table.size <= _FEW_ENTRIES:
        axes = tuple([axis for axis, size in enumerate(shape) if size == 1])
        return table.sum(axes).reshape(-1, cases)
    before = run = 1  # a run of adjacent axes goes in one step, outermost first
    for size, wanted in zip(table.shape, shape, strict=True):
        if wanted == 1:
            run *= size
            continue
        if run > 1:
            table = _sum_middle(table.reshape(before, run, -1))
        before, run = before * size, 1
    return table.reshape(-1, cases)


def _sum_middle(table: np.ndarray) -> np.ndarray:
    # NumPy's own sum crawls when the last axis is short.
    if table.size <= _FEW_ENTRIES:
        return np.add.reduce(table, 1)
    ones = np.ones(table.shape[1])
    return table[..., 0] @ ones[:, None] if table.shape[2] == 1 else ones @ table
