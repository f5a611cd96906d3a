"""What the estimators return."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxinv.posterior import Posterior
from jaxinv.summaries import Summary


class ConvergenceWarning(UserWarning):
    """A run stopped before it had converged."""


@dataclasses.dataclass(frozen=True, eq=False)
class MAPEstimate:
    """The most probable x."""

    x: Array = dataclasses.field(repr=False)
    objective: float
    """U(x), at the inferred hyperparameters if there are any."""
    converged: bool
    """Whether U(x) − min U ≤ tol × unknowns; for a non-convex U, at a local minimum."""
    iterations: int
    method: str
    hyperparameters: dict[str, float]
    message: str
    _bound_gap: Callable[[], float | None] = dataclasses.field(repr=False)

    @functools.cached_property
    def gap(self) -> float | None:
        """A proven upper bound on U(x) − min U, or None. It is computed when first read."""
        return self._bound_gap()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CMEstimate(Summary):
    """The conditional mean, with the uncertainty of each unknown and the run's diagnostics."""

    method: str
    converged: bool
    message: str
    """The verdict in a sentence: if the run has not converged, why."""
    tracked: dict[str, Summary]
    """The posterior of each unknown parameter, and of each function passed as `track`."""
    region: np.ndarray
    """The unknowns on which convergence was judged."""
    data: np.ndarray | None
    """The first likelihood's data, with NaN where they are missing."""
    diagnostics: dict[str, float]
    settings: dict[str, Any]
    """What the call was given, as plain numbers, strings and lists."""
    posterior: Posterior | None = None
    """The model. A result read from a file has only its record, in `model`."""

    @property
    def hyperparameters(self) -> dict[str, np.ndarray]:
        """Draws of each unknown parameter, by name."""
        return {name: self.tracked[name].draws for name in self.settings["unknowns"]}
