import contextlib
import itertools
import os
import resource
import signal
import subprocess
import sys
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinv as ji
from jaxinv.sampling.driver import Request
from jaxinv.sampling.warmup import WarmUp
from jaxinv.storage import archive, checkpoints
from jaxinv.storage.checkpoints import Checkpoint
from tests.fits import KEY, assert_same_run, assert_same_summary, fit, model

KILLED_WHILE_WRITING = """
import itertools, os, signal, sys
import numpy as np
import jaxinv as ji
from jaxinv.storage import checkpoints
from tests.fits import KEY, model

checkpoints._LEAST_SECONDS = checkpoints._WORK_PER_SAVE = 0
write, count = np.lib.format.write_array, itertools.count()

def write_or_die(*arguments, **options):
    write(*arguments, **options)
    if next(count) == 333:
        os.kill(os.getpid(), signal.SIGKILL)

np.lib.format.write_array = write_or_die
ji.cm_estimate(model(), KEY, method="hmc", target_ess=400, checkpoint=sys.argv[1])
"""


def run(path, unknowns=False, **options):
    options = {"method": "hmc", "target_ess": 400} | options
    return ji.cm_estimate(model(unknowns=unknowns), KEY, checkpoint=path, **options)


@contextlib.contextmanager
def after_offers(count, action, warm=False):
    """Saves at the given offer, counted from the end of warm-up if `warm`, and calls `action`."""
    offer, offers = Checkpoint.offer, itertools.count(1)

    def counted(self, snapshot, final):
        due = (not warm or snapshot()[1]) and next(offers) == count
        offer(self, snapshot, final or due)
        if due:
            action()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoint, "offer", counted)
        yield


@pytest.mark.slow
def test_a_process_killed_in_a_write_resumes_to_the_unbroken_result(tmp_path):
    command = [sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path / "run"]
    killed = subprocess.run(command, cwd=Path(__file__).parents[2], timeout=300)
    assert killed.returncode == -signal.SIGKILL
    assert len(list(tmp_path.iterdir())) == 2
    assert_same_run(run(tmp_path / "run"), fit())
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize("method", ["hmc", "local"])
@pytest.mark.slow
def test_crashes_at_random_moments_change_nothing(tmp_path, method):
    options = {"unknowns": True, "method": method}
    for count in np.random.default_rng(0).integers(1, 150, 5):  # warm-up makes about 400 offers
        with after_offers(count, sys.exit), pytest.raises(SystemExit):
            run(tmp_path / "run", **options)
        assert (tmp_path / "run").exists()
    assert_same_run(run(tmp_path / "run", **options), run(None, **options))


def test_a_run_stopped_in_warm_up_resumes_where_it_was(tmp_path, monkeypatch):
    with (
        after_offers(70, lambda: os.kill(os.getpid(), signal.SIGINT)),
        pytest.warns(ji.ConvergenceWarning, match="interrupted during warm-up"),
    ):
        run(tmp_path / "run")
    with pytest.raises(ValueError, match="from warm-up"):
        ji.load(tmp_path / "run")
    unbroken = fit()
    turns, take_turn = itertools.count(), WarmUp._take_turn
    monkeypatch.setattr(WarmUp, "_take_turn", lambda self: (next(turns), take_turn(self)))
    assert_same_run(resumed := run(tmp_path / "run"), unbroken)
    assert next(turns) == resumed.diagnostics["warmup"] / resumed.settings["chains"] - 70


def test_ctrl_c_returns_what_there_is_and_the_run_goes_on_later(tmp_path):
    with (
        after_offers(20, lambda: os.kill(os.getpid(), signal.SIGINT), warm=True),
        pytest.warns(ji.ConvergenceWarning, match="interrupted"),
    ):
        partial = run(tmp_path / "run")
    assert not partial.converged
    assert 0 < partial.diagnostics["draws"] < fit().diagnostics["draws"]
    assert np.all(np.abs(partial.mean - fit().mean) < 6 * partial.mcse)
    assert_same_run(run(tmp_path / "run"), fit())


def test_load_reads_the_draws_in_a_checkpoint(tmp_path):
    cm = run(tmp_path / "run", unknowns=True)
    loaded = ji.load(tmp_path / "run")
    assert not loaded.converged and "checkpoint" in loaded.summary()
    assert_same_summary(loaded, cm)
    assert_same_summary(loaded.tracked["alpha"], cm.tracked["alpha"])


def test_a_checkpoint_of_the_first_release_opens_with_the_numbers_that_it_gave():
    cm = ji.load(Path(__file__).with_name("format_1.checkpoint"))
    np.testing.assert_allclose(cm.mean, [0.10971592, -0.16353294, 1.0336628, 0.8733207], rtol=1e-5)
    np.testing.assert_allclose(cm.std, [0.22099178, 0.20175087, 0.17870593, 0.1794092], rtol=1e-5)
    np.testing.assert_allclose(cm.interval(0.9)[1][:2], [0.43722996, 0.18738757], rtol=1e-5)
    np.testing.assert_allclose(cm.tracked["alpha"].mean, 1.6896169, rtol=1e-5)
    assert cm.diagnostics["draws"] == 72 and cm.draws.shape[1:] == (4,)


