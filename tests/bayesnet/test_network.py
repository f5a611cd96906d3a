import doctest
import itertools
import pickle

import numpy as np
import pytest

from jaxinv.bayesnet import Network, Variable, network
from tests.bayesnet.examples import (
    YES_NO,
    assert_same_network,
    enumerate_joint,
    lawn,
    project,
    random_evidence,
    random_network,
)

RAIN = Variable("rain", YES_NO, {"no": 0.8, "yes": 0.2})


def wet(table, parents="rain"):
    return Variable("wet", YES_NO, table, parents=parents)


def test_the_docstring_example_runs():
    assert doctest.testmod(network) == (0, 2)


@pytest.mark.parametrize(
    "table",
    [
        [[1, 0], [0, 1]],
        np.eye(2),
        [1, 0, 0, 1],
        {"no": [0, 1], "yes": [1, 0]},
        {("yes",): [1, 0], ...: [0, 1]},
        {...: {"no": 1}, "yes": {"no": 0, "yes": 1}},
        ["yes", "no"],
    ],
)
def test_every_form_of_table_means_the_same(table):
    tables = Network(wet(table), RAIN).tables
    assert (tables["wet"].tolist(), tables["rain"].tolist()) == ([[1, 0], [0, 1]], [0.2, 0.8])


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ([], "at least one"),
        ([RAIN, RAIN], "two variables are called 'rain'"),
        ([RAIN, wet(np.eye(2), "rian")], "did you mean 'rain'"),
        ([wet(np.eye(2), "wet")], "cycle: wet → wet"),
        ([Variable("rain", YES_NO, np.eye(2), parents="wet"), wet(np.eye(2))], "rain → wet → rain"),
        ([RAIN, wet([0.5, 0.5])], r"shape \(2, 2\) for \(rain, wet\); found 2"),
        ([RAIN, wet([[1, 0], [1]])], "probabilities of 'wet'"),
        ([RAIN, wet([[1, 0], [0.5, 0.4]])], r"'wet' given \(no\): they sum to 0.9"),
        ([RAIN, wet([[1.5, -0.5], [0, 1]])], r"given \(yes\): must be finite and at least 0"),
        ([RAIN, wet([[1, 0], [np.nan, 1]])], "must be finite"),
        ([RAIN, wet([[1, 0], [0, 0]])], "all are 0"),
        ([RAIN, wet({"yes": [1, 0]})], r"given \(no\): the row is missing"),
        ([RAIN, wet({"yess": [1, 0]})], "did you mean 'yes'"),
        ([RAIN, wet({...: [1]})], "expected 2 numbers, found 1"),
        ([RAIN, wet({("yes", "no"): [1, 0]})], "one state for each"),
        ([RAIN, wet({"yes": [1, 0], ("yes",): [0, 1], "no": [0, 1]})], "given twice"),
        ([RAIN, wet({...: {0: 0.3, 1: 0.7}})], "0 is not a state of 'wet'"),
        ([RAIN, wet(["yes"])], "2 resulting states"),
    ],
)
def test_a_faulty_network_is_refused(variables, message):
    with pytest.raises(ValueError, match=message):
        Network(*variables)


