"""How a run behaves: its verdict, its keys, its memory and its limits."""

import os
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal

import jaxinv as ji
from jaxinv import likelihoods, operators, priors
from jaxinv.sampling import batches, run
from jaxinv.support import clock

KEY = jax.random.key(0)
SHAPE = (13, 11)


def deblurring(seed=0, unit=1.0):
    blur = operators.Convolution(np.ones((3, 2)) / 6, SHAPE, boundary="periodic")
    data = (np.arange(11) > 4) + 0.05 * np.random.default_rng(seed).standard_normal(SHAPE)
    noise = likelihoods.Gaussian(blur, unit * data, sd=0.05 * unit)
    return ji.Posterior(noise, priors.TotalVariation(8 / unit))


def assert_same_posterior(found, expected, unit=1.0):
    z = (found.mean / unit - expected.mean) / np.hypot(found.mcse / unit, expected.mcse)
    assert found.converged and np.abs(z).max() < 5
    assert abs(np.mean(found.std / unit / expected.std) - 1) < 0.03


def test_a_key_gives_one_chain_however_the_clock_cuts_it(monkeypatch):
    first = ji.cm_estimate(deblurring(), KEY)
    other = ji.cm_estimate(deblurring(seed=1), KEY)
    monkeypatch.setattr(clock, "_PIECE_SECONDS", (1e-9, 1e-9))
    again = ji.cm_estimate(deblurring(), KEY)
    np.testing.assert_array_equal(first.draws, again.draws)
    np.testing.assert_array_equal(first.mean, again.mean)
    assert not np.array_equal(first.mean, other.mean)
    assert not np.array_equal(first.mean, ji.cm_estimate(deblurring(), jax.random.key(1)).mean)


@pytest.mark.parametrize("method", ["hmc", "local"])
def test_new_data_compile_nothing_and_units_do_not_matter(method, caplog):
    plain = ji.cm_estimate(deblurring(), KEY, method=method, target_ess=400)
    for unit in (1e-4, 1e4):
        posterior = deblurring(unit=unit)
        with jax.log_compiles():
            scaled = ji.cm_estimate(posterior, KEY, method=method, target_ess=400)
        assert_same_posterior(scaled, plain, unit)
        assert scaled.diagnostics["draws"] < 2 * plain.diagnostics["draws"]
    assert "Compiling" not in caplog.text


def test_a_far_start_leaves_no_trace():
    near = ji.cm_estimate(deblurring(), KEY, target_ess=400)
    far = ji.cm_estimate(deblurring(), jax.random.key(1), target_ess=400, x0=np.full(SHAPE, 1e3))
    assert_same_posterior(far, near)
    assert np.abs(far.draws).max() < 3


def test_a_hundred_times_more_draws_take_no_more_memory(monkeypatch):
    held, summarise = [], run.Run.finish

    def measured(self):
        state = jax.tree.leaves((self.snapshot(), self.ensemble.snapshot()))
        held.append(sum(np.asarray(leaf).nbytes for leaf in state))
        return summarise(self)

    monkeypatch.setattr(run.Run, "finish", measured)
    short, long = (ji.cm_estimate(deblurring(), KEY, target_ess=ess, keep=40) for ess in (20, 8000))
    assert long.diagnostics["draws"] >= 100 * short.diagnostics["draws"]
    assert held[0] == held[1]
    assert 20 <= len(long.draws) <= 40


def test_a_short_run_says_so():
    with pytest.warns(ji.ConvergenceWarning, match="max_seconds"):
        estimate = ji.cm_estimate(deblurring(), KEY, max_seconds=1e-3)
    assert not estimate.converged and np.isfinite(estimate.mean).all()


def test_chains_stuck_in_different_modes_give_up_and_say_so():
    def two_wells(x):
        return jnp.logaddexp(-jnp.sum((x - 12) ** 2) * 8, -jnp.sum((x + 9) ** 2) * 8 * 16 / 9)

    with pytest.warns(ji.ConvergenceWarning, match="gave up"):
        estimate = ji.cm_estimate(ji.Posterior(likelihoods.Custom(two_wells, 3)), KEY)
    assert not estimate.converged and estimate.rhat.min() > 2


