import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
import scipy.signal
import tifffile

from jaxinv.cli import main
from jaxinv.cli.ct import chosen_views
from jaxinv.cli.deblur.results import NAMES as DEBLURRED
from jaxinv.cli.outputs import NAMES, tiffs, write_outputs
from tests.operators.ellipses import HEAD, line_integrals, picture

# Of even size and lopsided, so that a flip or a shifted frame shows.
PSF = np.array([[0, 0, 1], [0, 5, 0], [0, 4, 0], [2, 0, 0]])
SCENE = 0.1 + picture(HEAD, 18, (35, 30)) / 2
TRUTH = SCENE[1:-2, 1:-1]
DEGREES = np.arange(0, 180, 2.0)
SINOGRAM = line_integrals(HEAD, 13, degrees=DEGREES, detectors=36, centre=19.3)


def blurred(scene):
    clean = scipy.signal.convolve(scene, PSF / PSF.sum(), "valid")
    return clean + 0.02 * np.random.default_rng(0).standard_normal(clean.shape)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("image.npy", blurred(SCENE))
    np.save("psf.npy", PSF)
    np.save("sinogram.npy", SINOGRAM)
    return tmp_path


def results(out="out"):
    return {name[:-4]: tifffile.imread(f"{out}/{name}") for name in NAMES[:-1]}


def error(image, truth):
    return np.sqrt(np.mean((image - truth) ** 2))


def test_help_needs_no_jax():
    command = [sys.executable, "-X", "importtime", "-m", "jaxinv", "ct", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in run.stderr.splitlines()}
    assert "--max-seconds" in run.stdout
    assert "argparse" in imported and not imported & {"jax", "numpy", "matplotlib"}


@pytest.mark.slow
def test_deblur_restores_each_colour_in_the_frame_of_the_data(folder, capsys):
    np.save("colour.npy", np.dstack([blurred(s) for s in (SCENE, 1 - SCENE, SCENE / 2)]))
    truth = np.dstack([TRUTH, 1 - TRUTH, TRUTH / 2])
    command = "deblur colour.npy --psf psf.npy --noise 0.02 --alpha 20 --target-ess 20 --out out"
    assert main(command.split()) == 0
    found = results()
    assert {(a.shape, a.dtype.name) for a in found.values()} == {(truth.shape, "float32")}
    for name in ("map", "mean"):
        assert error(found[name], truth) < 0.6 * error(np.load("colour.npy"), truth)
    assert np.mean((found["lower"] < truth) & (truth < found["upper"])) > 0.9
    assert np.median((found["upper"] - found["lower"]) / found["std"]) == pytest.approx(4, abs=0.4)
    assert capsys.readouterr().out.count("Converged.") == 2
    assert sorted(path.name for path in (folder / "out").iterdir()) == sorted(DEBLURRED)
    PIL.Image.open("out/summary.png").verify()


def test_a_run_cut_short_says_so_and_output_is_replaced_only_on_request(folder, capsys):
    command = "deblur image.npy --psf psf.npy --noise 0.02 --alpha 20 --max-seconds 0.1 --out out"
    assert main(command.split()) == 0
    assert capsys.readouterr().out.count("Not converged") == 2
    assert "Not converged" in PIL.Image.open("out/std.tif").tag_v2[270]
    (folder / "out/map.tif").write_text("precious")
    assert main(command.split()) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert (folder / "out/map.tif").read_text() == "precious"
    assert main([*command.split(), "--overwrite"]) == 0
    assert np.isfinite(results()["map"]).all()


def test_output_that_appears_during_a_run_is_kept(folder):
    (folder / "map.tif").write_text("precious")
    written = write_outputs(folder, tiffs({n[:-4]: TRUTH for n in NAMES[:-1]}, "α"), False)
    assert (folder / "map.tif").read_text() == "precious"
    np.testing.assert_allclose(results(written)["map"], TRUTH, 1e-6)


