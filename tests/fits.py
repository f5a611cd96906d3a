"""One small model, shared by the tests of results so that it is compiled once."""

import functools

import jax
import numpy as np

import jaxinv as ji
from bench import calibration
from jaxinv.statistics.marginals import Normal
from jaxinv.statistics.summaries import Summary

KEY = jax.random.key(0)


def model(seed=0, unknowns=False):
    """Deconvolution under a TV prior, with data simulated from the model itself."""
    setting = calibration.Setting("hmc", unknowns=unknowns)
    return calibration.simulate(setting, np.random.default_rng(seed))[0]


@functools.cache
def fit(unknowns=False):
    return ji.cm_estimate(model(unknowns=unknowns), KEY, method="hmc", target_ess=400)


def summary_of(chains):
    """The summary of given independent draws, shaped (chains, draws, ...)."""
    chains = np.asarray(chains, np.float32)
    mean, std = chains.mean((0, 1)), chains.std((0, 1))
    ess = np.full(mean.shape, chains.shape[0] * chains.shape[1], np.float32)
    return Summary(mean, std, std / ess**0.5, ess, np.ones_like(ess), Normal(mean, std), chains)


def made_up(shape, data=None, *, is_complex=False, **changes):
    """A result of any shape, without a run."""
    parts = (2, *shape) if is_complex else shape
    summary = summary_of(np.random.default_rng(0).normal(size=(2, 10, *parts)))
    fields = vars(summary.as_complex() if is_complex else summary) | {
        "method": "hmc",
        "converged": True,
        "message": "Converged.",
        "tracked": {},
        "region": np.ones(shape, bool),
        "data": data,
        "diagnostics": {},
        "settings": {"unknowns": []},
    }
    return ji.CMEstimate(**fields | changes)


def assert_same_summary(a, b):
    for name in ("mean", "std", "mcse", "ess", "rhat", "chains"):
        np.testing.assert_array_equal(getattr(a, name), getattr(b, name), name, strict=True)
    np.testing.assert_array_equal(a.interval(0.9), b.interval(0.9))


def assert_same_run(a, b):
    assert_same_summary(a, b)
    assert (a.method, a.converged, a.message) == (b.method, b.converged, b.message)
    timings = {name: 0 for name in a.diagnostics if name.endswith("seconds")}
    np.testing.assert_equal(a.diagnostics | timings, b.diagnostics | timings)
    assert a.tracked.keys() == b.tracked.keys()
    for name in a.tracked:
        assert_same_summary(a.tracked[name], b.tracked[name])
