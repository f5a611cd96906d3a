"""The short form of `python -m bench verdicts`, which also takes image-size code to an oracle."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxinv as ji
from bench import verdicts
from bench.verdicts import families

pytestmark = pytest.mark.filterwarnings("ignore::jaxinv.MisfitWarning")

SEED = 1


@pytest.mark.slow
@pytest.mark.parametrize("family", verdicts.FAMILIES, ids=lambda family: family.__name__)
def test_none_is_converged_and_wrong(family):
    seeds = range(verdicts.FAMILIES.index(family), verdicts.QUICK_PROBLEMS, len(verdicts.FAMILIES))
    for outcome in (outcome for seed in seeds for outcome in verdicts.trial(seed)):
        assert not verdicts.is_wrong(outcome), outcome
        assert outcome["converged"] or outcome["limited"], outcome


@pytest.mark.parametrize("method", ["auto", "local", "hmc"])
def test_an_image_with_a_hole_against_sparse_solves(method):
    problem = families.smooth_image(np.random.default_rng(SEED), 2 if method == "auto" else 1)
    cm = ji.cm_estimate(problem.posterior, jax.random.key(0), method=method)
    assert cm.converged and verdicts.cm_error(problem, cm) <= 1
    # The judge can fail: one element moves by an sd, or all are half as wide.
    spike = np.zeros(cm.mean.shape)
    spike.flat[cm.ess.argmax()] = 1
    for wrong in ({"mean": cm.mean + spike * cm.std}, {"std": cm.std / 2}):
        assert verdicts.cm_error(problem, dataclasses.replace(cm, **wrong)) > 1


@pytest.mark.parametrize("family", [families.smooth_image, families.tv_image])
def test_the_minimum_of_an_image_against_sparse_solves_and_cvxpy(family):
    problem = family(np.random.default_rng(SEED), 1)
    best = ji.map_estimate(problem.posterior)
    assert best.converged and verdicts.map_error(problem, best) <= 1


@pytest.mark.parametrize("family", [families.tv_chain, families.cauchy_chain])
def test_a_long_signal_against_forward_backward(family):
    problem = family(np.random.default_rng(SEED), 0)
    cm = ji.cm_estimate(problem.posterior, jax.random.key(0))
    assert cm.converged and verdicts.cm_error(problem, cm) <= 1
