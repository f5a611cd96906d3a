"""Networks for the tests, and an oracle that answers by enumerating the joint."""

import itertools
import math

import numpy as np
import pytest

from bench.cases import SHARED
from jaxinv.bayesnet import Network, Variable

DATA = SHARED / "data" / "bayesnet"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data/bayesnet is absent")

YES_NO = ("yes", "no")


def lawn():
    return Network(
        Variable("rain", YES_NO, [0.2, 0.8]),
        Variable("hose", ("off", "low", "high"), [0.5, 0.3, 0.2]),
        Variable(
            "lawn",
            ("wet", "dry"),
            [[[0.9, 0.1], [0.95, 0.05], [1, 0]], [[0, 1], [0.4, 0.6], [0.7, 0.3]]],
            parents=("rain", "hose"),
        ),
    )


def from_parents(parents, sizes, rng, zeros=0.0):
    variables = []
    for name, given in parents.items():
        table = rng.uniform(0.05, 1, [sizes[member] for member in (*given, name)])
        table[(rng.random(table.shape) < zeros) & (table < table.max(-1, keepdims=True))] = 0
        states = [f"s{i}" for i in range(sizes[name])]
        variables.append(Variable(name, states, table, parents=list(given)))
    return Network(*variables, normalise=True)


def random_network(rng, most=8, zeros=0.2, least_states=1):
    """Often disconnected, with zeros, one-state variables, and children listed before parents."""
    names = [f"v{i}" for i in rng.permutation(rng.integers(3, most + 1))]
    parents = {
        name: rng.permutation(names[:i])[: rng.integers(4)].tolist() for i, name in enumerate(names)
    }
    sizes = {name: rng.integers(least_states, 5) for name in names}
    return from_parents(dict(sorted(parents.items())), sizes, rng, zeros)


def random_evidence(net, rng):
    """A mixture of states, findings and likelihoods; it may be impossible."""
    evidence = {}
    for name, variable in net.variables.items():
        some = rng.permutation(variable.states)[: rng.integers(len(variable.states)) + 1].tolist()
        kinds = [some[0], set(some), {state: rng.uniform(0.1, 3) for state in some}]
        if (kind := rng.integers(7)) < len(kinds):
            evidence[name] = kinds[kind]
    return evidence


def uniform(net):
    return net.with_tables({name: 0 * t + 1 for name, t in net.tables.items()}, normalise=True)


def records(net, count, missing, seed=0):
    """Draws from the network, each cell of which is left out with probability `missing`."""
    draws, rng = net.sample(seed, count), np.random.default_rng([seed, 1])
    kept = {name: rng.random(count) >= missing for name in draws}
    return [{name: draws[name][i] for name in draws if kept[name][i]} for i in range(count)]


def weight(observation, state):
    if isinstance(observation, dict):
        return observation.get(state, 0)
    return float(state in ({observation} if isinstance(observation, str) else observation))


def enumerate_joint(net, evidence=None):
    """P(U, e), with one axis per variable."""
    variables = net.variables
    joint = np.empty([len(variable.states) for variable in variables.values()])
    for index in itertools.product(*map(range, joint.shape)):
        at = dict(zip(variables, index, strict=True))
        joint[index] = math.prod(
            variable.table[tuple(at[member] for member in (*variable.parents, name))]
            for name, variable in variables.items()
        ) * math.prod(
            weight(observation, variables[name].states[at[name]])
            for name, observation in (evidence or {}).items()
        )
    return joint


def project(net, joint, names):
    """Sum the joint down to `names`, in that order."""
    return np.einsum(joint, range(joint.ndim), [list(net.variables).index(n) for n in names])


def assert_same_network(actual, expected):
    assert list(actual.variables) == list(expected.variables)
    for ours, theirs in zip(actual.variables.values(), expected.variables.values(), strict=True):
        assert (ours.states, ours.parents) == (theirs.states, theirs.parents)
        np.testing.assert_allclose(ours.table, theirs.table, rtol=1e-14)
