"""The learned prior against plain loops, its own draws, and TV."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import jaxinv as ji
from bench.photographs import coverage, denoising, psnr, restored, sample
from jaxinv import priors
from jaxinv.autoregression import tiling, training
from jaxinv.autoregression.colours import OPPONENTS, OpponentDifferences
from jaxinv.support.precision import in_float64, placed

KEY = jax.random.key(0)


def learned(shape):
    """Shipped weights, or random ones for signals and volumes."""
    if len(shape) == 2 or shape[-1] == 3:
        return priors.Photograph()._learned(shape)
    field = training._constrained(training._untrained(len(shape), 1, np.random.default_rng(0)))
    return priors.Learned(field, np.float64(0.1), np.float64(0))


def by_loops(prior, x):
    """One conditional density after the other, by SciPy."""
    field = in_float64(prior.field)
    x = (x @ OPPONENTS.T if len(field.channels) > 1 else x[..., None]) / prior.unit
    last, energy = np.subtract(x.shape[:-1], 1), 0
    for place in map(np.array, np.ndindex(x.shape[:-1])):

        def at(offset, channel, place=place):
            return x[(*np.clip(place + offset, 0, last), channel)]

        for c, e in enumerate(field.channels):
            onward = [at(step, c) - at(0, c) for step in np.eye(len(last), dtype=int)[place < last]]
            if len(onward) == len(last):
                d = [at(k.end, k.channel) - at(k.offset, k.channel) for k in e.edges]
                sureness = 1 / (e.floors + e.pooling @ (e.filters @ d) ** 2)
                gates = sureness**4 / np.sum(sureness**4)
                mean, scale = gates @ e.predictors @ d, (gates @ (e.gains * sureness)) ** -0.5
                energy -= scipy.stats.t.logpdf(np.mean(onward), e.df, mean, scale)
            elif onward:
                energy -= scipy.stats.t.logpdf(np.mean(onward), 3, 0, 2**0.5)
    return energy


@pytest.mark.parametrize("shape", [(11, 14), (2, 2), (6, 7, 3), (70,), (5, 6, 7)], ids=str)
def test_the_energy_and_its_gradient_are_those_of_the_conditionals(shape, monkeypatch):
    monkeypatch.setattr(tiling, "_TILE", 64)
    rng, prior = np.random.default_rng(0), learned(shape)
    x, direction = rng.laplace(0, 0.05, shape), rng.normal(size=shape)
    term = jax.tree.map(placed, prior.terms(shape)[0])
    value, gradient = jax.jit(lambda x: (term.value(x), term.gradient(x)))(x)
    assert value == pytest.approx(by_loops(prior, x), rel=1e-5)
    rise = by_loops(prior, x + 1e-7 * direction) - by_loops(prior, x - 1e-7 * direction)
    assert abs(np.vdot(gradient, direction) - rise / 2e-7) < 1e-4 * np.linalg.norm(gradient)


@pytest.mark.parametrize(
    "shape", [(6, 7), pytest.param((4, 5, 3), marks=pytest.mark.slow)], ids=str
)
def test_direct_draws_satisfy_the_virial_identity(shape):
    prior, count = priors.Photograph(contrast=0.5), 4000
    term = jax.tree.map(placed, prior.terms(shape)[0])

    def virial(key):
        x = prior.sample(key, shape)
        return jnp.sum((x - 0.5) * term.gradient(x))

    virials = jax.jit(jax.vmap(virial))(jax.random.split(KEY, count))
    assert abs(virials.mean() - term.operator.rank) < 4 * virials.std() / count**0.5


def test_opponent_differences_keep_the_operators_contract():
    ji.testing.check_operator(OpponentDifferences(ji.operators.Differences((5, 6))))


def test_contrast_follows_the_data_beyond_that_of_ordinary_photographs():
    def contrast(factor, **given):
        likelihood = denoising(factor * sample("camera", 4, 96), factor * 0.02)
        return float(ji.Posterior(likelihood, priors.Photograph(**given)).priors[0].contrast)

    assert contrast(0.7) == contrast(0.7 * 255, white=255) == 1
    assert contrast(0.01) == pytest.approx(contrast(0.1) / 10, rel=1e-4)
    assert 0.1 < contrast(0.1) < 0.3 and 100 < contrast(255) < 400
    assert contrast(0.1, contrast=2) == 2


@pytest.mark.slow
def test_a_photograph_is_restored_far_better_than_under_tv():
    truth = sample("astronaut", 2, 64)
    likelihood = denoising(truth)
    cm, under_tv = (
        restored(likelihood, prior)[0] for prior in (priors.Photograph(), priors.TotalVariation(8))
    )
    assert cm.converged and psnr(cm.mean, truth) > psnr(under_tv.mean, truth) + 1.5
    assert 92 < coverage(cm, truth)[0] < 98
    posterior = ji.Posterior(likelihood, priors.Photograph())
    best, energy = ji.map_estimate(posterior), jax.jit(posterior.energy)
    assert best.converged and energy(best.x) < min(energy(cm.mean), energy(truth))


def test_learning_finds_the_entropy_of_student_steps_and_saves_it(tmp_path):
    steps = scipy.stats.t(3)
    signals = np.cumsum(steps.rvs((8, 20_000), random_state=0), 1)
    prior = priors.learn(list(signals), KEY, steps=1500)
    # The dither and the random contrast cost a little of what knowing the law would save.
    most = (scipy.stats.norm(0, steps.std()).entropy() - steps.entropy()) / np.log(2)
    assert 0.6 * most < prior.held_out < 1.2 * most
    prior.save(tmp_path / "steps.jaxinv")
    again, x = ji.load(tmp_path / "steps.jaxinv"), signals[0, :50]
    assert jax.jit(again.energy)(x) == jax.jit(prior.energy)(x)
    assert again.held_out == prior.held_out
    assert len(again.plot_filters().axes) >= len(again.field.channels[0].filters)


NOISE = np.random.default_rng(0).normal(size=(200, 200))


@pytest.mark.parametrize(
    ("images", "words"),
    [
        ([], "Too few"),
        ([NOISE[:50, :50]], "Too few"),
        (NOISE, "one image"),
        ("photos/", "list of arrays"),
        ([NOISE, NOISE[0]], "mixes"),
        ([NOISE, NOISE[:3]], r"images\[1\].* needs 7"),
        ([np.dstack([NOISE] * 4)], "alpha channel"),
        ([0 * NOISE], "flat"),
        ([np.where(NOISE > 3, np.nan, NOISE)], r"images\[0\]"),
        ([np.ma.masked_greater(NOISE, 3)], "missing"),
        ([1j * NOISE], "real"),
    ],
)
def test_unusable_images_are_refused(images, words):
    with pytest.raises((TypeError, ValueError), match=words):
        priors.learn(images, KEY)


@pytest.mark.parametrize("shape", [(20,), (8, 8, 8), (8, 8, 4), (1, 9)], ids=str)
def test_other_shapes_are_no_photographs(shape):
    with pytest.raises(ValueError, match=r"photograph has shape|two pixels"):
        ji.Posterior(denoising(np.zeros(shape)), priors.Photograph())
