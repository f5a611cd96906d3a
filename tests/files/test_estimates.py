import contextlib
import json
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxinv as ji
from bench.calibration import PSF
from jaxinv.storage import archive
from jaxinv.storage.records import record
from tests.fits import assert_same_run, fit, made_up, model, summary_of

FIXTURE = Path(__file__).with_name("format_1.jaxinv")


def arrays_in(node):
    if isinstance(node, dict | list):
        items = node.values() if isinstance(node, dict) else node
        return [array for item in items for array in arrays_in(item)]
    return [node] if isinstance(node, np.ndarray) else []


def test_a_run_survives_two_round_trips_with_its_model(tmp_path):
    cm = loaded = fit(unknowns=True)
    for _ in range(2):
        loaded.save(tmp_path / "run")
        loaded = ji.load(tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert_same_run(loaded, cm)
    assert (loaded.settings, loaded.environment) == (cm.settings, cm.environment)
    assert repr(loaded) == repr(cm)
    likelihood, prior = loaded.model["factors"]
    np.testing.assert_array_equal(likelihood["data"], model(unknowns=True).likelihoods[0].data)
    assert any(a.shape == PSF.shape and np.allclose(a, PSF) for a in arrays_in(likelihood))
    assert (prior["class"].split(".")[-1], prior["boundary"]) == ("TotalVariation", "start")


def test_normal_marginals_complex_values_and_odd_names_round_trip(tmp_path):
    one = summary_of(np.arange(8).reshape(2, 4))
    tracked = dict.fromkeys(["$array", "../α", "x"], one)
    cm = made_up((3, 2), np.array([np.nan, 1j]), is_complex=True, tracked=tracked)
    cm.save(str(tmp_path / "run.npy"))
    loaded = ji.load(tmp_path / "run.npy")
    assert_same_run(loaded, cm)
    np.testing.assert_array_equal(loaded.data, cm.data)


def test_format_1_is_still_read():
    """The file is of data (1, −2) with sd 0.5, under a N(0, 1) prior."""
    cm = ji.load(FIXTURE)
    assert cm.converged
    assert np.all(np.abs(cm.mean - [0.8, -1.6]) < 4 * cm.mcse)
    np.testing.assert_allclose(np.subtract(*cm.interval(0.6827)), -2 * 0.2**0.5, rtol=0.1)
    assert abs(cm.tracked["total"].mean + 0.8) < 4 * cm.tracked["total"].mcse
    np.testing.assert_array_equal(cm.model["factors"][0]["data"], [1, -2])
    assert cm.settings["key"] == [0, 7]


def test_the_start_is_saved(tmp_path):
    posterior = model(unknowns=False)
    x0 = np.ones(posterior.shape)
    ji.cm_estimate(posterior, jax.random.key(0), x0=x0, target_ess=20).save(tmp_path / "run")
    np.testing.assert_array_equal(ji.load(tmp_path / "run").settings["x0"], x0)


def test_a_header_that_declares_more_than_the_file_holds_is_damage(tmp_path):
    with zipfile.ZipFile(FIXTURE) as old, zipfile.ZipFile(tmp_path / "run", "w") as new:
        for name in set(old.namelist()) - {"0.npy"}:
            new.writestr(name, old.read(name))
        with new.open("0.npy", "w") as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": (10**14,)}
            np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(ValueError, match="damaged"):
        ji.load(tmp_path / "run")


def test_damage_is_reported_or_harmless(tmp_path):
    whole, original, path = FIXTURE.read_bytes(), ji.load(FIXTURE), tmp_path / "damaged"
    for at in np.random.default_rng(0).integers(len(whole), size=60):
        path.write_bytes(whole[:at])
        with pytest.raises(ValueError, match="cut off"):
            ji.load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        with contextlib.suppress(ValueError):
            assert_same_run(ji.load(path), original)


def test_other_files_are_refused_by_name(tmp_path):
    path = tmp_path / "other.npz"
    with pytest.raises(FileNotFoundError):
        ji.load(path)
    np.savez(path, mean=np.zeros(3))
    with pytest.raises(ValueError, match="another kind"):
        ji.load(path)
    archive.write(path, "checkpoint", {})
    with pytest.raises(ValueError, match="not a whole jaxinv checkpoint"):
        ji.load(path)
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("contents.json", json.dumps({"jaxinv": "estimate", "format": 2}))
    with pytest.raises(ValueError, match="format 2"):
        ji.load(path)


def test_pickled_arrays_are_not_read(tmp_path):
    path = tmp_path / "pickled.npz"
    np.savez(path, a=np.array([{}], object))
    with zipfile.ZipFile(path, "a") as file:
        file.writestr("contents.json", json.dumps({"x": {"$array": "a.npy"}}))
    with pytest.raises(ValueError, match="allow_pickle"):
        ji.load(path)


def test_saving_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    made_up((3,)).save(link)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600
    assert ji.load(real).mean.shape == (3,)
    with pytest.raises(ValueError, match="folder"):
        made_up((3,)).save(tmp_path)


def test_a_function_is_recorded_by_name():
    def forward(x):
        return x

    assert record(ji.operators.Function(forward, 2))["f"]["function"] == "forward"
