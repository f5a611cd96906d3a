"""When chains have converged. Every element of every quantity that counts has a say."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.special

from jaxinv.sampling.batches import Moments

CONVERGED_SHARE = 0.98
_OWN_DRAWS = 5
"""The effective draws that each chain must have made itself."""
TRUSTED_ESS = 25
"""With fewer effective draws, neither the Monte Carlo error nor R-hat means much."""
_WORST_RHAT = 1.2
"""Brooks and Gelman's limit. Beyond it, 30% of a variance lies between half-chains."""


class Verdict(NamedTuple):
    progress: float
    """The share of the needed draws that the most demanding requirement has."""
    shortfall: str
    """In words; empty if there is none."""


def required_ess(target_ess: float, chains: int) -> float:
    return max(target_ess, _OWN_DRAWS * chains)


def chance_rhat(ess: float, chains: int) -> float:
    """The split R-hat that well-mixed chains of this ESS exceed one time in two hundred."""
    halves = 2 * chains
    return float((1 + halves / ess * scipy.special.chdtri(halves - 1, 0.005) / (halves - 1)) ** 0.5)


def _verdicts(name: str, found: Moments, counted: np.ndarray, target: float, chains: int) -> list:
    ess, rhat = found.ess[counted], found.rhat[counted]
    if np.isnan(ess).any() or np.isnan(found.mean[counted]).any():
        return [Verdict(-math.inf, f"`{name}` is NaN or infinite at some draws")]
    needed = required_ess(target, chains)
    least, limit = required_ess(min(target, TRUSTED_ESS), chains), chance_rhat(needed, chains)
    places = np.flatnonzero(counted)

    def element(index: np.intp) -> str:
        place = [int(i) for i in np.unravel_index(places[index], counted.shape)]
        return f"`{name}{place if place else ''}` has"

    def of_ess(subject: str, value: float, wanted: float) -> Verdict:
        words = f"{subject} {math.floor(value)} of the {wanted:.0f} effective draws needed"
        return Verdict(value / wanted, "" if value >= wanted else words)

    def of_rhat(subject: str, value: float, most: float) -> Verdict:
        words = f"the chains disagree: {subject} an R-hat of {value:.2f}, above {most:.2f}"
        return Verdict((most**2 - 1) / max(value**2 - 1, 1e-9), "" if value <= most else words)

    spared = int((1 - CONVERGED_SHARE) * ess.size)
    slowest = "the elements" if name == "x" else f"`{name}`"
    slowest = f"the slowest 2% of {slowest} have" if spared else element(ess.argmin())
    return [
        of_ess(slowest, float(np.partition(ess, spared)[spared]), needed),
        of_rhat(slowest, float(-np.partition(-rhat, spared)[spared]), limit),
        of_ess(element(ess.argmin()), float(ess.min()), least),
        of_rhat(element(rhat.argmax()), float(rhat.max()), max(limit, _WORST_RHAT)),
    ]


def judge(
    found: Mapping[str, Moments], counted: Mapping[str, np.ndarray], target_ess: float, chains: int
) -> Verdict:
    verdicts = [
        verdict
        for name in found
        if counted[name].any()
        for verdict in _verdicts(name, found[name], counted[name], target_ess, chains)
    ]
    progress = min((verdict.progress for verdict in verdicts), default=math.inf)
    failures = (verdict for verdict in verdicts if verdict.shortfall)
    return Verdict(progress, next(failures, Verdict(progress, "")).shortfall)
