import itertools
import pickle
import tracemalloc

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax

from jaxinv.bayesnet import ConvergenceWarning, Network, Variable
from jaxinv.bayesnet.cases import parse_cases
from jaxinv.bayesnet.learning import likelihood as likelihood_module
from jaxinv.bayesnet.learning.likelihood import Likelihood
from tests.bayesnet.examples import (
    YES_NO,
    assert_same_network,
    enumerate_joint,
    from_parents,
    lawn,
    project,
    random_evidence,
    random_network,
    records,
    uniform,
)

pytestmark = pytest.mark.filterwarnings("error")


def likelihood_of(net, cases):
    order = list(nx.topological_sort(net.graph))
    return Likelihood(net.variables, order, parse_cases(net.variables, cases), net.memory_limit)


def flat(tables):
    return np.concatenate([table.ravel() for table in tables.values()])


def enumerated_counts(net, cases):
    """The log-likelihood, and the expected counts of the families that are not barren."""
    total, counts = 0, {name: np.zeros_like(table) for name, table in net.tables.items()}
    for case in cases:
        joint = enumerate_joint(net, case)
        total += np.log(joint.sum())
        for name, variable in net.variables.items():
            if case.keys() & {name, *nx.descendants(net.graph, name)}:
                counts[name] += project(net, joint, variable.family) / joint.sum()
    return total, flat(counts)


