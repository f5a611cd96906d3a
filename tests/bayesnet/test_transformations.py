import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxinv.bayesnet import Network, Variable
from tests.bayesnet.examples import (
    YES_NO,
    enumerate_joint,
    from_parents,
    lawn,
    random_evidence,
    random_network,
)


@pytest.mark.parametrize("seed", range(5))
def test_gradients_match_differences_of_the_enumeration_even_at_zeros(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, most=4, zeros=0.4, least_states=2)
    while not (total := enumerate_joint(net, evidence := random_evidence(net, rng)).sum()):
        pass
    value, gradient = jax.jit(jax.value_and_grad(lambda t: net.log_evidence(evidence, tables=t)))(
        net.tables
    )
    assert value == pytest.approx(math.log(total), abs=1e-5)
    for name, table in net.tables.items():
        for direction in (rng.random(table.shape), 1.0 * (table == 0)):
            moved = net.with_tables({name: table + 1e-8 * direction}, normalise=True)
            slope = math.log(enumerate_joint(moved, evidence).sum() / total) / 1e-8
            assert (gradient[name] * direction).sum() == pytest.approx(slope, rel=1e-4, abs=1e-4)


def test_vmap_over_cases_matches_enumeration():
    net, rng = lawn(), np.random.default_rng(0)
    cases = [random_evidence(net, rng) for _ in range(20)]
    cases.append({"rain": "no", "hose": "off", "lawn": "wet"})
    values = jax.jit(jax.vmap(net.log_evidence))(net.likelihoods(cases))
    expected = [enumerate_joint(net, case).sum() for case in cases]
    np.testing.assert_allclose(np.exp(values), expected, rtol=1e-5)


def test_gradients_over_many_cases_and_many_parents():
    # Sums over arrays with this many axes have crashed XLA.
    parents = dict.fromkeys("abcdef", "") | {"x": "abcde", "y": "acdef", "z": "bf"}
    net = from_parents(parents, dict.fromkeys(parents, 2), rng := np.random.default_rng(0))
    weights = {name: rng.uniform(0.1, 1, (1000, 2)) for name in parents}

    def mean_log_evidence(tables):
        return jax.vmap(lambda case: net.log_evidence(case, tables=tables))(weights).mean()

    joint = enumerate_joint(net).ravel()
    states = np.indices((2,) * len(parents)).reshape(len(parents), -1)
    posterior = joint * math.prod(w[:, s] for w, s in zip(weights.values(), states, strict=True))
    posterior = (posterior / posterior.sum(1, keepdims=True)).mean(0).reshape(2, -1).sum(1)
    gradient = jax.jit(jax.grad(mean_log_evidence))(net.tables)
    np.testing.assert_allclose(gradient["a"], posterior / net.tables["a"] - 1, atol=1e-5)


def test_the_gradient_in_a_finding_is_the_marginal():
    net = lawn()
    gradient = jax.jit(jax.grad(lambda w: net.log_evidence({"lawn": "wet", "hose": w})))(np.ones(3))
    expected = enumerate_joint(net, {"lawn": "wet"}).sum((0, 2))
    np.testing.assert_allclose(gradient, expected / expected.sum(), rtol=1e-5)


def test_float32_does_not_underflow():
    rows = [[1 - 1e-30, 1e-30], [1e-30, 1 - 1e-30]]
    signs = [Variable(f"sign{i}", YES_NO, rows, parents="cause") for i in range(6)]
    net = Network(Variable("cause", YES_NO, [0.5, 0.5]), *signs)
    evidence = {sign.name: YES_NO[i // 3] for i, sign in enumerate(signs)}
    value = jax.jit(lambda tables: net.log_evidence(evidence, tables=tables))(net.tables)
    assert value.dtype == jnp.float32
    assert value == pytest.approx(math.log(1e-90), rel=1e-6)


def test_log_density_is_pure():
    net = lawn()
    joint = enumerate_joint(net)
    states = dict(zip(net.variables, np.indices(joint.shape).reshape(3, -1), strict=True))
    values = jax.jit(jax.vmap(net.log_density))(states)
    np.testing.assert_allclose(np.exp(values), joint.ravel(), rtol=1e-5)
    case = {"rain": "yes", "hose": "off", "lawn": "wet"}
    gradient = jax.jit(jax.grad(lambda t: net.log_density(case, tables=t)))(net.tables)
    np.testing.assert_allclose(gradient["rain"], [1 / 0.2 - 1, -1], rtol=1e-5)
    assert jax.jit(net.log_density)({"rain": 0, "hose": 3, "lawn": 0}) == -np.inf


def test_optax_fits_a_table_to_incomplete_data():
    # Only the lawn is seen, and P(wet) = 0.26 + 0.675 P(rain) gives the maximum in closed form.
    net = lawn()
    cases = net.likelihoods([{"lawn": "wet"}] * 6 + [{"lawn": "dry"}] * 4)
    optimizer = optax.sgd(3.0)

    def loss(logits):
        tables = {"rain": jax.nn.softmax(logits)}
        return -jax.vmap(lambda case: net.log_evidence(case, tables=tables))(cases).mean()

    @jax.jit
    def step(logits, state):
        updates, state = optimizer.update(jax.grad(loss)(logits), state)
        return optax.apply_updates(logits, updates), state

    logits = jnp.array([-1.0, 1.0])
    state = optimizer.init(logits)
    for _ in range(100):
        logits, state = step(logits, state)
    fitted = net.with_tables({"rain": jax.nn.softmax(logits)})
    assert fitted.marginal("rain")["yes"] == pytest.approx((0.6 - 0.26) / 0.675, abs=1e-4)


@pytest.mark.parametrize(
    ("tables", "message"),
    [({"rian": [1, 0]}, "did you mean"), ({"rain": [1]}, "shape"), ({"rain": [2, -1]}, "least 0")],
)
def test_faulty_tables_are_refused(tables, message):
    with pytest.raises(ValueError, match=message):
        lawn().log_evidence({"lawn": "wet"}, tables=tables)


def test_other_queries_say_that_they_cannot_be_traced():
    with pytest.raises(TypeError, match="only in log_evidence"):
        jax.jit(lambda w: lawn().marginals({"rain": w}))(np.ones(2))
    with pytest.raises(TypeError, match="only in log_evidence"):
        jax.jit(lambda w: lawn().log_evidence_batch([{"rain": w}]))(np.ones(2))
