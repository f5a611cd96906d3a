"""Which model predicts best the data that it has not seen."""

import dataclasses
import html
import itertools
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from jaxinv.estimators.common import verdict
from jaxinv.estimators.mean import cm_estimate
from jaxinv.gaussian.driver import METHOD as GAUSSIAN
from jaxinv.model.likelihood import Measurement
from jaxinv.model.posterior import Posterior
from jaxinv.results.estimates import MisfitWarning
from jaxinv.results.predictions import log_predictive_densities, measurement
from jaxinv.sampling.driver import generator
from jaxinv.statistics.summaries import ConvergenceWarning
from jaxinv.support.checks import as_key, as_whole
from jaxinv.support.clock import Clock

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ENOUGH_DATA = 5000
"""Once so many are scored, the remaining folds would sharpen the errors too little."""
_KEPT_VALUES, _KEPT_DRAWS = 2**24, (100, 2000)
_DECISIVE = 2
"""In paired errors."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Models by their log predictive density of held-out data, the best first."""

    pointwise: dict[str, np.ndarray]
    """For each model and each datum that was scored."""
    folds: np.ndarray
    """For all the likelihoods' flattened data, the fold in which each was scored, or −1."""
    converged: bool
    message: str

    @property
    def best(self) -> str:
        return next(iter(self.pointwise))

    @property
    def scores(self) -> dict[str, float]:
        """The sum of each model's log-densities."""
        return {name: float(own.sum()) for name, own in self.pointwise.items()}

    def difference(self, name: str, other: str | None = None) -> tuple[float, float]:
        """That model's score less the other's, by default the best's; and its paired error."""
        differences = self.pointwise[name] - self.pointwise[self.best if other is None else other]
        return float(differences.sum()), float(differences.std(ddof=1) * len(differences) ** 0.5)

    def _verdict(self) -> str:
        others = list(self.pointwise)[1:]
        close = [name for name in others if -(d := self.difference(name))[0] <= _DECISIVE * d[1]]
        words = f"{self.best} predicts the {np.sum(self.folds >= 0)} held-out data best"
        words += f", but they cannot tell it from {' or '.join(close)}." if close else "."
        return words if self.converged else f"{words} {self.message}"

    def _rows(self) -> list[tuple[str, ...]]:
        rows = (
            (name, *(f"{number:.1f}" for number in (score, *self.difference(name))))
            for name, score in self.scores.items()
        )
        return [("model", "log predictive density", "less the best", "paired error"), *rows]

    def __repr__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self._rows(), strict=True)]
        lines = ("  ".join(map(str.rjust, row, widths)) for row in self._rows())
        return "\n".join([self._verdict(), *lines])

    def _repr_html_(self) -> str:
        rows = ("".join(f"<td>{html.escape(text)}</td>" for text in row) for row in self._rows())
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<p><b>{html.escape(self._verdict())}</b></p><table>{body}</table>"

    def plot(self) -> "Figure":
        """Each model's difference from the best, with two paired errors to either side."""
        from jaxinv import plots

        differences, errors = np.transpose([self.difference(name) for name in self.pointwise])
        return plots.comparison(list(self.pointwise), differences, errors)


def _measurements(name: Any, posterior: Any) -> list[Measurement]:
    if not (isinstance(name, str) and isinstance(posterior, Posterior)):
        raise TypeError(
            f"`models` must map names to posteriors, but has {name!r}: {type(posterior).__name__}."
        )
    found = [measurement(posterior, index) for index in range(len(posterior.likelihoods))]
    if any(getattr(each, "covariance", None) is not None for each in found):
        raise ValueError(f"`{name}` has a `covariance`, but data are held out one by one.")
    return found


def _common_data(models: Mapping[str, Posterior]) -> np.ndarray:
    """Which of the flattened data were observed."""

    def data(name: str) -> np.ndarray:
        parts = (np.where(m.counts, m.data, np.nan) for m in _measurements(name, models[name]))
        return np.concatenate(list(parts), axis=None)

    if not isinstance(models, Mapping) or len(models) < 2:
        raise ValueError("`models` must be a dictionary of at least two posteriors, by name.")
    first, *others = models
    values = data(first)
    for name in others:
        own = data(name)
        if own.shape != values.shape or not np.allclose(own, values, 1e-6, 0, equal_nan=True):
            raise ValueError(f"`{first}` and `{name}` do not have the same data.")
    return ~np.isnan(values)


def _held_out_scores(
    posterior: Posterior, held: np.ndarray, key: Array, **options: Any
) -> tuple[np.ndarray, str | None]:
    likelihoods: Any = posterior.likelihoods
    masks = np.split(held, list(itertools.accumulate(each.data.size for each in likelihoods))[:-1])
    pairs = zip(likelihoods, masks, strict=True)
    training = (each.observing(~mask.reshape(each.data.shape)) for each, mask in pairs)
    size = max(len(held), sum(field.size for field in posterior.fields.values()))
    keep = int(np.clip(_KEPT_VALUES // size, *_KEPT_DRAWS))
    with warnings.catch_warnings():
        for category in (ConvergenceWarning, MisfitWarning):
            warnings.simplefilter("ignore", category)
        cm = cm_estimate(Posterior(*training, *posterior.priors), key, keep=keep, **options)
    draws, normal = cm.joint_draws(), cm.method == GAUSSIAN
    scores = [log_predictive_densities(each, draws, normal=normal) for each in likelihoods]
    return np.concatenate(scores, axis=None)[held], None if cm.converged else cm.message


def compare(
    models: Mapping[str, Posterior],
    key: Array,
    *,
    folds: int = 5,
    target_ess: float = 200,
    max_seconds: float | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Cross-validation of any models of the same data, by the exact sampler.

    Args:
        models: Posteriors by name. Their priors, operators, noise and unknowns may all differ.
        key: A JAX random key, which deals the data into folds and seeds the runs.
        folds: Each fold in turn is predicted from the others, until 5,000 data are scored.
        target_ess: Of each run.
        max_seconds: For all the runs together.
        progress: Whether to show a bar; by default, in terminals and notebooks.
    """
    observed, key, folds = _common_data(models), as_key(key), as_whole(folds, 2, "folds")
    if folds > (count := int(observed.sum())):
        raise ValueError(f"There are only {count} data for {folds} `folds`.")
    used, dealt = min(-(-_ENOUGH_DATA * folds // count), folds), np.full(len(observed), -1)
    dealt[observed] = generator(key).permutation(count) % folds
    dealt[dealt >= used] = -1
    scores, failure = {name: np.zeros(len(observed)) for name in models}, None
    runs = list(itertools.product(range(used), models))
    with Clock(max_seconds, progress) as clock:
        for done, (fold, name) in enumerate(runs):
            if clock.interrupted:
                raise KeyboardInterrupt
            clock.show(f"fold {fold + 1}", done / len(runs))
            seconds = max_seconds and max(clock.remaining / (len(runs) - done), 1e-3)
            options = {"target_ess": target_ess, "max_seconds": seconds, "progress": False}
            held, own_key = dealt == fold, jax.random.fold_in(key, fold)
            scores[name][held], flaw = _held_out_scores(models[name], held, own_key, **options)
            flaw = flaw and flaw.removeprefix("Not converged: ").removesuffix(".")
            failure = failure or (flaw and f"in fold {fold + 1} of `{name}`, {flaw}")
    pointwise = {name: own[dealt >= 0] for name, own in scores.items()}
    ranked = sorted(pointwise.items(), key=lambda item: -np.nan_to_num(item[1].sum(), nan=-np.inf))
    return Comparison(dict(ranked), dealt, not failure, verdict(failure or None))
