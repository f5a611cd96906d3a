"""The network that users build and query."""

import dataclasses
import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np

from .arcs import Arcs, variables_from
from .cases import Cases, parse_cases
from .columns import tabulate
from .evidence import Case, Evidence, is_traced, known, parse
from .inference import Inference
from .information import mutual_information
from .learning.fit import FitReport, check_options, fit
from .learning.likelihood import Likelihood
from .learning.posterior import Posterior
from .learning.progress import Bar, warn
from .names import distinct_names, unknown
from .plan import Plan
from .scaled import log
from .variable import Variable, VariableError, Variables, checked_table, find

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_TABLE_ENTRIES = 10**8
DEFAULT_MEMORY_LIMIT = 4 * 2**30

Names = str | Collection[str]


class Network:
    """A discrete Bayesian network over `variables`, which may come in any order.

    Each row of a table must sum to 1 up to rounding, unless `normalise` says that rows are
    weights. In `evidence` a value is a state, a set of states (a finding), or a likelihood:
    `{state: weight}`, where states left out weigh 0, or an array in the order of the states.
    `order` names the variables to sum out first; the rest are ordered automatically.

    >>> net = Network(
    ...     Variable("rain", ["yes", "no"], [0.2, 0.8]),
    ...     Variable("lawn", ["wet", "dry"], {"yes": [1, 0], "no": [0.25, 0.75]}, parents="rain"),
    ... )
    >>> net.marginal("rain", {"lawn": "wet"})
    {'yes': 0.5, 'no': 0.5}
    """

    def __init__(self, *variables: Variable, normalise: bool = False) -> None:
        declared = _by_name(variables)
        self._graph = _acyclic_graph(declared)
        _require_modest_tables(declared)
        self._variables = {
            name: dataclasses.replace(
                v, table=checked_table(v, [declared[parent] for parent in v.parents], normalise)
            )
            for name, v in declared.items()
        }
        self._inference = Inference(self._variables, DEFAULT_MEMORY_LIMIT)
        self._report: FitReport | None = None
        self._posterior: Posterior | None = None
        self._intervened: frozenset[str] = frozenset()

    @staticmethod
    def from_arcs(
        arcs: Arcs, cases: Any, *, states: Mapping[str, Sequence[str]] | None = None, **options: Any
    ) -> "Network":
        """The network with these `(parent, child)` arcs, fitted to `cases` with `fit`'s options.

        Each variable has the states that its column shows, unless `states` lists them.
        """
        columns = tabulate(cases)
        blank = Network(*variables_from(arcs, columns, states or {}), normalise=True)
        return blank.fit(columns, **options)

    def __repr__(self) -> str:
        doubt = ", whose fit has not converged" if self.report and not self.report.converged else ""
        return f"<Network of {len(self._graph)} variables and {self._graph.size()} arcs{doubt}>"

    @property
    def report(self) -> FitReport | None:
        """How the fit that made this network went, if one did."""
        return self._report

    @property
    def variables(self) -> dict[str, Variable]:
        """The variables by name, each with its table as an array."""
        return dict(self._variables)

    @property
    def tables(self) -> dict[str, np.ndarray]:
        """Each variable's table, with one axis per parent and its own states last."""
        return {name: variable.table for name, variable in self._variables.items()}

    @property
    def graph(self) -> nx.DiGraph:
        """The arcs from parents to children, as a frozen networkx graph."""
        return self._graph

    @property
    def memory_limit(self) -> float:
        """The bytes that a query may use; a plan that needs more is refused before it starts."""
        return self._inference.memory_limit

    @memory_limit.setter
    def memory_limit(self, limit: float) -> None:
        if not (isinstance(limit, Real) and float(limit) > 0):
            raise ValueError(f"memory_limit must be a positive number of bytes, not {limit!r}")
        self._inference.memory_limit = limit

    def with_tables(self, tables: Mapping[str, Any], *, normalise: bool = False) -> "Network":
        """A new network in which `tables` replace those of the variables that they name."""
        changed = {
            name: dataclasses.replace(find(self._variables, name), table=table)
            for name, table in tables.items()
        }
        return self._with_variables(changed, normalise)

    def fit(
        self,
        cases: Any,
        *,
        pseudocount: float = 1,
        restarts: int | None = None,
        max_passes: int = 5000,
        key: jax.Array | int = 0,
        progress: bool | None = None,
    ) -> "Network":
        """A new network with tables in proportion to the counts in `cases` plus `pseudocount`.

        `cases` is a list of dictionaries or a DataFrame, where None and NaN are missing. EM fills
        the gaps, starting near this network's tables and then from `restarts` random ones, by
        default only where several optima are likely. Each start may take `max_passes` over the
        cases. The result's `report` says whether it converged, and a warning if it did not.
        """
        check_options(pseudocount, restarts, max_passes)
        parsed, rng = parse_cases(self._variables, cases), _generator(key)
        if parsed.doubt:
            raise ValueError(parsed.doubt)
        parents_first = list(nx.topological_sort(self._graph))
        likelihood = Likelihood(self._variables, parents_first, parsed, self.memory_limit)
        if len(likelihood.hidden) == len(self._variables):
            raise ValueError("there is nothing to fit: no case observes any variable")
        with Bar(progress) as bar:
            optima, report = fit(likelihood, pseudocount, restarts, max_passes, rng, bar)
        likelihood.release()
        fitted = self.with_tables(likelihood.parameters.tables(optima[0]))
        fitted._report = report
        fitted._posterior = Posterior(likelihood, pseudocount, optima, int(rng.integers(2**63)))
        if not report.converged:
            warn(report.message, stacklevel=1)
        return fitted

    def do(self, interventions: Mapping[str, Any]) -> "Network":
        """A new network in which variables are set by force, and so cut off from their parents.

        Each is set to a state, or at random by `{state: p}`.
        """
        if not isinstance(interventions, Mapping):
            raise TypeError(f"interventions must be {{variable: state}}, not {interventions!r}")
        changed = {}
        for name, setting in interventions.items():
            variable = find(self._variables, name)
            if not isinstance(setting, Mapping):
                setting = {variable.states[variable.index(setting)]: 1}
            changed[name] = Variable(name, variable.states, variable.in_order(setting))
        network = self._with_variables(changed)
        network._report, network._posterior = self._report, self._posterior
        network._intervened = self._intervened.union(changed)
        return network

    def d_separated(self, a: Names, b: Names, given: Names | Evidence = ()) -> bool:
        """Whether the graph makes `a` independent of `b` once the states of `given` are known.

        `given` may be evidence. A finding or a likelihood then opens converging connections but
        blocks nothing.
        """
        graph, first, second = self._graph, set(self._names(a, "a")), set(self._names(b, "b"))
        observed: set[Any] = set(self._names(given, "given"))
        if isinstance(given, Mapping):
            # Uncertain evidence acts as an observed child.
            reports = {name: (name, "report") for name in observed - known(self._case(given))}
            graph = nx.DiGraph(graph)
            graph.add_edges_from(reports.items())
            observed = {reports.get(name, name) for name in observed}
        if shared := first & second | (first | second) & observed:
            raise ValueError(f"a, b and given must not overlap, but share {min(shared)!r}")
        return nx.is_d_separator(graph, first, second, observed)

    def markov_blanket(self, name: str) -> set[str]:
        """The variable's parents, its children and its children's other parents."""
        members = [find(self._variables, name).name, *self._graph.successors(name)]
        return {other for member in members for other in self._variables[member].family} - {name}

    def log_density(self, states: Mapping[str, Any], *, tables: Any = None) -> Any:
        """log P(U) by the chain rule, for a state of every variable, or an array of states each.

        A state is a name or an index. Indices and `tables` (see `log_evidence`) may be traced.
        """
        if missing := self._variables.keys() - self._names(states, "states"):
            raise ValueError(f"states lacks {min(missing)!r}; log_evidence takes partial cases")
        indices = {name: _indices(self._variables[name], given) for name, given in states.items()}
        plain = tables is None and not is_traced(indices.values())
        total = 0.0
        for name, table in (self.tables | self._replacements(tables)).items():
            at = tuple(indices[member] for member in self._variables[name].family)
            total += log(table[at] if plain else _entry_or_zero(jnp.asarray(table), at))
        return total

    def log_evidence(
        self, evidence: Evidence | None = None, *, tables: Any = None, order: Sequence[str] = ()
    ) -> Any:
        """log P(e), which is −∞ for impossible evidence.

        `tables` maps variables to arrays that stand in for their tables, each row divided by its
        sum. With them, or with traced likelihoods, the result is a JAX scalar that works under
        `jit`, `vmap` and `grad`; otherwise it is a float.
        """
        case = parse(self._variables, evidence, traceable=True)
        plan = self._inference.plan(case, order=self._names(order, "order"))
        if tables is None and not is_traced(case.values()):
            return float(self._inference.eliminate(plan, case).log_total()[0])
        return self._inference.traced_log_evidence(plan, case, self._replacements(tables))

    def log_evidence_batch(self, cases: Any) -> np.ndarray:
        """log P(e) for each of the cases, given as for `fit`."""
        return self._inference.log_evidence(self._cases(cases))

    def likelihoods(self, cases: Any) -> dict[str, np.ndarray]:
        """The cases as `{variable: weights (cases, states)}`, to `vmap` `log_evidence` over."""
        weights = self._cases(cases).batch().weights
        return {name: columns.T for name, columns in weights.items()}

    def marginal(
        self, name: str, evidence: Evidence | None = None, *, order: Sequence[str] = ()
    ) -> dict[str, float]:
        """P(variable | e) as `{state: p}`."""
        return self._by_state(name, self.joint([name], evidence, order=order))

    def marginals(
        self, evidence: Evidence | None = None, *, order: Sequence[str] = ()
    ) -> dict[str, dict[str, float]]:
        """P(variable | e) for every variable, as `{variable: {state: p}}`."""
        found = self._inference.marginals(self._case(evidence), self._names(order, "order"))
        return {name: self._by_state(name, found[name]) for name in self._variables}

    def marginals_batch(self, cases: Any) -> dict[str, np.ndarray]:
        """All marginals for each of the cases, as `{variable: array (cases, states)}`."""
        return self._inference.marginals_batch(self._cases(cases))

    def interval(
        self,
        name: str,
        evidence: Evidence | None = None,
        *,
        level: float = 0.95,
        progress: bool | None = None,
    ) -> dict[str, tuple[float, float]]:
        """Credible intervals for P(variable | e) in a fitted network, as `{state: (low, high)}`."""
        if self._posterior is None:
            raise ValueError("intervals need a network that fit has returned, or do on one")
        if not (isinstance(level, Real) and 0 < float(level) < 1):
            raise ValueError(f"level must lie between 0 and 1, not {level!r}")
        self.marginal(name, evidence)  # refuses impossible evidence
        case, plan = self._case(evidence), self.plan(name, evidence)
        self._posterior.require_defined({name, *case, *self._intervened})

        def query(tables: dict[str, np.ndarray]) -> np.ndarray:
            for forced in self._intervened:
                table = self._variables[forced].table[:, None]
                tables[forced] = table.repeat(tables[forced].shape[-1], axis=1)
            return self._inference.joints(plan, case, tables)

        with Bar(progress) as bar:
            ends = self._posterior.interval(query, level, bar).tolist()
        return dict(zip(self._variables[name].states, map(tuple, ends), strict=True))

    def value_of_information(
        self, target: str, evidence: Evidence | None = None
    ) -> dict[str, float]:
        """The bits that observing each variable is expected to tell about `target`, most first.

        This is their mutual information given the evidence. Known variables are left out.
        """
        prior, case = self.joint([target], evidence), self._case(evidence)
        possible = np.flatnonzero(prior).tolist()
        given = [self._inference.marginals(case | {target: state}, ()) for state in possible]
        settled = known(case) | {target}
        bits = {
            name: mutual_information(prior[possible], np.hstack([m[name] for m in given]))
            for name in self._variables
            if name not in settled
        }
        return dict(sorted(bits.items(), key=lambda item: -item[1]))

    def joint(
        self, names: Sequence[str], evidence: Evidence | None = None, *, order: Sequence[str] = ()
    ) -> np.ndarray:
        """P(variables | e), with one axis for each of `names`."""
        plan = self.plan(names, evidence, order=order)
        last, joint = next(self._inference.posterior(plan, self._case(evidence)).conditionals())
        return joint.reshape(last.shape)

    def most_probable(
        self, evidence: Evidence | None = None, *, order: Sequence[str] = ()
    ) -> dict[str, str]:
        """The most probable explanation: the states of all variables that maximise P(U, e)."""
        best = self._inference.most_probable(self._case(evidence), self._names(order, "order"))
        return {name: variable.states[best[name]] for name, variable in self._variables.items()}

    def plan(
        self, names: Names = (), evidence: Evidence | None = None, *, order: Sequence[str] = ()
    ) -> Plan:
        """How `joint` would eliminate for these arguments, or `log_evidence` without `names`."""
        kept, first = self._names(names, "names"), self._names(order, "order")
        return self._inference.plan(self._case(evidence), kept, first)

    def sample(
        self, key: jax.Array | int, count: int, evidence: Evidence | None = None
    ) -> dict[str, np.ndarray]:
        """`count` independent, exact draws from P(U | e), as `{variable: array of states}`.

        `key` is a JAX random key or an integer seed.
        """
        if not (isinstance(count, Integral) and count >= 0):
            raise ValueError(f"count must be a whole number of at least 0, not {count!r}")
        rng, parents_first = _generator(key), nx.topological_sort(self._graph)
        drawn = self._inference.sample(self._case(evidence), count, rng, parents_first)
        return {
            name: np.array(variable.states, dtype=object)[drawn[name]]
            for name, variable in self._variables.items()
        }

    def plot(self, evidence: Evidence | None = None) -> "Figure":
        """Draw the graph with each variable's marginal; those with evidence stand out."""
        from .picture import MAX_VARIABLES, draw  # matplotlib is slow to import

        if len(self._variables) > MAX_VARIABLES:
            raise ValueError(f"a picture holds at most {MAX_VARIABLES} variables, not {self!r}")
        return draw(self._graph, self.marginals(evidence), evidence or ())

    def _with_variables(self, changed: Variables, normalise: bool = False) -> "Network":
        network = Network(*{**self._variables, **changed}.values(), normalise=normalise)
        network.memory_limit = self.memory_limit
        return network

    def _cases(self, cases: Any) -> Cases:
        parsed = parse_cases(self._variables, cases)
        if parsed.doubt:  # in a few cases, a state is often absent by chance
            warnings.warn(parsed.doubt, stacklevel=3)
        return parsed

    def _case(self, evidence: Evidence | None) -> Case:
        return parse(self._variables, evidence)

    def _names(self, names: Names, argument: str) -> list[str]:
        return [find(self._variables, name).name for name in distinct_names(names, argument)]

    def _by_state(self, name: str, probabilities: np.ndarray) -> dict[str, float]:
        return dict(zip(self._variables[name].states, probabilities.ravel().tolist(), strict=True))

    def _replacements(self, tables: Mapping[str, Any] | None) -> dict[str, jax.Array]:
        if not isinstance(tables, Mapping | None):
            raise TypeError(f"tables must be {{variable: array}}, not {type(tables).__name__}")
        replaced = {}
        for name, given in (tables or {}).items():
            variable, table = find(self._variables, name), jnp.asarray(given, dtype=float)
            if table.shape != variable.table.shape:
                raise ValueError(
                    f"the table of {name!r} needs shape {variable.table.shape}, not {table.shape}"
                )
            if not is_traced([table]):
                parents = [self._variables[parent] for parent in variable.parents]
                checked_table(dataclasses.replace(variable, table=table), parents, normalise=True)
            rows = table.reshape(-1, len(variable.states))
            replaced[name] = (rows / rows.sum(axis=1, keepdims=True)).reshape(table.shape)
        return replaced


