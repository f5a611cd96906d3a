"""Chooses between counting and EM, restarts EM, and judges the outcome."""

import math
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral, Real

import numpy as np

from .em import TOLERANCE, Climb, climb, evaluate
from .likelihood import Likelihood
from .progress import Bar

# An arc whose ends are seen together less often than this leaves room for several optima.
_FEW_CASES, _SMALL_SHARE = 100, 1 / 3
# So does a row with under a tenth of its share of complete cases, where that is no accident.
_STARVED_SHARE, _MANY_EXPECTED = 1 / 10, 10
_LEAST_STARTS, _MOST_STARTS = 10, 40  # ten find a basin of 40% of the starts 99 times in 100
_AGREEING_STARTS = 3  # fewer at the best optimum suggest that others are yet to be found
_SAME_OPTIMUM = 0.5  # in log-likelihood: within one standard error
_RIVAL_OPTIMUM = 5.0  # further below the best, an optimum holds too little of the posterior
_NOISE = 0.1  # the random share of the first start, which clears it of zeros and of symmetry


@dataclass(frozen=True, eq=False)
class FitReport:
    """How a fit went.

    `history` follows the best start's objective, log-likelihood + pseudocount · Σ log(entry),
    which never falls. `optima` holds the final objective of every start, and `passes` counts the
    passes over the cases.
    """

    converged: bool
    message: str
    log_likelihood: float
    passes: int
    history: np.ndarray = field(repr=False)
    optima: np.ndarray = field(repr=False)

    def __str__(self) -> str:
        return self.message


def check_options(pseudocount: float, restarts: int | None, max_passes: int) -> None:
    """Refuse settings that make no sense."""
    if not (isinstance(pseudocount, Real) and 0 <= float(pseudocount) < math.inf):
        raise ValueError(f"pseudocount must be a finite number of at least 0, not {pseudocount!r}")
    if not (restarts is None or (isinstance(restarts, Integral) and restarts >= 0)):
        raise ValueError(f"restarts must be a whole number of at least 0, not {restarts!r}")
    if not (isinstance(max_passes, Integral) and max_passes >= 1):
        raise ValueError(f"max_passes must be a whole number of at least 1, not {max_passes!r}")


def fit(
    likelihood: Likelihood,
    pseudocount: float,
    restarts: int | None,
    max_passes: int,
    rng: np.random.Generator,
    bar: Bar,
) -> tuple[list[np.ndarray], FitReport]:
    """The best tables followed by their close rivals, and the report."""
    if likelihood.complete:
        return _count(likelihood, pseudocount)
    climbs = _search(likelihood, pseudocount, restarts, max_passes, rng, bar)
    optima = np.array([found.end.objective for found in climbs])
    # Of equals the earliest wins, so that hidden states keep the meaning that they were given.
    equals = [found for found in climbs if found.end.objective >= optima.max() - TOLERANCE]
    best = min(equals, key=lambda found: found.end.gap > TOLERANCE)
    converged, message = _verdict(best, climbs, pseudocount)
    report = FitReport(
        converged,
        message + _caveats(likelihood),
        best.end.log_likelihood,
        sum(found.passes for found in climbs),
        np.array(best.history),
        optima,
    )
    close = [found for found in climbs if found.end.objective >= optima.max() - _RIVAL_OPTIMUM]
    tables = np.where(best.end.update > 0, best.end.tables, 0)
    return [tables, *(found.end.tables for found in close if found is not best)], report


def _search(
    likelihood: Likelihood,
    pseudocount: float,
    restarts: int | None,
    max_passes: int,
    rng: np.random.Generator,
    bar: Bar,
) -> list[Climb]:
    parameters, climbs = likelihood.parameters, list[Climb]()
    own = np.concatenate([variable.table.ravel() for variable in likelihood.variables.values()])
    least = most = 1 + (restarts or 0)
    while len(climbs) < least or (len(climbs) < most and _agreeing(climbs) < _AGREEING_STARTS):
        random = parameters.normalise(rng.exponential(size=parameters.size))
        start = random if climbs else (1 - _NOISE) * own + _NOISE * random
        show = partial(_show, bar, len(climbs), max(least, len(climbs) + 1), [])
        climbs.append(climb(likelihood, pseudocount, start, max_passes, show))
        if restarts is None and most == 1:
            counts = parameters.tables(climbs[0].end.counts - pseudocount)
            if _is_ambiguous(likelihood, counts):
                least, most = _LEAST_STARTS, _MOST_STARTS
    return climbs


def _count(likelihood: Likelihood, pseudocount: float) -> tuple[list[np.ndarray], FitReport]:
    tables = evaluate(likelihood, pseudocount, np.ones(likelihood.parameters.size)).update
    point = evaluate(likelihood, pseudocount, tables)
    message, objective = "Counted exactly." + _caveats(likelihood), np.array([point.objective])
    return [tables], FitReport(True, message, point.log_likelihood, 2, objective, objective)


def _is_ambiguous(likelihood: Likelihood, expected: dict[str, np.ndarray]) -> bool:
    """Whether some variable, everywhere or in some context, is as good as hidden."""
    for seen, counted in likelihood.arcs_seen():
        if counted and seen < max(_FEW_CASES, _SMALL_SHARE * counted):
            return True
    for name, known in likelihood.known_counts().items():
        if name in likelihood.uninformed:
            continue
        due = expected[name].sum(-1) * known.sum() / expected[name].sum()
        starved = (due > _MANY_EXPECTED) & (known.sum(-1) < _STARVED_SHARE * due)
        if starved.any() or not known.any():
            return True
    return False


def _agreeing(climbs: list[Climb]) -> int:
    optima = np.array([found.end.objective for found in climbs])
    return int((optima >= optima.max() - _SAME_OPTIMUM).sum())


def _show(bar: Bar, done: int, starts: int, digits: list[float], gap: float) -> None:
    digits.append(math.log(max(gap / TOLERANCE, 1)))  # which EM gains at an even pace
    share = 1 - min(digits) / digits[0] if digits[0] else 1
    bar.show(f"EM, start {done + 1} of {starts}", (done + share) / starts)


def _verdict(best: Climb, climbs: list[Climb], pseudocount: float) -> tuple[bool, str]:
    starts, agreeing = len(climbs), _agreeing(climbs)
    if not best.end.gap <= TOLERANCE:
        return False, (
            f"EM has not converged: after {best.passes} passes the log-likelihood still has a "
            f"slope of {best.end.gap:.2g}, above {TOLERANCE}. Raise max_passes or the pseudocount."
        )
    if agreeing < min(_AGREEING_STARTS, starts):
        return False, (
            f"EM has not converged on one answer: only {agreeing} of {starts} starts reached the "
            "best optimum, so a better one may exist. Raise restarts, or simplify the network."
        )
    if starts == 1:
        doubt = " With a pseudocount below 1, restarts may find a higher optimum."
        doubt = doubt if pseudocount < 1 else ""
        return True, f"EM converged in {best.passes} passes, from one start.{doubt}"
    return True, f"EM converged, and {agreeing} of {starts} starts reached the best optimum."


def _caveats(likelihood: Likelihood) -> str:
    hidden = [name for name in likelihood.hidden if name not in likelihood.uninformed]
    notes = {
        "Never observed, so other tables may fit as well, with other causal effects": hidden,
        "Nothing bears on these tables, which are uniform": likelihood.uninformed,
    }
    return "".join(f" {note}: {', '.join(names)}." for note, names in notes.items() if names)
