import math
import tracemalloc

import jax
import numpy as np
import pytest
from scipy.stats import binom

from jaxinv.bayesnet import Network, Variable, elimination, inference
from tests.bayesnet.examples import (
    YES_NO,
    enumerate_joint,
    from_parents,
    lawn,
    project,
    random_evidence,
    random_network,
)

# Small networks would otherwise never take the routes that large ones take.
ROUTES = {
    "default": [],
    "sliced": [
        (inference, "_REUSABLE_ENTRIES_PER_VARIABLE", 0),
        (inference, "_MERGED_ENTRIES", 12),
        (inference, "_CHUNK_ENTRIES", 200),
        (elimination, "_FEW_ENTRIES", 0),
    ],
    "split": [
        (inference, "_REUSABLE_ENTRIES_PER_VARIABLE", 0),
        (inference, "_MERGED_ENTRIES", 0),
        (inference, "_ENTRIES_WORTH_SPLITTING", 0),
    ],
}


@pytest.fixture(params=ROUTES)
def route(request, monkeypatch):
    for setting in ROUTES[request.param]:
        monkeypatch.setattr(*setting)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-12)


def check_queries(net, evidence, joint, order, log_scale=0.0):
    total, names = joint.sum(), list(net.variables)
    if total == 0:
        assert net.log_evidence(evidence, order=order) == -math.inf
        for query in (net.marginals, net.most_probable, lambda e: net.joint(names[:1], e)):
            with pytest.raises(ValueError, match="probability 0"):
                query(evidence)
        return
    close(net.log_evidence(evidence, order=order), math.log(total) + log_scale)
    marginals = net.marginals(evidence, order=order)
    assert list(marginals) == names
    for name, variable in net.variables.items():
        expected = dict(zip(variable.states, project(net, joint, [name]) / total, strict=True))
        assert marginals[name] == pytest.approx(expected, abs=1e-12)
        assert net.marginal(name, evidence, order=order) == pytest.approx(expected, abs=1e-12)
    several = [names[2], names[0], names[1]]
    close(net.joint(several, evidence, order=order), project(net, joint, several) / total)
    best = net.most_probable(evidence, order=order)
    close(joint[tuple(v.index(best[name]) for name, v in net.variables.items())], joint.max())


@pytest.mark.parametrize("seed", range(40))
def test_queries_match_enumeration(seed, route):
    rng = np.random.default_rng(seed)
    net = random_network(rng, most=7)
    for evidence in ({}, random_evidence(net, rng), random_evidence(net, rng)):
        joint = enumerate_joint(net, evidence)
        check_queries(net, evidence, joint, order=())
        order = rng.permutation(list(net.variables))[: rng.integers(1, 8)].tolist()
        check_queries(net, evidence, joint, order)


@pytest.mark.parametrize("scale", [1e-250, 1e250])
@pytest.mark.parametrize("seed", range(15))
def test_queries_survive_weights_beyond_float64(seed, scale):
    rng = np.random.default_rng(seed)
    net = random_network(rng, most=6)
    evidence = random_evidence(net, rng)
    scaled = {}
    for name in list(net.variables)[:2]:
        evidence[name] = {state: rng.uniform(0.1, 1) for state in net.variables[name].states}
        scaled[name] = {state: weight * scale for state, weight in evidence[name].items()}
    check_queries(net, evidence | scaled, enumerate_joint(net, evidence), (), 2 * math.log(scale))


@pytest.mark.parametrize("seed", range(12))
def test_batches_match_enumeration(seed, route):
    rng = np.random.default_rng(seed)
    net = random_network(rng, most=5)
    cases = [random_evidence(net, rng) for _ in range(12)] + [{}]
    draws, pattern = net.sample(seed, 11), list(net.variables)[:2]
    cases += [{name: draws[name][i] for name in pattern} for i in range(11)]
    joints = [enumerate_joint(net, case) for case in cases]
    close(np.exp(net.log_evidence_batch(cases)), [joint.sum() for joint in joints])
    possible = [i for i, joint in enumerate(joints) if joint.any()]
    for chosen in (possible, possible[:3]):
        marginals = net.marginals_batch([cases[i] for i in chosen])
        for name in net.variables:
            expected = [project(net, joints[i], [name]) / joints[i].sum() for i in chosen]
            close(marginals[name], expected)


