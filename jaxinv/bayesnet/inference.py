"""Chooses plans and arithmetic for each query, and runs the elimination."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from .cases import Cases
from .elimination import Elimination, Factors, add_weights, place_tables, product
from .evidence import Batch, Case, known, single
from .plan import Plan, make_plan
from .scaled import Scaled
from .variable import Variables, ancestral

_PLAIN_BYTES, _SCALED_BYTES = 16, 48  # per entry of a plan, temporaries included
_MERGED_ENTRIES = 512
_MANY_CASES = 8  # from here on, merging buckets adds more arithmetic than it saves in steps
_CHUNK_ENTRIES = 2**21
_REUSABLE_ENTRIES_PER_VARIABLE = 2_500  # about what planning afresh costs
_ENTRIES_WORTH_SPLITTING = 2**23
_IMPOSSIBLE = "the evidence has probability 0: the network rules out this combination"


class Inference:
    """Exact inference on checked variables and parsed evidence."""

    def __init__(self, variables: Variables, memory_limit: float) -> None:
        self.variables, self.memory_limit = variables, memory_limit
        self._positions = {name: i for i, name in enumerate(variables)}
        self._reusable_plans: dict[int, Plan | None] = {}
        self._placed_tables: dict[Plan, Factors] = {}

    def plan(self, case: Case, kept: Sequence[str] = (), order: Sequence[str] = ()) -> Plan:
        """The plan for P(kept, e), without the barren variables."""
        relevant = self._relevant({*kept, *case})
        return make_plan(self.variables, relevant, known(case), kept=kept, first=order)

    def eliminate(
        self,
        plan: Plan,
        evidence: Case | Batch,
        maximise: bool = False,
        replaced: Mapping[str, np.ndarray] | None = None,
    ) -> Elimination:
        """Eliminate in NumPy's float64, with scaled numbers where its range runs out."""
        plan.require_memory(_PLAIN_BYTES, self.memory_limit)
        if not isinstance(evidence, Batch):
            evidence = single(self.variables, evidence, plan.sliced)
        states, weights = evidence
        placed = None if replaced else self._placed_tables.get(plan)
        tables = placed or place_tables(plan, self.variables, states, replaced or {})
        factors = add_weights(plan, tables, weights)
        require_more = partial(plan.require_memory, _SCALED_BYTES, self.memory_limit)
        return Elimination(plan, factors, maximise, require_more)

    def posterior(self, plan: Plan, case: Case, maximise: bool = False) -> Elimination:
        """The elimination of one case, which must be possible."""
        elimination = self.eliminate(plan, case, maximise)
        if elimination.log_total()[0] == -np.inf:
            raise ValueError(_IMPOSSIBLE)
        return elimination

    def joints(self, plan: Plan, case: Case, tables: Mapping[str, np.ndarray]) -> np.ndarray:
        """P(kept | e), shaped (states, draws), for `tables` with draws along their last axis."""
        draws, step = max(table.shape[-1] for table in tables.values()), self._chunk_size(plan)
        joints = np.empty((plan.buckets[-1].size, draws))
        for start in range(0, draws, step):
            some = {name: table[..., start : start + step] for name, table in tables.items()}
            elimination = self.eliminate(plan, case, replaced=some)
            joints[:, start : start + step] = next(elimination.conditionals())[1][:, 0]
        return joints

    def traced_log_evidence(self, plan: Plan, case: Case, replaced: Mapping[str, Any]) -> Any:
        """log P(e) in JAX, where underflow cannot be caught and so numbers are always scaled."""
        plan.require_memory(_SCALED_BYTES, self.memory_limit)
        states, weights = single(self.variables, case, plan.sliced)
        factors = add_weights(plan, place_tables(plan, self.variables, states, replaced), weights)
        # Constants are scaled in float64 first, as they may lie outside float32's range.
        scaled = [
            [Scaled(jnp.asarray(s.unit), jnp.asarray(s.log_scale)) for s in map(Scaled.of, placed)]
            for placed in factors
        ]
        return Elimination(plan, scaled).log_total()[0]

    def log_evidence(self, cases: Cases) -> np.ndarray:
        """log P(e) for each case."""
        result = np.empty(cases.count)
        for numbers, plan, batch in self._chunks(cases, targets=()):
            result[numbers] = self.eliminate(plan, batch).log_total()
        return result

    def marginals(self, case: Case, order: Sequence[str]) -> dict[str, np.ndarray]:
        """P(variable | e), shaped (states, 1), for every variable."""
        reusable = None if order else self._reusable_plan(_MERGED_ENTRIES)
        marginals: dict[str, np.ndarray] = {}
        for plan in [reusable] if reusable else self._fresh_plans(case, 1, self.variables, order):
            marginals |= self._marginals(self.posterior(plan, case), _sliced_states(plan, case))
        return marginals

    def marginals_batch(self, cases: Cases) -> dict[str, np.ndarray]:
        """P(variable | e), shaped (cases, states), for every variable."""
        result = {n: np.empty((cases.count, len(v.states))) for n, v in self.variables.items()}
        for numbers, plan, batch in self._chunks(cases, self.variables):
            elimination = self.eliminate(plan, batch)
            if (log_total := elimination.log_total()).min() == -np.inf:
                where, cure = cases.where(numbers[log_total.argmin()]), "gives -inf for all such"
                raise ValueError(f"{where}: {_IMPOSSIBLE}; log_evidence_batch {cure} cases")
            for name, marginal in self._marginals(elimination, batch.states).items():
                result[name][numbers] = marginal.T
        return result

    def most_probable(self, case: Case, order: Sequence[str]) -> dict[str, int]:
        """The states that maximise P(U, e). A maximum does not sum to 1, so nothing is barren."""
        plan = make_plan(
            self.variables, self.variables, known(case), first=order, merge_up_to=_MERGED_ENTRIES
        )
        chosen = self.posterior(plan, case, maximise=True).trace_back(lambda p: p.argmax(0))
        return _sliced_states(plan, case) | {name: int(state[0]) for name, state in chosen.items()}

    def sample(
        self, case: Case, count: int, rng: np.random.Generator, parents_first: Iterable[str]
    ) -> dict[str, np.ndarray]:
        """Independent draws from P(U | e): back through the buckets, then on to the barren."""

        def draw(columns: np.ndarray) -> np.ndarray:
            cumulative = columns.cumsum(axis=0)
            return (cumulative <= rng.random(count) * cumulative[-1]).sum(axis=0)

        plan = self.plan(case)
        states = {name: np.full(count, i) for name, i in _sliced_states(plan, case).items()}
        states |= self.posterior(plan, case).trace_back(draw)
        for name in parents_first:
            if name not in states:
                variable = self.variables[name]
                rows = variable.table[tuple(states[parent] for parent in variable.parents)]
                states[name] = draw(np.atleast_2d(rows).T)
        return states

    def _relevant(self, names: set[str]) -> list[str]:
        """In the network's order, so that plans repeat, at a cost that ignores the barren."""
        return sorted(ancestral(self.variables, names), key=self._positions.__getitem__)

    def _marginals(
        self, elimination: Elimination, states: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        marginals = elimination.marginals()
        for name in elimination.plan.sliced:
            indices = np.arange(len(self.variables[name].states))[:, None]
            marginals[name] = (indices == states.get(name, 0)).astype(float)
        return marginals

    def _chunks(
        self, cases: Cases, targets: Collection[str]
    ) -> Iterator[tuple[np.ndarray, Plan, Batch]]:
        """The numbers of cases to eliminate together, their plan and their evidence."""
        reusable = self._reusable_plan(_merge_limit(cases.count))
        for numbers in [np.arange(cases.count)] if reusable else cases.patterns():
            if reusable:
                plans = [reusable]
            else:
                plans = self._fresh_plans(cases.case(int(numbers[0])), len(numbers), targets)
            for plan in plans:
                step = self._chunk_size(plan)
                for start in range(0, len(numbers), step):
                    chunk = numbers[start : start + step]
                    yield chunk, plan, cases.take(chunk).batch(plan.sliced)

    def _chunk_size(self, plan: Plan) -> int:
        return max(1, int(min(_CHUNK_ENTRIES, self.memory_limit / _SCALED_BYTES)) // plan.entries)

    def _reusable_plan(self, merge_up_to: int) -> Plan | None:
        """One plan for all evidence, if the network is so sparse that slicing would not pay."""
        if merge_up_to not in self._reusable_plans:
            self._reusable_plans[merge_up_to] = None
            plan = make_plan(self.variables, self.variables, (), merge_up_to=merge_up_to)
            if plan.entries <= _REUSABLE_ENTRIES_PER_VARIABLE * len(self.variables):
                tables = place_tables(plan, self.variables, {}, {})
                with contextlib.suppress(FloatingPointError), np.errstate(under="raise"):
                    tables = [[product(placed)] if placed else [] for placed in tables]
                self._reusable_plans[merge_up_to], self._placed_tables[plan] = plan, tables
        reusable = self._reusable_plans[merge_up_to]
        fits = reusable and reusable.entries * _SCALED_BYTES <= self.memory_limit
        return reusable if fits else None

    def _fresh_plans(
        self, case: Case, count: int, targets: Collection[str], order: Sequence[str] = ()
    ) -> list[Plan]:
        """Plans that between them cover `targets`, for `count` cases with the pattern of `case`.

        A barren variable ties its parents together though no other marginal needs it. Where
        that makes one plan huge, several that each leave most of them out are far smaller.
        """
        observed = set(case)

        def plan_for(names: Collection[str]) -> Plan:
            relevant = self._relevant(observed.union(names))
            return make_plan(
                self.variables, relevant, known(case), first=order, merge_up_to=_merge_limit(count)
            )

        def split(plan: Plan, leaves: Sequence[str]) -> list[Plan]:
            if plan.entries <= small or len(leaves) < 2:
                plan.require_memory(_PLAIN_BYTES, self.memory_limit)
                return [plan]
            halves = leaves[: len(leaves) // 2], leaves[len(leaves) // 2 :]
            parts = [part for half in halves for part in split(plan_for(half), half)]
            return [plan] if plan.entries <= min(fits, sum(p.entries for p in parts)) else parts

        whole, fits = plan_for(targets), self.memory_limit / _PLAIN_BYTES
        if whole.entries <= min(fits, _ENTRIES_WORTH_SPLITTING):
            return [whole]
        small = min(fits, max(_ENTRIES_WORTH_SPLITTING, 4 * plan_for(()).entries))
        covered = observed.union(*(variable.parents for variable in self.variables.values()))
        return split(whole, [name for name in targets if name not in covered])


def _merge_limit(count: int) -> int:
    return _MERGED_ENTRIES if count < _MANY_CASES else 0


def _sliced_states(plan: Plan, case: Case) -> dict[str, int]:
    """The state of each sliced variable: the observed one, or its only one."""
    return dict.fromkeys(plan.sliced, 0) | {name: case[name] for name in known(case)}
