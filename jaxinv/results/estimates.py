"""What the estimators return."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from jaxinv.model.posterior import Posterior
from jaxinv.results.diagnostics import residuals
from jaxinv.results.report import Report, report
from jaxinv.statistics.summaries import Summary, simultaneous_chains
from jaxinv.support.environment import current_environment

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class MisfitWarning(UserWarning):
    """The model does not explain the data, as a whole or in one place."""


@dataclasses.dataclass(frozen=True, eq=False)
class MAPEstimate:
    """The most probable x."""

    x: Array = dataclasses.field(repr=False)
    """A NumPy array in float64 where the working precision would be too coarse for it."""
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
    """What the call was given, as plain numbers, strings, lists and NumPy arrays."""
    posterior: Posterior | None = None
    """The model. A result read from a file has only its record, in `model`."""
    model: dict[str, Any] | None = None
    """In a result read from a file: the model's classes, settings and arrays."""
    environment: dict[str, Any] = dataclasses.field(default_factory=current_environment)
    """The versions, the device and the precision of the run."""

    @property
    def hyperparameters(self) -> dict[str, np.ndarray]:
        """Draws of each unknown parameter, by name."""
        return {name: self.tracked[name].draws for name in self.settings["unknowns"]}

    def summary(self) -> Report:
        """The verdict in plain words, and the diagnostics behind it."""
        return report(self)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def plot(self, level: float = 0.95) -> "Figure":
        """The data, the mean and the intervals: a band for a signal, their width for an image."""
        from jaxinv import plots

        return plots.estimate(self, level)

    def plot_trace(self) -> "Figure":
        """The chains of the slowest and of a typical unknown, and of what else was tracked."""
        from jaxinv import plots

        return plots.traces(self)

    def plot_ess(self) -> "Figure":
        """Maps of the effective sample size and of R-hat."""
        from jaxinv import plots

        return plots.mixing(self)

    def plot_residuals(self, posterior: Posterior | None = None, likelihood: int = 0) -> "Figure":
        """One likelihood's standardised residuals. A result from a file needs its `posterior`."""
        from jaxinv import plots

        posterior = posterior or self.posterior
        if not isinstance(posterior, Posterior):
            raise TypeError("Pass the model as `posterior`: a file holds only a record of it.")
        names = self.settings["unknowns"]
        posterior = posterior.given({name: self.tracked[name].quantile(0.5) for name in names})
        at_mean = residuals(posterior, self.mean, likelihood)
        at_draw = residuals(posterior, self.draws[-1], likelihood) if self.chains.size else None
        return plots.residuals(self, at_mean, at_draw)

    def to_arviz(self) -> Any:
        """The kept draws of x and of all that was tracked, as ArviZ's own container.

        A complex x becomes `x_real` and `x_imag`. This needs `pip install arviz`.
        """
        import arviz

        kept = {name: s for name, s in {"x": self, **self.tracked}.items() if s.chains.size}
        if not kept:
            raise ValueError("ArviZ needs kept draws: run `cm_estimate` with a larger `keep`.")
        chains = simultaneous_chains(kept)
        if np.iscomplexobj(chains.get("x", 0)):
            x = chains.pop("x")
            chains = {"x_real": x.real, "x_imag": x.imag, **chains}
        groups = {"posterior": chains}
        if self.data is not None:
            groups["observed_data"] = {"data": self.data}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups)  # type: ignore[arg-type]
        return arviz.from_dict(groups)

    def save(self, path: str | os.PathLike) -> None:
        """Write the result and a record of its model to one file, for `jaxinv.load`."""
        from jaxinv.storage.estimates import save

        save(self, path)
