"""Simulation-based calibration: a truth drawn from the prior ranks uniformly among the draws.

Truths and data come from NumPy alone, so that they share no code with what is checked; those of
the learned prior are its direct draws.
"""

from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import scipy.ndimage
import scipy.stats

import jaxinv as ji
from jaxinv.sampling import choice, tiles, transport
from jaxinv.sampling.hmc import Hamiltonian

SIZE = 12
PHOTOGRAPH, TILE, STRIP = (28, 40), (14, 20), (4, 7)
PSF = np.array([0.15, 0.65, 0.2])
ALPHA, SD = 3.0, 0.2
WIDTH, STRIPE = 0.9, 0.3
LOG_SD = 0.4
"""Of the log-normal hyperpriors about ALPHA, SD and WIDTH."""
DRAWS = 19
"""Ranks are taken among this many draws, far enough apart to be independent."""
SIGNIFICANCE = 1e-3


class Setting(NamedTuple):
    method: str
    gaussian: bool = False
    unknowns: bool = False
    several: bool = False
    """Two variables, and a blur of unknown width."""
    learned: bool = False
    """A photograph's prior, sampled in tiles."""


class Overheated(Hamiltonian):
    """Broken on purpose: its chains see only half of each term, so they spread too far."""

    def step(self, key, state, energy, jitter):
        halved = energy.with_terms(term.replace(weight=jnp.asarray(0.5)) for term in energy.terms)
        return Hamiltonian.step(self, key, state, halved, jitter)


def _log_normal(median, value):
    return -((jnp.log(value / median) / LOG_SD) ** 2) / 2 - jnp.log(value)


def _with_several(rng):
    """One blurred signal, seen in four rows that each have an offset."""
    alpha, width = np.array([ALPHA, WIDTH]) * rng.lognormal(0, LOG_SD, 2)
    x, offsets = np.cumsum(rng.laplace(0, 1 / alpha, SIZE)), rng.normal(0, STRIPE, (4, 1))
    psf = np.exp(-((np.arange(-3, 4) / width) ** 2) / 2)
    blurred = scipy.ndimage.convolve(x, psf / psf.sum(), mode="constant")
    data = blurred + offsets + rng.normal(0, SD / 2, (4, SIZE))
    truth = {"x": x, "offsets": offsets, "width": width, "alpha": alpha}
    x, offsets = ji.Variable("x", SIZE), ji.Variable("offsets", (4, 1))
    alpha, width = (
        ji.Unknown(jax.tree_util.Partial(_log_normal, median), name=name)
        for median, name in ((ALPHA, "alpha"), (WIDTH, "width"))
    )
    blur = ji.operators.Convolution(ji.psfs.Gaussian(width, shape=7), SIZE, boundary="zero")
    return ji.Posterior(
        ji.likelihoods.Gaussian(blur @ x + offsets, data, sd=SD / 2),
        ji.priors.TotalVariation(alpha, boundary="start").on(x),
        ji.priors.Gaussian(sd=STRIPE).on(offsets),
    ), truth


def _from_a_photograph(rng):
    """The prior is flat in the level of x, for which any true level gives uniform ranks."""
    prior, noise = ji.priors.Photograph(contrast=1), rng.normal(0, 0.03, PHOTOGRAPH)
    x = np.asarray(prior.sample(jax.random.key(rng.integers(2**31)), PHOTOGRAPH))
    likelihood = ji.likelihoods.Gaussian(ji.operators.Identity(PHOTOGRAPH), x + noise, sd=0.03)
    return ji.Posterior(likelihood, prior), {"x": x}


def simulate(setting, rng):
    """A posterior, and the true value of everything that is unknown in it."""
    if setting.several:
        return _with_several(rng)
    if setting.learned:
        return _from_a_photograph(rng)
    truth, alpha, sd = {}, ALPHA, SD
    if setting.unknowns:
        alpha, sd = np.array([ALPHA, SD]) * rng.lognormal(0, LOG_SD, 2)
        truth = {"alpha": alpha, "sd": sd}
    if setting.gaussian:
        x = np.cumsum(rng.normal(0, (2 * alpha) ** -0.5, SIZE))
    else:
        x = np.cumsum(rng.laplace(0, 1 / alpha, SIZE))
    data = scipy.ndimage.convolve(x, PSF, mode="reflect") + rng.normal(0, sd, SIZE)
    if setting.unknowns:
        alpha, sd = (ji.Unknown(jax.tree_util.Partial(_log_normal, m)) for m in (ALPHA, SD))
    prior = ji.priors.Smoothness if setting.gaussian else ji.priors.TotalVariation
    blur = ji.operators.Convolution(PSF, SIZE, boundary="reflect")
    likelihood = ji.likelihoods.Gaussian(blur, data, sd=sd)
    return ji.Posterior(likelihood, prior(alpha, boundary="start")), truth | {"x": x}