@pytest.mark.slow
def test_ct_finds_the_centre_and_leaves_out_dead_bins(capsys):
    noise = 0.3 * np.random.default_rng(0).standard_normal(SINOGRAM.shape)
    counts = 5e4 * np.exp(-(SINOGRAM + noise) / 20)
    counts[:, 15] = 0
    tifffile.imwrite("counts.tif", counts.T.astype(np.uint16))
    command = (
        "ct counts.tif --transpose --flat 5e4 --degrees 0:180 --views 30 --detector-size 0.05 "
        "--size 54 --noise 0.015 --alpha 5 --target-ess 2 --out out"
    )
    assert main(command.split()) == 0
    printed = capsys.readouterr().out
    assert float(printed.split("is bin ")[1].split()[0]) == pytest.approx(19.3, abs=0.2)
    assert "30 dead readings" in printed
    assert error(results()["map"], picture(HEAD, 13, (54, 54), 36 / 54)) < 0.06


@pytest.mark.slow
def test_what_is_left_out_is_inferred_and_printed(capsys):
    command = "ct sinogram.npy --degrees 0:180 --views 20 --centre 19.3 --size 24 --target-ess 10"
    np.save(
        "sinogram.npy", SINOGRAM + 0.3 * np.random.default_rng(0).standard_normal(SINOGRAM.shape)
    )
    assert main([*command.split(), "--out=out"]) == 0
    printed = capsys.readouterr().out
    noise, alpha = (float(printed.split(f"--{name} ")[1].split()[0]) for name in ("noise", "alpha"))
    assert 0.25 < noise < 0.8
    # The posterior has E[α TV(x)] ≈ n, and by convexity the mean varies less than a draw does.
    mean = results()["mean"]
    variation = sum(np.abs(np.diff(mean, axis=axis)).sum() for axis in (0, 1))
    assert 0.3 < alpha * variation / mean.size < 1


def test_views_are_spread_over_distinct_directions():
    half, full = np.arange(181.0), np.arange(0, 360.5, 0.5)
    assert half[chosen_views(half, None, 20)].tolist() == list(range(0, 180, 9))
    assert sorted(full[chosen_views(full, None, 20)] % 180) == list(range(0, 180, 9))
    assert full[chosen_views(full, (30, 31), None)].tolist() == [30, 30.5, 31]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("deblur absent.png --psf psf.npy", "does not exist"),
        ("deblur text.png --psf psf.npy", "not a whole PNG"),
        ("deblur psf.npy --white 5 --psf image.npy", "larger than the image"),
        ("deblur image.npy", "to find its blur"),
        ("deblur image.npy absent.png --psf psf.npy", "does not exist"),
        ("deblur image.npy ./image.npy --psf psf.npy", "no name of its own"),
        ("deblur image.npy --psf psf.npy --encoding 0.45", "from 1 to 4"),
        ("deblur image.npy --psf gaussian:1e9", "at most"),
        ("deblur image.npy --psf psf.npy --noise -1", "greater than 0"),
        ("deblur image.npy --psf psf.npy --alpha nan", "finite"),
        ("deblur image.npy --psf psf.npy --out psf.npy/out", "Cannot write"),
        ("ct sinogram.npy", "--degrees"),
        ("ct sinogram.npy --degrees 0:3.14", "in degrees"),
        ("ct sinogram.npy --degrees psf.npy", "12 angles for 90 views"),
        ("ct sinogram.npy --degrees 0:60", "--centre"),
        ("ct sinogram.npy --degrees 0:180 --views 91", "90 views"),
        ("ct sinogram.npy --degrees 0:180 --size 100000", "above the limit"),
        ("ct sinogram.npy --degrees 0:180 --source-distance 90", "--detector-distance"),
        ("ct intensities.npy --degrees 0:180", "--flat 1000"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(folder, capsys, command, message):
    (folder / "text.png").write_text("not a picture")
    np.save("intensities.npy", 1000 * np.exp(-SINOGRAM / 20))
    name, *rest = command.split()
    with pytest.raises(SystemExit) as stop:
        sys.exit(main([name, "--out", "out", *rest]))
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code and message in line
    assert not (folder / "out").exists()