@pytest.mark.parametrize("seed", range(12))
def test_samples_follow_the_posterior(seed):
    rng = np.random.default_rng(seed)
    net, count = random_network(rng, most=6), 20_000
    evidence = random_evidence(net, rng) if seed % 3 else {}
    while not (joint := enumerate_joint(net, evidence)).any():
        evidence = random_evidence(net, rng)
    draws, counts = net.sample(jax.random.key(seed), count, evidence), np.zeros(joint.shape)
    np.add.at(counts, tuple(list(map(v.index, draws[n])) for n, v in net.variables.items()), 1)
    low, high = binom.interval(1 - 1e-7, count, joint / joint.sum())
    assert ((low <= counts) & (counts <= high)).all()


def test_the_key_decides_the_samples():
    first, again, other = (lawn().sample(jax.random.key(k), 50)["hose"] for k in (1, 1, 2))
    assert list(first) == list(again) != list(other)
    assert lawn().sample(0, 0, {"lawn": "wet"})["rain"].shape == (0,)


def test_thousands_of_conflicting_observations_lose_no_state():
    # Halfway through, one state is 10⁻⁹⁵⁴ times as likely as the other, yet it wins in the end.
    rows = [[0.9, 0.1], [0.1, 0.9]]
    signs = [Variable(f"sign{i}", YES_NO, rows, parents="cause") for i in range(2001)]
    net = Network(Variable("cause", YES_NO, [0.5, 0.5]), *signs)
    evidence = {sign.name: "yes" if i < 1000 else "no" for i, sign in enumerate(signs)}
    assert net.log_evidence(evidence) == pytest.approx(1000 * math.log(0.09) + math.log(0.5))
    assert net.marginals(evidence)["cause"] == pytest.approx({"yes": 0.1, "no": 0.9})
    assert net.most_probable(evidence)["cause"] == "no"
    np.testing.assert_allclose(net.marginals_batch([evidence, {}])["cause"][:, 0], [0.1, 0.5])
    assert (net.sample(0, 400, evidence)["cause"] == "no").mean() == pytest.approx(0.9, abs=0.06)


def test_a_probability_that_is_exactly_subnormal():
    # Halving is exact, so 2⁻¹⁰⁵⁰ raises no underflow.
    coins = [Variable(f"coin{i}", YES_NO, [0.5, 0.5]) for i in range(1050)]
    net = Network(Variable("other", YES_NO, [0.25, 0.75]), *coins)
    evidence = {coin.name: "yes" for coin in coins}
    assert net.marginals(evidence)["other"] == net.marginal("other", evidence)
    assert net.marginal("other", evidence) == pytest.approx({"yes": 0.25, "no": 0.75})


def test_an_impossible_case_in_a_batch_is_named():
    cases = [{}, {"lawn": "wet"}, {"rain": "no", "hose": "off", "lawn": "wet"}]
    with pytest.raises(ValueError, match=r"case 2: .*probability 0"):
        lawn().marginals_batch(cases)


def test_an_empty_batch_gives_empty_arrays():
    assert lawn().marginals_batch([])["hose"].shape == (0, 3)
    assert lawn().log_evidence_batch([]).shape == (0,)


def test_a_batch_stays_within_the_memory_limit():
    parents = {"a": "", "b": "", "c": "ab"}
    net = from_parents(parents, dict.fromkeys(parents, 18), np.random.default_rng(0))
    net.memory_limit = 2**23
    cases = [{"c": f"s{i % 18}", "a": {"s0", "s1"}} for i in range(2000)]  # 93 MB in one piece
    tracemalloc.start()
    marginals = net.marginals_batch(cases)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < net.memory_limit
    close(marginals["b"][-1], list(net.marginal("b", cases[-1]).values()))


def test_a_likelihood_leaves_the_network_unchanged():
    net = lawn()
    before = net.marginals()
    assert net.marginals({"lawn": {"wet": 0.9, "dry": 0.2}}) != before
    assert net.marginals() == before == lawn().marginals()


def test_plain_queries_compile_nothing():
    events = []

    def listen(event, _, **__):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    net, evidence = lawn(), {"lawn": {"wet": 1e-200}, "hose": {"low": 1e-200, "off": 1e-201}}
    for query in (net.marginals, net.log_evidence, net.most_probable):
        query(evidence)
    net.marginals_batch([evidence])
    assert not events
    jax.jit(lambda x: x + 1)(0)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert events
