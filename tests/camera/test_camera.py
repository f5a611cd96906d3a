import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import scipy.stats
import skimage.color
import skimage.data

from jaxinv import camera
from jaxinv.camera.patches import patches
from jaxinv.readers.psfs import read_psf

SCENE = skimage.data.camera()[60:252, 160:352] / 255
HOOK = np.zeros((9, 9))
HOOK[1:8, 2], HOOK[7, 2:8], HOOK[4, 3] = 1, 1, 2
HOOK /= HOOK.sum()


def taken(scene, psf, encoding=camera.LINEAR, sd=0.003):
    clean = encoding.encode(scipy.signal.convolve(encoding.decode(scene), psf, "valid"))
    return clean + sd * np.random.default_rng(0).standard_normal(clean.shape)


def test_srgb_is_scikit_images_and_curves_are_recognised():
    values = np.linspace(0, 1, 64)
    light = skimage.color.rgb2xyz(np.stack([values] * 3, -1))[:, 1]
    np.testing.assert_allclose(camera.SRGB.decode(values), light, atol=2e-5)
    np.testing.assert_allclose(camera.SRGB.encode(light), values, atol=3e-4)
    assert camera.Encoding.nearest(light) == camera.SRGB
    assert camera.Encoding.nearest(values) == camera.LINEAR
    assert camera.Encoding.nearest(values**1.8).gamma == pytest.approx(1.8, abs=0.08)


def test_the_energy_is_that_of_encoded_blur_with_clipped_and_missing_values():
    rng = np.random.default_rng(0)
    scene = rng.uniform(0.2, 1.6, (20, 23))
    data = np.ma.masked_where(
        rng.random((12, 15)) < 0.1, taken(scene, HOOK, camera.SRGB, 0.05).clip(0, 1)
    )
    likelihood = camera.Camera(
        HOOK, data, noise=camera.Noise(0.05), encoding=camera.SRGB, clipping=(0, 1)
    )
    misses = taken(scene, HOOK, camera.SRGB, 0) - data
    misses = np.ma.where(data == 1, np.minimum(misses, 0), misses)
    assert (data == 1).sum() > 20
    assert likelihood.energy(scene) == pytest.approx(np.sum(misses**2) / (2 * 0.05**2), rel=5e-3)


def test_white_noise_in_colour_has_about_the_energy_of_its_three_channels():
    scene = np.random.default_rng(1).random((72, 72, 3))
    data = taken(scene, HOOK[..., None], sd=0.01)
    energy = camera.Camera(HOOK, data, noise=camera.Noise(0.01)).energy(scene)
    assert energy == pytest.approx(data.size / 2, abs=4 * (data.size / 2) ** 0.5)


@pytest.mark.parametrize("sd", [0.002, 0.02])
def test_noise_is_found_and_a_wrong_psf_raises_it(sd):
    disc = np.asarray(read_psf("disc:3"))
    assert camera.estimate_noise(taken(SCENE, disc, sd=sd), disc).sd == pytest.approx(sd, rel=0.05)
    # A thin kernel passes the finest texture, which noise resembles.
    noise = camera.estimate_noise(data := taken(SCENE, HOOK, sd=sd), HOOK)
    assert sd / 1.6 < noise.level < 1.6 * sd
    assert camera.estimate_noise(data, HOOK.T).misfit > 2 * noise.misfit


def test_a_coarser_jpeg_has_more_noise():
    def level(step):
        return camera.estimate_noise(
            taken(SCENE, HOOK), HOOK, jpeg=[(np.full((8, 8), step), 1)]
        ).level

    assert level(0.04) == pytest.approx(0.04 / 12**0.5, rel=0.3)
    assert level(0.08) > 1.5 * level(0.04)


def test_hot_and_dead_pixels_are_found_but_not_a_blurred_star():
    scene = SCENE.copy()
    scene[150, 20] = 8
    data = taken(scene, np.eye(9) / 9)
    data[160, 60], data[3, 170] = 1, 0
    assert np.argwhere(camera.find_outliers(data)).tolist() == [[3, 170], [160, 60]]


@pytest.mark.parametrize("shape", [(40, 700), (3000, 4000), (769, 1281)])
def test_patches_have_one_shape_and_their_cores_tile_the_picture(shape):
    index, counts = np.arange(np.prod(shape)).reshape(shape), np.zeros(shape, int)
    found = patches(shape, (9, 31))
    assert len({index[patch.window].shape for patch in found}) == 1
    for patch in found:
        counts[patch.core] += 1
        np.testing.assert_array_equal(index[patch.window][patch.own_core], index[patch.core])
        assert patch.core[1].start == 0 or patch.own_core[1].start >= 45
    assert (counts == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("encoding", [camera.LINEAR, camera.SRGB])
def test_the_data_tell_their_encoding(encoding):
    assert camera.choose_encoding(taken(SCENE, HOOK, encoding), HOOK) == encoding


@pytest.mark.slow
def test_a_shake_and_a_disc_are_found_and_a_sharp_picture_has_neither():
    psf = camera.estimate_psf(taken(SCENE, HOOK)).psf
    match = scipy.signal.correlate(psf, HOOK).max() / (np.linalg.norm(psf) * np.linalg.norm(HOOK))
    assert match > 0.8
    name = camera.estimate_psf(taken(SCENE, np.asarray(read_psf("disc:4"))), "disc").name
    assert float(name.removeprefix("disc:")) == pytest.approx(4, rel=0.06)
    assert camera.estimate_psf(SCENE[4:-4, 4:-4]).name == "none"
