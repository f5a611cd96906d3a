"""Does `compare` pick the prior that made the data, and do 95% bands hold the whole truth?"""

import collections

import jax
import numpy as np

import jaxinv as ji

SIZE, SD = 400, 0.1
PRIORS = {
    "TV": ji.priors.TotalVariation(2**0.5, boundary="start"),
    "smoothness": ji.priors.Smoothness(0.5, boundary="start"),
    "Matérn": ji.priors.Matern(sd=3, length=13),
}
"""Their steps all have an sd of about 1, so that the scale gives nothing away."""


def simulated(name, seed):
    truth = np.asarray(PRIORS[name].sample(jax.random.key(seed), SIZE))
    data = truth + np.random.default_rng(seed).normal(0, SD, SIZE)
    return truth, ji.likelihoods.Gaussian(ji.operators.Identity(SIZE), data, sd=SD)


def picked(name, seed):
    models = {each: ji.Posterior(simulated(name, seed)[1], PRIORS[each]) for each in PRIORS}
    return ji.compare(models, jax.random.key(seed), progress=False).best


def held(name, seed):
    truth, likelihood = simulated(name, seed)
    posterior = ji.Posterior(likelihood, PRIORS[name])
    lower, upper = ji.cm_estimate(posterior, jax.random.key(seed + 1), progress=False).band(0.95)
    return np.all((lower <= truth) & (truth <= upper))


def row(name, trials):
    picks = collections.Counter(picked(name, seed) for seed in range(trials))
    bands = [held(name, seed) for seed in range(10 * trials)]
    return (
        {"truth": name}
        | {f"picks {each}": picks[each] for each in PRIORS}
        | {
            "bands": len(bands),
            "hold it, %": 100 * np.mean(bands),
        }
    )


def run(quick):
    return [row(name, 3 if quick else 10) for name in PRIORS]
