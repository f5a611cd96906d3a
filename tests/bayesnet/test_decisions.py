import numpy as np
import pytest

from jaxinv.bayesnet import Network, Variable
from tests.bayesnet.examples import (
    YES_NO,
    enumerate_joint,
    lawn,
    project,
    random_evidence,
    random_network,
)


@pytest.mark.parametrize("seed", range(25))
def test_an_intervention_is_the_truncated_factorisation(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, most=6, zeros=0)
    names, before = list(net.variables), net.marginals()
    forced = {n: str(rng.choice(net.variables[n].states)) for n in rng.choice(names, 2).tolist()}
    joint = enumerate_joint(net, forced)
    for name in forced:
        family, axes = [names.index(n) for n in net.variables[name].family], range(len(names))
        joint = np.einsum(joint, axes, 1 / net.tables[name], family, axes)
    np.testing.assert_allclose(net.do(forced).joint(names), joint, atol=1e-14)
    assert net.marginals() == before


def test_acting_differs_from_seeing_where_there_is_a_confounder():
    net = Network(
        Variable("severe", YES_NO, [0.5, 0.5]),
        Variable("drug", YES_NO, [[0.9, 0.1], [0.1, 0.9]], parents="severe"),
        Variable("cured", YES_NO, [4, 6, 3, 7, 9, 1, 8, 2], parents=["severe", "drug"]),
        normalise=True,
    )
    seen = [net.marginal("cured", {"drug": state})["yes"] for state in YES_NO]
    done = [net.do({"drug": state}).marginal("cured")["yes"] for state in YES_NO]
    assert seen == pytest.approx([0.45, 0.75]) and done == pytest.approx([0.65, 0.55])
    trial = net.do({"drug": {"yes": 0.5, "no": 0.5}})
    assert trial.marginal("cured", {"drug": "yes"})["yes"] == pytest.approx(0.65)
    assert trial.d_separated("severe", "drug")


@pytest.mark.parametrize(
    ("interventions", "message"),
    [
        ({"hoze": "low"}, "did you mean 'hose'"),
        ({"hose": "lo"}, "did you mean 'low'"),
        ({"hose": {"low", "off"}}, "not a state of 'hose'"),
        ({"hose": {"low": 0.5}}, "sum to 0.5"),
        ("hose", "interventions must be"),
    ],
)
def test_a_faulty_intervention_is_refused(interventions, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lawn().do(interventions)


@pytest.mark.parametrize("seed", range(25))
def test_the_value_of_information_is_the_mutual_information(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, most=6)
    target, evidence = next(iter(net.variables)), random_evidence(net, rng)
    while not (joint := enumerate_joint(net, evidence)).any():
        evidence.popitem()
    values = net.value_of_information(target, evidence)
    assert list(values.values()) == sorted(values.values(), reverse=True)
    assert values.keys() >= net.variables.keys() - {target, *evidence}
    for name, bits in values.items():
        pair = project(net, joint, [target, name]) / joint.sum()
        apart, possible = np.outer(pair.sum(1), pair.sum(0)), pair > 0
        expected = pair[possible] @ np.log2(pair[possible] / apart[possible])
        assert bits == pytest.approx(expected, abs=1e-12)
