"""Energies that users write, whose totals float32 cannot subtract."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinv as ji
from jaxinv.support.summands import Summands

KEY = jax.random.key(0)
TOTALS = {
    "sum": lambda x: jnp.sum(x**2 + 50),
    "mean": lambda x: x.size * jnp.mean(x**2 + 50),
    "two sums": lambda x: 1e9 - (jnp.sum(-(x**2)) * 3 + 2 * jnp.sum(x**2, 0).sum()),
    "jitted": jax.jit(lambda x: jax.jit(lambda x: (x**2 + 50).sum(1))(x).sum()),
    "product": lambda x: 1e9 + x.ravel() @ x.ravel(),
    "summands": lambda x: x**2,
}


@pytest.mark.parametrize("name", TOTALS)
def test_a_change_keeps_its_digits(name):
    x = np.random.default_rng(0).normal(size=(512, 512)).astype("f")
    step = np.zeros_like(x)
    step[3, 4] = 0.01
    (term,) = ji.priors.Network(TOTALS[name]).terms(x.shape)
    change = jax.jit(lambda x, step: term.along(x, step)(1))(x, step)
    assert change == pytest.approx(0.02 * x[3, 4] + 1e-4, abs=2e-5)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jnp.sum(x) * jnp.sum(x**2) / jnp.max(x),
        lambda x: jnp.sqrt(jnp.sum(x**2)) - jnp.sum(x + x[0]),
        lambda x: jax.lax.fori_loop(0, 3, lambda _, a: a + jnp.sum(jax.nn.relu(x)), 0.0),
        lambda x: 2.0,
        lambda x: x,
    ],
)
def test_summands_add_up_to_any_function(f):
    x = jnp.linspace(-1, 2, 7)
    whole, parts = (
        jax.jit(jax.value_and_grad(lambda x, g=g: jnp.sum(g(x))))(x) for g in (f, Summands(f))
    )
    np.testing.assert_allclose(np.hstack(parts), np.hstack(whole), 1e-5, 1e-6)


class Filters(eqx.Module):
    bank: eqx.nn.Conv1d
    dropout: eqx.nn.Dropout = eqx.field(default_factory=eqx.nn.Dropout)

    def __call__(self, x):
        return 1e8 + jnp.sum(self.dropout(self.bank(x[None])) ** 2) / 2


def test_a_network_is_sampled_exactly_and_new_weights_compile_nothing():
    data = np.random.default_rng(0).normal(size=12)
    likelihood = ji.likelihoods.Gaussian(ji.operators.Identity(12), data, sd=1)
    bank, other = (eqx.nn.Conv1d(1, 4, 3, use_bias=False, key=k) for k in jax.random.split(KEY))
    first, second = (ji.priors.Network(Filters(each)) for each in (bank, other))
    assert jax.tree.structure(first.terms((12,))) == jax.tree.structure(second.terms((12,)))
    B = np.reshape(jax.jacfwd(lambda x: bank(x[None]))(data), (-1, 12))
    covariance = np.linalg.inv(np.eye(12) + B.T @ B)
    cm = ji.cm_estimate(ji.Posterior(likelihood, first), KEY, target_ess=2000)
    assert cm.converged and np.abs((cm.mean - covariance @ data) / cm.mcse).max() < 4
    np.testing.assert_allclose(cm.std, np.diag(covariance) ** 0.5, 4 / 2000**0.5)
