"""Draws of the tables from their Dirichlet posterior, and credible intervals from them.

Gaps are filled by data augmentation (Tanner and Wong, 1987), a Gibbs sampler that draws the
missing states given the tables, then the tables given the completed counts.
"""

import itertools
from collections.abc import Callable, Iterator, Set

import numpy as np

from .likelihood import Likelihood
from .progress import Bar, warn

_CHAINS = 16  # enough for the scatter of their means to measure the effective sample size
_BLOCK_SWEEPS, _BLOCK_ENTRIES = 32, 2**22  # between checks, and the most that a block may hold
_LEAST_SWEEPS, _MOST_SWEEPS = 96, 8192
_WARM_UP = 1 / 4  # short, since the chains start at the optimum
_EFFECTIVE_DRAWS = 1000  # puts the ends of a 95% interval within about 0.1 sd
_EXACT_SWEEPS = 512  # without gaps, draws are independent and cheap: within 0.03 sd
_KEPT_SHARE = 1 / 16  # of the memory limit, for draws that later queries use again
_FLOOR = 1e-100  # so that no draw rules out the cases or the evidence by underflow
_CONSTANT = 1e-24  # a variance that rounding explains

Query = Callable[[dict[str, np.ndarray]], np.ndarray]


class Posterior:
    """P(tables | cases), where each row has the prior Dirichlet(pseudocount, …)."""

    def __init__(
        self, likelihood: Likelihood, pseudocount: float, optima: list[np.ndarray], seed: int
    ) -> None:
        self.likelihood, self.pseudocount, self._seed = likelihood, pseudocount, seed
        self._start = np.stack([optima[i % len(optima)] for i in range(_CHAINS)], axis=1)
        self._kept: list[np.ndarray] = []

    def require_defined(self, names: Set[str]) -> None:
        """Refuse a query on the states of `names` if its interval would mean nothing."""
        if self.pseudocount == 0:
            raise ValueError("intervals need a proper prior; fit with a pseudocount above 0")
        if hidden := names & set(self.likelihood.hidden):
            raise ValueError(
                f"no case observes {min(hidden)!r}, so the posterior cannot tell its states apart; "
                "ask for intervals that name only observed variables"
            )

    def interval(self, query: Query, level: float, bar: Bar) -> np.ndarray:
        """Equal-tailed intervals, shaped (answers, 2).

        `query` maps tables with draws along their last axis to an array (answers, draws).
        """
        exact, answers, sweeps = self.likelihood.complete, [], 0
        for block in self._blocks():
            tables = self.likelihood.parameters.tables(block.reshape(len(block), -1))
            answers.append(query(tables).reshape(-1, *block.shape[1:]))
            sweeps += block.shape[1]
            draws = np.concatenate(answers, axis=1)[:, 0 if exact else int(_WARM_UP * sweeps) :]
            effective = _effective_draws(draws)
            settling = min(sweeps / _LEAST_SWEEPS, effective / _EFFECTIVE_DRAWS)
            done = sweeps / _EXACT_SWEEPS if exact else settling
            bar.show("Drawing tables", max(done, sweeps / _MOST_SWEEPS))
            if done >= 1 or sweeps >= _MOST_SWEEPS:
                break
        self.likelihood.release()
        if done < 1:
            warn(
                f"The interval has not converged and may be too narrow: its draws are worth "
                f"{effective:.0f} independent ones, not {_EFFECTIVE_DRAWS}. The cases say little "
                "about this query beside what they leave out.",
                stacklevel=2,
            )
        return np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=(1, 2)).T

    def _blocks(self) -> Iterator[np.ndarray]:
        """Draws shaped (entries, sweeps, chains), the same ones on every call."""
        likelihood, tables = self.likelihood, self._start
        sweeps = int(np.clip(_BLOCK_ENTRIES // tables.size, 1, _BLOCK_SWEEPS))
        counts = None
        for number in itertools.count():
            if number < len(self._kept):
                block = self._kept[number]
                tables = block[:, -1]
            else:
                rng, drawn = np.random.default_rng([self._seed, number]), []
                for _ in range(sweeps):
                    if counts is None or not likelihood.complete:
                        counts = likelihood.counts(tables, rng)[1] + self.pseudocount
                    drawn.append(tables := self._dirichlet(counts, rng))
                block = np.stack(drawn, axis=1)
                if (number + 1) * block.nbytes <= _KEPT_SHARE * likelihood.memory_limit:
                    self._kept.append(block)
            yield block

    def _dirichlet(self, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # Γ(a) is Γ(a + 1) · U^(1/a), whose logarithm is safe where a small a underflows.
        logits = np.log(rng.gamma(counts + 1)) - rng.exponential(size=counts.shape) / counts
        return np.maximum(self.likelihood.parameters.softmax(logits), _FLOOR)


def _effective_draws(draws: np.ndarray) -> float:
    """The least over the answers. Chains that disagree or drift have scattered means."""
    variance, scatter = draws.var(axis=(1, 2)), draws.mean(axis=1).var(axis=1, ddof=1)
    varies = variance > _CONSTANT * draws.mean(axis=(1, 2)) ** 2
    return float(np.min(_CHAINS * variance[varies] / scatter[varies], initial=np.inf))