def test_a_larger_target_continues_a_finished_run(tmp_path):
    short = run(tmp_path / "run", target_ess=50)
    assert short.diagnostics["draws"] < fit().diagnostics["draws"]
    assert_same_run(run(tmp_path / "run"), fit())
    assert_same_run(run(tmp_path / "run", target_ess=50), fit())


def test_a_write_that_runs_out_of_room_leaves_the_earlier_checkpoint(tmp_path):
    path = tmp_path / "run"
    run(path, target_ess=50)
    earlier, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(earlier) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match=r"Cannot write .*run: .* earlier file is unchanged"):
            run(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [earlier]
    path.write_bytes(earlier[:-100])
    with pytest.raises(ValueError, match="cut off"):
        run(path)
    assert path.read_bytes() == earlier[:-100]


def store(path, posterior=None, key=KEY, start=0.0, **changes):
    posterior = posterior or model()
    standard = posterior.standardised()
    energy = standard.energy
    request = Request("hmc", 4, 100, 100.0, np.ones(energy.shape, bool), {})._replace(**changes)
    starts = [np.full(energy.shape, start, np.float32)]
    return Checkpoint(path, standard, key, starts, request, posterior.fields)


def saved(path, *arguments, **options):
    store(path, *arguments, **options).offer(lambda: [np.arange(3)], False)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"posterior": model(seed=1)}, "model or data"),
        ({"posterior": ji.Posterior(*model().likelihoods, ji.priors.L1(3.0))}, "model or data"),
        ({"key": jax.random.key(1)}, "`key`"),
        ({"start": 1.0}, "`x0`"),
        ({"chains": 2}, r"`chains` \(4 then, 2 now\)"),
        ({"keep": 5}, "`keep`"),
        ({"method": "local"}, "`method`"),
        ({"region": np.arange(12) < 3}, "`region`"),
        ({"functions": {"total": jnp.sum}}, "`track`"),
    ],
)
def test_another_run_is_refused(tmp_path, change, words):
    saved(tmp_path / "run")
    with pytest.raises(ValueError, match=f"differs in: {words}"):
        store(tmp_path / "run", **change).load()


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint])
@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_data_that_a_function_closes_over_count(tmp_path, wrap, array):
    def custom(changed=0.0, factor=2.0):
        data = array(np.where(np.arange(3000) == 1500, changed, 1).astype(np.float32))
        density = wrap(lambda x: -factor * jax.nn.relu(x - data) ** 2 - x**2)
        return ji.Posterior(ji.likelihoods.Custom(density, 3000))

    saved(tmp_path / "run", custom())
    np.testing.assert_array_equal(store(tmp_path / "run", custom()).load(), [np.arange(3)])
    for other in (custom(changed=1e-6), custom(factor=2.000001)):
        with pytest.raises(ValueError, match="model or data"):
            store(tmp_path / "run", other).load()


def test_bad_paths_fail_at_once_and_other_files_are_kept(tmp_path):
    with pytest.raises(FileNotFoundError, match="Cannot write"):
        store(tmp_path / "absent" / "run")
    with pytest.raises(ValueError, match="`checkpoint`"):
        store(tmp_path)
    with pytest.raises(TypeError, match="`checkpoint`"):
        store(True)
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match="another kind of file"):
        run(tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize("cost", [0.001, 3.0])
def test_saves_are_frequent_but_take_a_small_share_of_the_time(tmp_path, monkeypatch, cost):
    now, saves, checkpoint = [0.0], [], store(tmp_path / "run")

    def write(*_):
        saves.append(now[0])
        now[0] += cost

    monkeypatch.setattr(checkpoints, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(archive, "write", write)
    for _ in range(10000):
        checkpoint.offer(list, False)
        now[0] += 0.4
    assert saves[0] == 0
    assert len(saves) * cost / now[0] < 0.05
    assert np.diff(saves).max() < max(25 * cost, 2)


def test_processes_take_snapshots_together_and_only_the_first_writes(tmp_path, monkeypatch):
    taken = {0: [], 1: []}
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    for index, offers in taken.items():
        monkeypatch.setattr(jax, "process_index", lambda index=index: index)
        checkpoint = store(tmp_path / str(index))
        for offer in range(1000):
            checkpoint.offer(lambda: offers.append(offer), False)  # noqa: B023
    assert taken[0] == taken[1] == [0, 32, 65, *range(129, 1000, 64)]
    assert [path.name for path in tmp_path.iterdir()] == ["0"]