@pytest.mark.filterwarnings("ignore:.*trajectories diverged")
def test_a_funnel_reports_divergences():
    def funnel(x):
        return -(x[0] ** 2) / 18 - jnp.sum(x[1:] ** 2 * jnp.exp(-x[0]) + x[0]) / 2

    estimate = ji.cm_estimate(ji.Posterior(likelihoods.Custom(funnel, 3)), KEY, target_ess=300)
    assert estimate.diagnostics["divergences"] > 0


@pytest.mark.parametrize("correlation", [0.0, 0.8, 0.97])
def test_ess_of_an_autoregression(correlation):
    noise = np.random.default_rng(0).standard_normal((1280, 4, 1000))
    chains = scipy.signal.lfilter([1], [1, -correlation], noise, axis=0)[-768:]
    sums = np.pad(chains.reshape(12, 64, 4, -1).sum(1), [(0, 4), (0, 0), (0, 0)])
    found = batches.moments(batches.Batches(sums, (chains**2).sum((0, 1))), 12, 64, 768)
    expected = 4 * 768 * (1 - correlation) / (1 + correlation)
    np.testing.assert_allclose(np.median(found.ess), expected, rtol=0.15)
    halves = np.concatenate(np.split(chains, 2), axis=1)
    rhat = np.sqrt(1 - 1 / 384 + halves.mean(0).var(0, ddof=1) / halves.var(0, ddof=1).mean(0))
    np.testing.assert_allclose(found.rhat, rhat, atol=1e-3)


def test_ess_allows_for_a_slow_mode_that_holds_little_variance():
    rng, correlation = np.random.default_rng(0), 0.99
    slow = scipy.signal.lfilter([1], [1, -correlation], rng.normal(size=(1768, 4, 1000)), axis=0)
    draws = 0.2 * (1 - correlation**2) ** 0.5 * slow[1000:] + rng.normal(size=(768, 4, 1000))
    sums = draws.reshape(12, 64, 4, -1).sum(1)
    held = batches.Batches(np.concatenate([sums, 0 * sums[:4]]), (draws**2).sum((0, 1)))
    found = batches.moments(held, 12, 64, 768)
    # Without the allowance this is about 1.6; the scatter of 1,000 means adds 2%.
    assert 0.9 < np.sqrt(np.mean(found.mean**2) / np.mean(found.variance / found.ess)) < 1.2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keep": 10**12}, "GB of memory"),
        ({"chains": 0}, "`chains`"),
        ({"method": "nuts"}, "`method`"),
        ({"region": np.ones(3, bool)}, "`region`"),
        ({"x0": np.zeros(3)}, "`x0`"),
        ({"max_seconds": 0}, "`max_seconds`"),
    ],
)
def test_bad_options_name_the_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        ji.cm_estimate(deblurring(), KEY, **options)


WORKER = """
import sys, jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
port, count, rank, out = sys.argv[1:]
if count != "1":
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, int(count), int(rank),
        cluster_detection_method="deactivate", coordinator_bind_address=address,
    )
import jaxinv as ji
from tests.sampling.test_runs import deblurring
found = ji.cm_estimate(deblurring(), jax.random.key(0), target_ess=400, max_seconds=200)
if rank == "0":
    found.save(out)
print(jax.device_count(), found.mean.sum())
"""


@pytest.mark.parametrize("processes", [1, 2])
@pytest.mark.slow
def test_chains_spread_over_devices_and_processes(processes, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    commands = [
        [sys.executable, "-c", WORKER, str(port), str(processes), str(rank), tmp_path / "run"]
        for rank in range(processes)
    ]
    workers = [
        subprocess.Popen(c, env=environment, stdout=subprocess.PIPE, text=True) for c in commands
    ]
    try:
        reports = {worker.communicate(timeout=240)[0].splitlines()[-1] for worker in workers}
    finally:
        for worker in workers:
            worker.kill()
    (report,) = reports
    assert report.split()[0] == str(2 * processes)
    expected = ji.cm_estimate(deblurring(), jax.random.key(1), target_ess=400)
    assert_same_posterior(ji.load(tmp_path / "run"), expected)
