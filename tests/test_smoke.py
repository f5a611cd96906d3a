"""A little of everything that leans on a dependency. CI runs it at their lowest versions too."""

import subprocess
import sys

import h5py
import imageio.v3
import jax
import numpy as np
import optax
import pytest
import tifffile

import jaxinv as ji
from jaxinv.cli import main
from jaxinv.readers.sources import read_image


def test_every_public_name_exists_after_a_bare_import():
    program = "import jaxinv as ji; [getattr(ji, name) for name in ['plots', *ji.__all__]]"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_both_estimators_a_plot_and_a_file(tmp_path):
    y = np.repeat([0.0, 1.0], 8)
    noise = ji.likelihoods.Gaussian(ji.operators.Identity(16), y, sd=0.1)
    posterior = ji.Posterior(noise, ji.priors.Smoothness(20))
    exact = ji.gaussian.closed_form(posterior)
    best = ji.map_estimate(posterior, optimizer=optax.sgd(0.005))
    np.testing.assert_allclose(best.x, exact.mean, atol=0.01)
    cm = ji.cm_estimate(posterior, jax.random.key(0), method="hmc", progress=True)
    assert cm.converged and np.all(np.abs(cm.mean - exact.mean) < 5 * cm.mcse)
    cm.plot().savefig(tmp_path / "plot.png")
    cm.save(tmp_path / "run")
    np.testing.assert_array_equal(ji.load(tmp_path / "run").mean, cm.mean)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.h5"])
def test_image_files(name, tmp_path):
    values, path = np.arange(0, 60_000, 2000, np.uint16).reshape(5, 6), tmp_path / name
    if name == "a.h5":
        with h5py.File(path, "w") as file:
            file["image"] = values / 65535
    elif name == "a.tif":
        tifffile.imwrite(path, values, compression="lzw")
    else:
        imageio.v3.imwrite(path, values)
    np.testing.assert_allclose(read_image(str(path)), values / 65535, rtol=1e-6)


def test_the_command_line_says_when_the_stated_noise_is_far_too_low(tmp_path, capsys):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(0.5, 0.05, (24, 24)))
    options = ["--psf", "gaussian:1", "--noise", "0.01", "--alpha", "20"]
    assert main(["deblur", str(tmp_path / "a.npy"), *options, "--out", str(tmp_path / "out")]) == 0
    assert "residuals are larger than the stated noise" in capsys.readouterr().out
    assert tifffile.imread(tmp_path / "out" / "mean.tif").mean() == pytest.approx(0.5, abs=0.02)


def test_a_network_from_a_file(tmp_path):
    (tmp_path / "a.bif").write_text(
        "network a {}\nvariable rain { type discrete [2] { yes, no }; }\n"
        "probability (rain) { table 0.25, 0.75; }"
    )
    assert ji.bayesnet.read(tmp_path / "a.bif").marginal("rain")["yes"] == pytest.approx(0.25)