def _spaced(draws):
    return draws[np.linspace(0, len(draws) - 1, DRAWS).round().astype(int)]


def _trial(setting, seed, target_ess):
    posterior, truth = simulate(setting, np.random.default_rng(seed))
    key = jax.random.key(seed)
    cm = ji.cm_estimate(posterior, key, method=setting.method, target_ess=target_ess)
    ranks, covered = {}, {}
    for name, summary in dict(cm).items():
        lower, upper = summary.interval(0.95)
        ranks[name] = np.ravel((_spaced(summary.draws) < truth[name]).sum(0))
        covered[name] = np.mean((lower <= truth[name]) & (truth[name] <= upper))
    # Elements one at a time miss errors in their dependence; the roughness of x does not.
    roughness = np.abs(np.diff([truth["x"], *_spaced(cm.draws)])).reshape(DRAWS + 1, -1).sum(1)
    ranks["roughness"] = np.array([(roughness[1:] < roughness[0]).sum()])
    return ranks, covered


def uniformity(ranks):
    """The chance of ranks, shaped (trials, elements), so far from uniform.

    A shift, a wrong spread and any other shape are tested, with Bonferroni's correction. Trials
    are independent, but elements are not.
    """
    trials, elements = ranks.shape
    everything = np.arange(DRAWS + 1)
    chances = []
    for score in (lambda r: r - DRAWS / 2, lambda r: (r - DRAWS / 2) ** 2):
        null, means = score(everything), score(ranks).mean(1)
        sd = null.std() if elements == 1 else means.std(ddof=1)
        z = (means.mean() - null.mean()) / sd * trials**0.5
        chances.append(2 * scipy.stats.t.sf(abs(z), trials - 1))
    bins = 20 if trials >= 200 else 5
    one_each = ranks[np.arange(trials), np.arange(trials) % elements]
    counts = np.bincount(one_each * bins // (DRAWS + 1), minlength=bins)
    chances.append(scipy.stats.chisquare(counts).pvalue)
    return min(len(chances) * min(chances), 1.0)


def calibrate(setting, trials, target_ess=200):
    """One row of the table."""
    ranks, covered = zip(*(_trial(setting, s, target_ess) for s in range(trials)), strict=True)
    chances = [uniformity(np.array([each[name] for each in ranks])) for name in ranks[0]]
    chance = min(len(chances) * min(chances), 1.0)
    row = {
        "method": setting.method,
        "prior": "learned" if setting.learned else "smoothness" if setting.gaussian else "TV",
        "unknown": ", ".join(covered[0]),
        "trials": trials,
        "p of uniform ranks": float(f"{chance:.2g}"),
    }
    calibrated, coverages = chance > SIGNIFICANCE, []
    for name in covered[0]:
        shares = np.array([each[name] for each in covered])
        binomial = (0.95 * 0.05 / ranks[0][name].size) ** 0.5
        error = max(shares.std(ddof=1), binomial) / trials**0.5
        coverages.append(f"{100 * shares.mean():.1f} ± {100 * error:.1f}")
        calibrated &= abs(shares.mean() - 0.95) <= scipy.stats.norm.isf(SIGNIFICANCE / 2) * error
    return row | {"95% intervals cover, %": ", ".join(coverages), "calibrated": bool(calibrated)}


def calibrate_tiles(trials, target_ess=500):
    """So small an image would not be cut by default.

    Its thousand pixels show even the 50 / ESS per cent that a short run's quantiles lose.
    """
    with mock.patch.object(tiles, "_layout", return_value=(TILE, STRIP, np.inf)):
        row = calibrate(Setting("hmc", learned=True), trials, target_ess)
    return row | {"method": "hmc in tiles"}


def calibrate_broken(trials, target_ess=200):
    with mock.patch.object(choice, "choose_kernel", return_value=Overheated):
        return calibrate(Setting("hmc"), trials, target_ess) | {"method": "hmc, broken on purpose"}


def calibrate_without_jacobian(trials, target_ess=200):
    """Broken on purpose: x follows the parameters, and the change of volume is left out."""
    jax.clear_caches()  # a patched function does not change what JAX has compiled
    try:
        with mock.patch.object(transport, "_multiplicities", return_value=0.0):
            row = calibrate(Setting("local", several=True), trials, target_ess)
    finally:
        jax.clear_caches()
    return row | {"method": "local, Jacobian left out"}


def run(quick: bool) -> list[dict]:
    trials = 20 if quick else 200
    settings = [Setting(m, unknowns=u) for u in (False, True) for m in ("hmc", "local")]
    settings.append(Setting("auto", gaussian=True))
    settings += [Setting(method, several=True) for method in ("hmc", "local")]
    rows = [calibrate(setting, trials) for setting in settings]
    return [
        *rows,
        calibrate_tiles(max(trials // 20, 6)),
        calibrate_broken(trials),
        calibrate_without_jacobian(trials),
    ]