def _generator(key: jax.Array | int) -> np.random.Generator:
    seed = key if isinstance(key, int | np.integer) else np.asarray(jax.random.key_data(key))
    return np.random.default_rng(seed)


def _by_name(variables: Sequence[Variable]) -> dict[str, Variable]:
    if not variables:
        raise ValueError("a network needs at least one variable")
    declared = {}
    for variable in variables:
        if not isinstance(variable, Variable):
            kind = type(variable).__name__
            raise TypeError(f"expected a Variable, not {kind}; unpack a list: Network(*variables)")
        if variable.name in declared:
            raise VariableError(f"two variables are called {variable.name!r}", variable.name)
        declared[variable.name] = variable
    return declared


def _acyclic_graph(variables: Variables) -> nx.DiGraph:
    graph = nx.DiGraph()
    graph.add_nodes_from(variables)
    for name, variable in variables.items():
        for parent in variable.parents:
            if parent not in variables:
                cause = unknown(parent, variables, "a variable of the network")
                raise VariableError(f"parents of {name!r}: {cause}", name)
            graph.add_edge(parent, name)
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [parent for parent, _ in nx.find_cycle(graph)]
        raise VariableError(f"the arcs form a cycle: {' → '.join([*cycle, cycle[0]])}", cycle[0])
    return nx.freeze(graph)


def _require_modest_tables(variables: Variables) -> None:
    entries = 0
    for name, variable in variables.items():
        entries += math.prod(len(variables[member].states) for member in variable.family)
        if entries > MAX_TABLE_ENTRIES:
            limit = f"the limit of {MAX_TABLE_ENTRIES:,} entries"
            raise VariableError(f"with the table of {name!r} the network passes {limit}", name)


def _indices(variable: Variable, states: Any) -> Any:
    if is_traced([states]):
        return states
    states = np.asarray(states)
    if states.dtype.kind not in "iu":
        return np.vectorize(variable.index, otypes=[int])(states.astype(object))
    if ((states < 0) | (states >= len(variable.states))).any():
        raise ValueError(f"indices of {variable.name!r} must be 0 to {len(variable.states) - 1}")
    return states


def _entry_or_zero(table: jax.Array, at: tuple[Any, ...]) -> jax.Array:
    """A traced index cannot be checked, so one out of range gets probability 0."""
    return table.at[at].get(mode="fill", fill_value=0, wrap_negative_indices=False)
