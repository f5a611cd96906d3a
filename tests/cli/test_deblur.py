import json
from pathlib import Path

import imagecodecs
import imageio.v3 as iio
import numpy as np
import PIL.Image
import pytest
import scipy.signal
import skimage.data
import tifffile

from jaxinv import camera
from jaxinv.cli import main
from jaxinv.cli.deblur import stages
from jaxinv.cli.deblur.results import png
from jaxinv.readers.colour import Colour, read_colour

PSF = (
    np.array([[0, 0, 0, 1, 1], [0, 0, 1, 1, 0], [0, 1, 1, 0, 0], [1, 1, 0, 0, 0], [1, 0, 1, 0, 0]])
    / 10
)
SCENE = skimage.data.astronaut()[70:122, 180:240] / 255
PROFILE = imagecodecs.cms_profile("srgb")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("psf.npy", PSF)


def taken(scene, encoding=camera.LINEAR):
    psf = PSF if scene.ndim == 2 else PSF[..., None]
    clean = encoding.encode(scipy.signal.convolve(encoding.decode(scene), psf, "valid"))
    noisy = clean + 0.004 * np.random.default_rng(0).standard_normal(clean.shape)
    return np.rint(255 * noisy.clip(0, 1)).astype(np.uint8)


def error(image, scene):
    return np.sqrt(np.mean((image - scene[2:-2, 2:-2].clip(0, 1)) ** 2))


def report(out="out"):
    return json.loads(Path(out, "report.json").read_text())


@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    "colour", [Colour(PROFILE), Colour(is_srgb=True), Colour(gamma=0.5), Colour()]
)
def test_a_png_keeps_its_depth_and_what_it_states_of_colour(depth, colour):
    Path("a.png").write_bytes(png(SCENE, depth, colour))
    assert read_colour("a.png") == colour
    levels = imagecodecs.png_decode(Path("a.png").read_bytes())
    assert levels.dtype == depth
    np.testing.assert_allclose(levels / np.iinfo(depth).max, SCENE, atol=1e-5)


def test_profiles_and_quantisation_are_read():
    tifffile.imwrite("a.tif", taken(SCENE), iccprofile=PROFILE)
    assert camera.Encoding.nearest(read_colour("a.tif").profile_curve()) == camera.SRGB
    grey = Colour(imagecodecs.cms_profile("gray", gamma=1.8)).profile_curve()
    np.testing.assert_allclose(grey, np.linspace(0, 1, 64) ** 1.8, atol=2e-3)
    assert Colour(PROFILE[:200]).profile_curve() is None
    PIL.Image.fromarray(taken(SCENE)).save("a.jpg", qtables=[[3] * 64, [7] * 64], subsampling=2)
    found = [(255 * steps[2, 5], shrink) for steps, shrink in read_colour("a.jpg").jpeg]
    np.testing.assert_allclose(found, [(3, 1), (7, 2), (7, 2)])


@pytest.mark.slow
def test_a_cameras_jpeg_with_a_lamp_comes_back_sharper_upright_and_with_its_profile():
    scene, exif = SCENE.copy(), PIL.Image.Exif()
    scene[20:24, 30:34], exif[274] = 2, 6
    stored = PIL.Image.fromarray(np.rot90(data := taken(scene, camera.SRGB)))
    stored.save("a.jpg", quality=95, icc_profile=PROFILE, exif=exif)
    assert main(["deblur", "a.jpg", "--psf=psf.npy", "--map-only", "--out=out"]) == 0
    assert error(iio.imread("out/sharp.png") / 255, scene) < 0.6 * error(data / 255, scene)
    assert read_colour("out/sharp.png").profile == PROFILE
    assert report()["encoding"] == "sRGB" and report()["clipped"] > 20
    assert not Path("out/mean.tif").exists()


@pytest.mark.slow
def test_a_killed_command_resumes_to_intervals_that_cover(monkeypatch, capsys):
    scene = SCENE.mean(2)
    data = taken(scene)
    data[30, 10] = 255
    for name in "ab":
        iio.imwrite(f"{name}.png", data)
    command = [
        "deblur",
        "a.png",
        "b.png",
        "--psf=psf.npy",
        "--encoding=linear",
        "--target-ess=15",
        "--out=out",
    ]

    def killed(*_):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(stages.Restoration, "_summarised", killed)
        main(command)
    assert not report("out/a")["finished"]
    assert error(iio.imread("out/a/sharp.png") / 255, scene) < 0.6 * error(
        taken(scene) / 255, scene
    )
    assert main([*command, "--seed=1"]) == 1
    assert main(command) == 0
    assert "Resuming" in capsys.readouterr().out
    assert sorted(path.name for path in Path("out").iterdir()) == ["a", "b"]
    resumed, whole = (tifffile.imread(f"out/{name}/mean.tif") for name in "ab")
    np.testing.assert_array_equal(resumed, whole)
    lower, upper = (tifffile.imread(f"out/a/{name}.tif") for name in ("lower", "upper"))
    assert np.mean((lower < scene[2:-2, 2:-2]) & (scene[2:-2, 2:-2] < upper)) > 0.9
    assert report("out/a")["mean"]["converged"] and report("out/a")["outliers"] == 1


@pytest.mark.slow
def test_a_sharp_photograph_comes_back_unchanged():
    iio.imwrite("a.png", sharp := skimage.data.astronaut()[300:380, 120:200])
    assert main(["deblur", "a.png", "--out=out"]) == 0
    np.testing.assert_array_equal(iio.imread("out/sharp.png"), sharp)