@pytest.mark.parametrize("seed", range(30))
def test_expected_counts_are_those_of_enumeration(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(likelihood_module, "_CHUNK_TERMS", 40)
    rng = np.random.default_rng(seed)
    net = random_network(rng, most=6)
    cases = [random_evidence(net, rng) for _ in range(8)] + records(net, 8, 0.4, seed)
    cases = [case for case in cases + cases[::3] if net.log_evidence(case) > -np.inf]
    total, counts = likelihood_of(net, cases).counts(flat(net.tables))
    expected_total, expected_counts = enumerated_counts(net, cases)
    assert total == pytest.approx(expected_total, rel=1e-12, abs=1e-12)
    np.testing.assert_allclose(counts, expected_counts, atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_completions_average_to_the_expected_counts(seed):
    rng, draws = np.random.default_rng(seed), 4000
    net = random_network(rng, most=6)
    cases = records(net, 10, 0.5, seed) * 2
    tables = np.tile(flat(net.tables)[:, None], draws)
    counts = likelihood_of(net, cases).counts(tables, rng)[1]
    expected = enumerated_counts(net, cases)[1]
    # A sum of independent indicators has a variance of at most its mean.
    assert (abs(counts.mean(1) - expected) <= 4.5 * np.sqrt(expected / draws) + 1e-12).all()
    assert (counts == counts.round()).all()


@pytest.mark.parametrize("pseudocount", [0, 0.5, 1])
def test_complete_cases_are_counted(pseudocount):
    cases = records(lawn(), 200, 0)
    fitted = lawn().fit(cases, pseudocount=pseudocount)
    for name, variable in lawn().variables.items():
        counts = np.full(variable.table.shape, float(pseudocount))
        for case in cases:
            counts[tuple(lawn().variables[n].index(case[n]) for n in variable.family)] += 1
        np.testing.assert_allclose(
            fitted.tables[name], counts / counts.sum(-1, keepdims=True), atol=1e-15
        )
    assert fitted.report.converged
    assert fitted.report.log_likelihood == pytest.approx(fitted.log_evidence_batch(cases).sum())


def test_what_no_case_bears_on_is_uniform_and_named():
    fitted = lawn().fit([{"rain": "yes"}], pseudocount=0)
    assert fitted.tables["rain"].tolist() == [1, 0]
    assert (fitted.tables["lawn"] == 0.5).all()
    assert "uniform: hose, lawn" in fitted.report.message


@pytest.mark.parametrize("seed", range(16))
def test_the_objective_never_falls_and_ends_at_a_fixed_point_of_plain_em(seed):
    net, pseudocount = random_network(np.random.default_rng(seed), most=5), seed % 2
    cases = records(net, 40, 0.3, seed)
    fitted = uniform(net).fit(cases, pseudocount=pseudocount, restarts=0)
    report, tables = fitted.report, flat(fitted.tables)
    assert (np.diff(report.history) > -1e-10).all()
    total, counts = enumerated_counts(fitted, cases)
    assert report.log_likelihood == pytest.approx(total)
    assert report.history[-1] == pytest.approx(total + (pseudocount and np.log(tables).sum()))
    parameters = likelihood_of(net, cases).parameters
    rows = parameters.per_entry(np.add, counts + pseudocount)
    np.testing.assert_allclose(tables * rows, counts + pseudocount, atol=0.01)


def test_the_optimum_is_the_one_that_a_general_optimiser_finds():
    cases = records(lawn(), 300, 0.4)
    weights = lawn().likelihoods(cases)

    def tables(x):
        return softmax(x[:2]), softmax(x[2:5]), softmax(x[5:].reshape(2, 3, 2), axis=-1)

    def loss(x):
        evidence = [weights[name] for name in lawn().variables]
        each = np.einsum("r,h,rhl,nr,nh,nl->n", *tables(x), *evidence)
        return -np.log(each).sum() - sum(np.log(table).sum() for table in tables(x))

    best, fitted = minimize(loss, np.zeros(17)), lawn().fit(cases)
    for ours, theirs in zip(fitted.tables.values(), tables(best.x), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_gaps_that_depend_on_what_is_seen_cause_no_bias():
    cases = records(lawn(), 20_000, 0)
    for case in cases[::2] + cases[1::4]:
        if case["lawn"] == "dry":
            del case["rain"]
    # At least a quarter of the cases are complete, so the standard error is below 0.006.
    assert lawn().fit(cases).tables["rain"][0] == pytest.approx(0.2, abs=4 * 0.006)


def latent_class():
    signs = [Variable(name, YES_NO, [[0.9, 0.1], [0.2, 0.8]], parents="ill") for name in "abcd"]
    net = Network(Variable("ill", YES_NO, [0.3, 0.7]), *signs)
    return net, [case | {"ill": None} for case in records(net, 5000, 0.1)]


def test_a_hidden_variable_is_found_from_a_symmetric_start():
    net, cases = latent_class()
    fitted = uniform(net).fit(cases)
    assert fitted.report.converged and "other causal effects: ill" in fitted.report.message
    assert fitted.report.log_likelihood > net.log_evidence_batch(cases).sum()
    assert fitted.tables["ill"].min() == pytest.approx(0.3, abs=0.035)  # 4 standard errors


@pytest.mark.parametrize("key", range(4))
def test_hidden_states_keep_the_meaning_that_the_tables_gave_them(key):
    net, cases = latent_class()
    assert net.fit(cases, key=key).tables["ill"][0] < 0.5


def test_restarts_leave_a_local_optimum():
    # Two classes can explain either block of copies, and the larger block is worth more.
    signs = {name: np.eye(2) * 0.96 + 0.02 for name in "abcdefg"}
    trap = Network(
        Variable("h", YES_NO, [0.5, 0.5]),
        *(
            Variable(n, YES_NO, t if n < "d" else t * 0 + 0.5, parents="h")
            for n, t in signs.items()
        ),
    )
    pairs = itertools.product(YES_NO, YES_NO)
    cases = [dict.fromkeys("abc", x) | dict.fromkeys("defg", y) for x, y in pairs] * 50
    once, searched = trap.fit(cases, restarts=0), trap.fit(cases)
    assert searched.report.log_likelihood > once.report.log_likelihood + 100
    with pytest.warns(ConvergenceWarning, match="only 1 of 2 starts"):
        assert not trap.fit(cases, restarts=1, key=2).report.converged


def test_a_variable_that_is_hidden_in_one_context_brings_restarts():
    parents = {"site": [], "ill": []} | {name: ["site", "ill"] for name in "abc"}
    net = from_parents(parents, dict.fromkeys(parents, 2), np.random.default_rng(0))
    cases = records(net, 2000, 0)
    merged = [case | {"ill": None} if case["site"] == "s1" else case for case in cases]
    assert sum(case["ill"] is None for case in merged) < 1000
    assert len(net.fit(merged).report.optima) >= 10
    assert len(net.fit(records(net, 2000, 0.3)).report.optima) == 1


def test_slow_em_is_not_mistaken_for_convergence():
    # Only 20 cases say how to share out the rest, so a plain step gains 1 part in 50,000.
    net = Network(Variable("x", ["a", "b", "c"], [0.8, 0.1, 0.1]))
    cells = np.array([{"a", "b"}] * 1_000_000 + ["a"] * 5 + ["b"] * 15, dtype=object)
    fitted = net.fit({"x": cells})
    assert fitted.report.converged
    assert fitted.tables["x"][0] == pytest.approx(6 / 22, abs=1e-3)


def test_a_fit_that_is_cut_short_says_so():
    with pytest.warns(ConvergenceWarning, match="Raise max_passes") as caught:
        fitted = lawn().fit(records(lawn(), 500, 0.5), max_passes=2)
    assert caught[0].filename == __file__
    assert not fitted.report.converged and "not converged" in repr(fitted.do({"rain": "no"}))


def test_a_long_chain_does_not_underflow():
    parents = {f"v{i}": [f"v{i - 1}"] * (i > 0) for i in range(1000)}
    net = from_parents(parents, dict.fromkeys(parents, 8), np.random.default_rng(0))
    cases = [{n: s for n, s in case.items() if n[-1] in "13579"} for case in records(net, 2, 0)]
    total = likelihood_of(net, cases).counts(flat(net.tables))[0]
    assert total == pytest.approx(net.log_evidence_batch(cases).sum()) and total < -2 * 745


def test_memory_is_bounded_by_the_limit_and_changes_nothing():
    parents = {f"v{i}": [f"v{j}" for j in range(max(i - 2, 0), i)] for i in range(12)}
    net = from_parents(parents, dict.fromkeys(parents, 4), np.random.default_rng(0))
    cases, found = records(net, 5000, 0.3), []
    for net.memory_limit in (2**32, 2**22):
        likelihood = likelihood_of(net, cases)
        tracemalloc.start()
        found.append((likelihood.counts(flat(net.tables))[1], tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
    assert found[1][1] < 2**22 < found[0][1]
    np.testing.assert_allclose(found[1][0], found[0][0])
    net.memory_limit = 2**12
    with pytest.raises(ValueError, match="raise the network's memory_limit"):
        net.fit(cases)


def test_a_network_too_dense_to_query_is_fitted_where_gaps_are_few():
    parents = {f"r{i}": [] for i in range(40)}
    parents |= {a + b: [a, b] for a, b in itertools.combinations(parents, 2) if a[-1] != b[-1]}
    net = from_parents(parents, dict.fromkeys(parents, 2), np.random.default_rng(0))
    cases = records(net, 5, 0.1)
    total = likelihood_of(net, cases).counts(flat(net.tables))[0]
    assert total == pytest.approx(sum(map(net.log_evidence, cases)))
    with pytest.raises(ValueError, match="gaps of a single case"):
        net.fit([{name: "s0" for name in parents if parents[name]}], restarts=0)


def test_a_fit_repeats_survives_pickling_and_shows_a_bar_on_request(capsys):
    cases = records(lawn(), 50, 0.3)
    fitted = lawn().fit(cases)
    assert not capsys.readouterr().err
    assert_same_network(pickle.loads(pickle.dumps(fitted)), lawn().fit(cases, progress=True))
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cases", "options", "message"),
    [
        ([], {}, "nothing to fit"),
        ([{"rain": None}], {}, "nothing to fit"),
        ([{"rain": "yes"}], {"pseudocount": -1}, "pseudocount must"),
        ([{"rain": "yes"}], {"pseudocount": np.nan}, "pseudocount must"),
        ([{"rain": "yes"}], {"restarts": 1.5}, "restarts must"),
        ([{"rain": "yes"}], {"max_passes": 0}, "max_passes must"),
    ],
)
def test_a_senseless_fit_is_refused(cases, options, message):
    with pytest.raises(ValueError, match=message):
        lawn().fit(cases, **options)
