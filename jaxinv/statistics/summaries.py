"""What is known of the posterior of one array."""

import dataclasses
import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxinv.statistics.marginals import Histogram, Map, Marginals
from jaxinv.support.checks import as_finite, shaped

_BISECTIONS = 24
_TAIL_ESS_RATIO = 2
"""A chain forgets that it was in a tail at least this much faster than it forgets its place."""
_USUAL_TAIL = 0.025
_STRETCHES = 8


class ConvergenceWarning(UserWarning):
    """A run stopped before it had converged."""


def as_probability(value: float, name: str) -> float:
    if not 0 < value < 1:
        raise ValueError(f"`{name}` must lie between 0 and 1, such as 0.95, not {value!r}.")
    return value


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Statistics of each element over the whole run.

    For a complex unknown, the real part of `std`, `mcse` and every quantile describes the real
    part of x, and likewise the imaginary part; `ess` and `rhat` are the worse of the two.
    """

    mean: np.ndarray
    std: np.ndarray
    mcse: np.ndarray
    """The Monte Carlo standard error of `mean`."""
    ess: np.ndarray
    """The effective sample size of `mean`."""
    rhat: np.ndarray
    """Split R-hat."""
    marginals: Marginals
    chains: np.ndarray
    """Evenly thinned draws, shaped (chains, draws, ...)."""

    @property
    def draws(self) -> np.ndarray:
        """The kept draws of all chains, shaped (draws, ...)."""
        return (
            self.chains.reshape(-1, *self.chains.shape[2:]) if self.chains.size else self.chains[0]
        )

    @property
    def slowest(self) -> int:
        """The flat index of the element with the least ESS, among those that vary at all."""
        return int(np.argmin(np.where(self.std != 0, self.ess, np.inf)))

    def _joined(self, parts: np.ndarray) -> np.ndarray:
        return parts[0] + 1j * parts[1] if np.iscomplexobj(self.mean) else parts

    def as_complex(self) -> "Summary":
        """The summary of a complex array, from that of its parts, which are stacked first."""
        mean, std, mcse = (parts[0] + 1j * parts[1] for parts in (self.mean, self.std, self.mcse))
        chains = self.chains[:, :, 0] + 1j * self.chains[:, :, 1]
        return Summary(mean, std, mcse, self.ess.min(0), self.rhat.max(0), self.marginals, chains)

    def as_number(self) -> "Summary":
        """The summary of a number, from that of an array of one."""

        def only(array: np.ndarray) -> np.ndarray:
            return array.reshape(array.shape[:-1])

        return dataclasses.replace(
            self.mapped(only, only), ess=only(self.ess), rhat=only(self.rhat)
        )

    def __repr__(self) -> str:
        if self.mean.size > 1:
            return f"Summary(shape {self.mean.shape}, worst ESS {self.ess.min():.0f})"
        return f"Summary({self.mean.item():.4g} ± {self.std.item():.2g}, ESS {self.ess.item():.0f})"

    def mapped(self, place: Map, stretch: Map) -> "Summary":
        """After a rising affine map, which is `place` for values and `stretch` for distances."""
        mean, chains, marginals = place(self.mean), place(self.chains), self.marginals
        std, mcse = stretch(self.std), stretch(self.mcse)
        return Summary(
            mean, std, mcse, self.ess, self.rhat, marginals.mapped(place, stretch), chains
        )

    @property
    def least_tail(self) -> float:
        """The smallest probability for which the run has the draws to place a quantile."""
        if np.isinf(self.ess).all():
            return 0.0
        varying = self.ess[self.std != 0]
        if not isinstance(self.marginals, Histogram):  # only the sd is estimated
            return 0.0 if varying.size and varying.min() >= 1 / (2 * _USUAL_TAIL) else 0.5
        effective = _TAIL_ESS_RATIO * float(np.median(varying)) if varying.size else math.inf
        return 1 / (min(int(self.marginals.counts[0].sum()), effective) + 1)

    def _require_support(self, tail: float) -> None:
        if tail >= (least := self.least_tail):
            return
        words = (
            f"The run is too short to place a quantile with {tail:.3g} beyond it: its draws reach "
            f"only {least:.2g} into a tail. Raise `target_ess` to {2 / tail:.0f} or more."
        )
        if tail < _USUAL_TAIL * (1 - 1e-9):
            raise ValueError(words)
        warnings.warn(words, ConvergenceWarning, stacklevel=3)

    def quantile(self, q: Any) -> np.ndarray:
        """The q-quantile of each element; a list of probabilities adds a first axis.

        One that is further out than the draws reach is refused; within the central 95%, where
        that takes a run that has not converged, it comes with a `ConvergenceWarning`.
        """
        if np.ndim(q):
            return np.stack([self.quantile(level) for level in q])
        self._require_support(min(as_probability(q, "q"), 1 - q))
        return self._joined(self.marginals.quantile(q))

    def interval(self, level: float = 0.95, *, about: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """(lower, upper): equal-tailed, or symmetric about the estimate `about`."""
        outside = 1 - as_probability(level, "level")
        self._require_support(outside / 2)
        if about is None:
            lower, upper = map(self.marginals.quantile, (outside / 2, 1 - outside / 2))
            return self._joined(lower), self._joined(upper)
        about = np.asarray(about)
        if about.shape != self.mean.shape:
            raise ValueError(f"`about` has shape {about.shape}, but x has {self.mean.shape}.")
        centre = np.stack([about.real, about.imag]) if np.iscomplexobj(self.mean) else about
        # Find how much of the probability outside lies below, such that both ends are equally far.
        low, high = np.zeros(centre.shape), np.full(centre.shape, outside)
        for _ in range(_BISECTIONS):
            below = (low + high) / 2
            down = centre - self.marginals.quantile(below)
            up = self.marginals.quantile(below + level) - centre
            low, high = np.where(down > up, below, low), np.where(down > up, high, below)
        # The end in the thinner tail moves fast with `below`, so the other one sets the radius.
        radius = self._joined(np.where(below < outside / 2, up, down))
        return about - radius, about + radius

    def band(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """(lower, upper), between which all elements lie at once: `mean` ± a multiple of `std`."""
        draws = len(self.draws)
        rank = math.ceil(as_probability(level, "level") * (draws + 1) - 1e-9)
        if rank > draws:
            raise ValueError(
                f"A band of level {level} needs {math.ceil(level / (1 - level) - 1e-9)} kept "
                f"draws, and the result has {draws}. Raise `keep` or `target_ess`."
            )
        exact = np.isinf(self.ess).all()
        reaches = (
            _reaches(self.draws, self.mean, self.std) if exact else _held_out_reaches(self.draws)
        )
        radius = np.sort(reaches)[rank - 1] * self.std
        return self.mean - radius, self.mean + radius

    def _as_truth(self, truth: Any) -> np.ndarray:
        return np.asarray(shaped(as_finite(truth, "truth", exact=True), self.mean.shape, "truth"))

    def coverage(self, truth: Any, level: float = 0.95) -> float:
        """The share of the elements whose true value lies in its `interval`."""
        lower, upper, value = map(
            _parts, (*self.interval(level), self._as_truth(truth) + 0 * self.mean)
        )
        return float(np.mean((lower <= value) & (value <= upper)))

    def scores(self, truth: Any) -> np.ndarray:
        """(truth − mean) / std. The two parts of a complex array are stacked first."""
        return _scores(self._as_truth(truth), self.mean, self.std)


def _parts(array: np.ndarray) -> np.ndarray:
    return np.stack([array.real, array.imag]) if np.iscomplexobj(array) else array


def _scores(value: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    return _parts(value - mean) / np.where(_parts(std) > 0, _parts(std), np.inf)


def _reaches(draws: np.ndarray, mean: np.ndarray, std: np.ndarray) -> list[float]:
    return [np.abs(_scores(draw, mean, std)).max() for draw in draws]


def _held_out_reaches(draws: np.ndarray) -> list[float]:
    """Each stretch of draws by the others' moments, since the truth has no part in those either."""
    reaches = []
    for stretch in np.array_split(np.arange(len(draws)), _STRETCHES):
        others = np.delete(draws, stretch, 0)
        std = others.real.std(0) + (1j * others.imag.std(0) if np.iscomplexobj(draws) else 0)
        reaches += _reaches(draws[stretch], others.mean(0), std)
    return reaches


def thinned(summary: Summary, most: int) -> Summary:
    """With at most so many kept draws, by halving as a run does."""
    chains = summary.chains
    while chains.shape[0] * chains.shape[1] > most:
        chains = chains[:, 1::2]
    return dataclasses.replace(summary, chains=chains)


def simultaneous_chains(summaries: Mapping[str, Summary]) -> dict[str, np.ndarray]:
    """The kept draws of several quantities of one run, at the times when all were kept.

    Each quantity keeps the last draw of every 2ᵏ, for a k of its own.
    """
    length = min(summary.chains.shape[1] for summary in summaries.values())
    aligned = {}
    for name, summary in summaries.items():
        step = 2 ** ((summary.chains.shape[1] // length).bit_length() - 1)
        aligned[name] = summary.chains[:, step - 1 :: step][:, :length]
    return aligned