@pytest.mark.parametrize(
    ("states", "message"),
    [("ab", "one string"), ({"a", "b"}, "order"), ([0, 1], "strings"), (["a", "a"], "twice")],
)
def test_faulty_states_are_refused(states, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Variable("x", states, [0.5, 0.5])


def test_rounded_rows_and_weights_are_normalised():
    rounded = Network(Variable("die", ["a", "b", "c"], [0.333] * 3))
    weighted = lawn().with_tables({"hose": [1, 1, 1]}, normalise=True)
    np.testing.assert_allclose([rounded.tables["die"], weighted.tables["hose"]], 1 / 3)


def test_a_network_keeps_its_own_tables():
    table = np.array([0.2, 0.8])
    net = Network(Variable("rain", YES_NO, table))
    table[:] = 0.5
    assert net.marginal("rain")["yes"] == pytest.approx(0.2)
    with pytest.raises(ValueError, match="read-only"):
        net.tables["rain"][0] = 1


def test_a_used_network_survives_pickling():
    net = lawn()
    marginals = net.marginals({"lawn": "wet"})
    copy = pickle.loads(pickle.dumps(net))
    assert_same_network(copy, net)
    assert copy.marginals({"lawn": "wet"}) == marginals


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({"Lawn": "wet"}, "did you mean 'lawn'"),
        ({"lawn": "soaked"}, "choose from 'wet', 'dry'"),
        ({"hose": {"low", "hihg"}}, "did you mean 'high'"),
        ({"hose": set()}, "rules out every state"),
        ({"hose": {"low": 0}}, "rules out every state"),
        ({"hose": {"low": -1}}, "at least 0"),
        ({"hose": {"low": np.nan}}, "finite"),
        ({"hose": {"low": "much"}}, "numbers as weights"),
        ({"hose": np.ones(2)}, "needs 3 weights"),
        ({"hose": 1}, "1 is not a state of 'hose'; choose from 'off'"),
        (["hose"], "evidence must be"),
    ],
)
def test_faulty_evidence_is_refused(evidence, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lawn().marginals(evidence)
    with pytest.raises((TypeError, ValueError), match=f"case 1: .*{message}"):
        lawn().marginals_batch([{}, evidence])


def test_none_is_a_gap_among_cases_but_no_evidence():
    assert lawn().log_evidence_batch([{"hose": None}]) == pytest.approx([0])
    with pytest.raises(TypeError, match="leave out what is not observed"):
        lawn().marginals({"hose": None})


@pytest.mark.parametrize(
    "finding", [["off", "high"], {"off": 1, "high": 1}, np.array([1, 0, 1]), [1, 0, 1]]
)
def test_every_form_of_finding_means_the_same(finding):
    assert lawn().marginal("hose", {"hose": finding}) == pytest.approx(
        {"off": 5 / 7, "low": 0, "high": 2 / 7}
    )


@pytest.mark.parametrize("seed", range(8))
def test_log_density_is_the_chain_rule(seed):
    net = random_network(np.random.default_rng(seed), most=6)
    joint = enumerate_joint(net)
    indices = dict(zip(net.variables, np.indices(joint.shape), strict=True))
    np.testing.assert_allclose(np.exp(net.log_density(indices)), joint)
    names = {name: np.array(v.states)[indices[name]] for name, v in net.variables.items()}
    np.testing.assert_allclose(np.exp(net.log_density(names)), joint)
    assert np.exp(net.log_density(net.most_probable())) == pytest.approx(joint.max())


def test_log_density_needs_a_valid_state_of_every_variable():
    with pytest.raises(ValueError, match="lacks 'hose'"):
        lawn().log_density({"rain": "yes", "lawn": "wet"})
    with pytest.raises(ValueError, match="must be 0 to 2"):
        lawn().log_density({"rain": 0, "hose": -1, "lawn": 0})


def independent(net, joint, a, b, given=()):
    table = project(net, joint, [a, b, *given])
    product = table.sum(0, keepdims=True) * table.sum(1, keepdims=True)
    return np.allclose(table * table.sum((0, 1)), product, rtol=1e-12, atol=0)


@pytest.mark.parametrize("seed", range(25))
def test_d_separation_is_independence_for_generic_tables(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, most=6, zeros=0, least_states=2)
    joint = enumerate_joint(net)
    for a, b in itertools.combinations(net.variables, 2):
        others = [name for name in net.variables if name not in (a, b)]
        given = [name for name in others if rng.random() < 0.4]
        assert net.d_separated(a, b, given) == independent(net, joint, a, b, given)
        assert (b in net.markov_blanket(a)) != independent(net, joint, a, b, others)
    a, b = list(net.variables)[:2]
    evidence = {
        name: {state: rng.uniform(0.1, 1) for state in net.variables[name].states}
        if isinstance(value, dict | set)
        else value
        for name, value in random_evidence(net, rng).items()
        if name not in (a, b)
    }
    assert net.d_separated(a, b, evidence) == independent(net, enumerate_joint(net, evidence), a, b)


def test_d_separation_takes_groups_but_no_overlap():
    assert lawn().d_separated({"rain"}, ["hose"])
    assert not lawn().d_separated("rain", ["hose", "lawn"])
    assert not lawn().d_separated("rain", "hose", given="lawn")
    with pytest.raises(ValueError, match="share 'rain'"):
        lawn().d_separated("rain", "hose", given="rain")
