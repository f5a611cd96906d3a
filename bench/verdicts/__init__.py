"""Is "converged" ever wrong? Random problems against float64 truths, at their worst element."""

import itertools
import os
import warnings

import jax
import numpy as np
import scipy.stats

import jaxinv as ji
from bench.verdicts import families, several
from bench.verdicts.families import between

FAMILIES = *families.FAMILIES, *several.FAMILIES
PROBLEMS, QUICK_PROBLEMS = 45 * len(FAMILIES), 3 * len(FAMILIES)
SIZES = 0, 0, 1, 0, 1, 0, 1, 0, 2
"""Most problems are small or middling, since a fault shows as well there and sooner."""
STANDARD_ERRORS = 7
"""Beyond chance for a million elements, though each one's error is itself estimated."""
CHANCE = scipy.stats.norm.sf(STANDARD_ERRORS)
EXACT = 0.02
"""The error, in sds, that is left to the truth's grid and to float32."""
WORST_MAP_DISTANCE = 0.5
TOLERANCE = 1e-4


def cm_error(problem, cm):
    """The worst element's error, in the mean or in the sd, over what chance allows it."""
    truth = problem.marginals
    mean, std, mcse, ess = (
        np.concatenate([getattr(cm[name], field) for name in cm], axis=None, dtype=float)
        for field in ("mean", "std", "mcse", "ess")
    )
    mean, std, mcse = (array / problem.unit for array in (mean - problem.offset, std, mcse))
    sd = np.where(np.isnan(truth.std), std, truth.std)
    allowed = STANDARD_ERRORS * mcse * np.maximum(sd / std, 1) + EXACT * sd
    # A variance is about gamma-distributed; a rare, distant mode makes it very uncertain.
    shape, logs = ess.clip(max=1e12) / (truth.kurtosis - 1), np.log(std / sd)
    limit = scipy.stats.gamma.ppf(np.where(logs > 0, 1 - CHANCE, CHANCE), shape, scale=1 / shape)
    # Under a power-law tail, one draw alone may add more than a gamma law allows.
    lone = 1 + (truth.reach / sd) ** 2 / cm.diagnostics["draws"]
    limit = np.where(logs > 0, np.fmax(limit, lone), limit)
    of_sd = np.abs(logs) / (np.abs(np.log(limit)) / 2 + EXACT)
    return float(np.maximum(np.abs(mean - truth.mean) / allowed, of_sd).max())


def map_error(problem, best):
    """The excess of the energy, or the worst element's distance, over what `tol` allows."""
    x = (
        np.concatenate(list(dict(best).values()), axis=None, dtype=float) - problem.offset
    ) / problem.unit
    excess, distance = problem.map_errors(x)
    return float(max(excess / (TOLERANCE * x.size), distance / WORST_MAP_DISTANCE))


def trial(seed, size=None):
    """One problem, by each estimator for which it has a truth. An error above 1 is wrong."""
    rng, (turn, number) = np.random.default_rng(seed), divmod(seed, len(FAMILIES))
    problem = FAMILIES[number](rng, SIZES[turn % len(SIZES)] if size is None else size)
    limit = between(rng, 0.01, 2) if rng.random() < 0.15 else None
    options, outcomes = {"max_seconds": limit, "progress": False}, []
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        if problem.map_errors:
            best = ji.map_estimate(problem.posterior, **options)
            outcomes.append(("MAP", best, map_error(problem, best)))
        if problem.marginals:
            key, method = jax.random.key(seed), problem.method
            cm = ji.cm_estimate(problem.posterior, key, method=method, keep=0, **options)
            outcomes.append(("CM", cm, cm_error(problem, cm)))
    about = {"seed": seed, "family": FAMILIES[number].__name__, "limited": limit is not None}
    return [
        about | {"estimate": name, "converged": r.converged, "error": error, "message": r.message}
        for name, r, error in outcomes
    ]


def is_wrong(outcome):
    return outcome["converged"] and not outcome["error"] <= 1


def tally(name, outcomes):
    def problems(chosen):
        return len({outcome["seed"] for outcome in chosen})

    free = [outcome for outcome in outcomes if not outcome["limited"]]
    failed = problems(outcome for outcome in free if not outcome["converged"])
    errors = [outcome["error"] for outcome in outcomes if outcome["converged"]]
    return {
        "family": name,
        "problems": problems(outcomes),
        "without a time limit": problems(free),
        "of which converged": problems(free) - failed,
        "converged and wrong": problems(filter(is_wrong, outcomes)),
        "worst error / allowed": max(errors, default=0),
    }


def run(quick):
    first = int(os.environ.get("JAXINV_FIRST_SEED", 0))
    seeds = range(first, first + (QUICK_PROBLEMS if quick else PROBLEMS))
    rows, outcomes = [], []
    for number, family in enumerate(FAMILIES):
        own = [trial(seed) for seed in seeds if seed % len(FAMILIES) == number]
        own = list(itertools.chain(*own))
        for outcome in own:
            if is_wrong(outcome) or not (outcome["converged"] or outcome["limited"]):
                print(outcome, flush=True)
        rows.append(tally(family.__name__, own))
        outcomes += own
        jax.clear_caches()  # each family has programs of its own
    return [*rows, tally("all", outcomes)]
