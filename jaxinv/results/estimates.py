"""What the estimators return."""

import abc
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, KeysView
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from jaxinv.model.posterior import Posterior
from jaxinv.results.diagnostics import residuals
from jaxinv.results.predictions import simulated
from jaxinv.results.report import Report, report
from jaxinv.statistics.summaries import Summary, simultaneous_chains
from jaxinv.storage import archive
from jaxinv.storage.records import record
from jaxinv.storage.summaries import packed
from jaxinv.support.checks import as_key
from jaxinv.support.environment import current_environment

if TYPE_CHECKING:
    from matplotlib.figure import Figure


KIND = "estimate"
PLAIN_FIELDS = (
    *("method", "converged", "message", "region", "data"),
    *("diagnostics", "settings", "environment"),
)


class MisfitWarning(UserWarning):
    """The model does not explain the data, as a whole or in one place."""


class _ByName(abc.ABC):
    """`result[name]`, and `dict(result)`."""

    @property
    @abc.abstractmethod
    def _entries(self) -> dict[str, Any]: ...

    def keys(self) -> KeysView[str]:
        return self._entries.keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __getitem__(self, name: str) -> Any:
        if name not in self._entries:
            raise KeyError(f"The result has no {name!r}, only {list(self._entries)}.")
        return self._entries[name]


@dataclasses.dataclass(frozen=True, eq=False)
class MAPEstimate(_ByName):
    """The most probable x. `result[name]` is the array of any variable or parameter."""

    x: Array = dataclasses.field(repr=False)
    """The first variable; in NumPy and float64 where the working precision is too coarse."""
    objective: float
    """U(x), at the inferred hyperparameters if there are any."""
    converged: bool
    """Whether U(x) − min U ≤ tol × elements; for a non-convex U, at a local minimum."""
    iterations: int
    method: str
    hyperparameters: dict[str, Any]
    """The parameters, at the centres of their marginal posteriors."""
    message: str
    _bound_gap: Callable[[], float | None] = dataclasses.field(repr=False)
    _fields: dict[str, Array] = dataclasses.field(repr=False, default_factory=dict)

    @property
    def _entries(self) -> dict[str, Any]:
        return self._fields | self.hyperparameters

    @functools.cached_property
    def gap(self) -> float | None:
        """A proven upper bound on U(x) − min U, or None. It is computed when first read."""
        return self._bound_gap()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CMEstimate(Summary, _ByName):
    """The conditional mean, with the uncertainty of each element and the run's diagnostics.

    `result[name]` has the `mean`, `std`, `interval` and the rest of any variable, parameter or
    tracked function. The result's own are those of the first variable.
    """

    method: str
    converged: bool
    message: str
    """The verdict in a sentence: if the run has not converged, why."""
    tracked: dict[str, Summary]
    """The posterior of each further variable, each parameter, and each function in `track`."""
    region: np.ndarray
    """The elements of the first variable on which convergence was judged."""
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
    def variables(self) -> list[str]:
        """The names of the variables that are no parameters."""
        return self.settings.get("variables", ["x"])

    @property
    def _entries(self) -> dict[str, Any]:
        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(Summary)}
        return {self.variables[0]: Summary(**own), **self.tracked}

    @property
    def hyperparameters(self) -> dict[str, np.ndarray]:
        """Draws of each unknown parameter, by name."""
        return {name: self.tracked[name].draws for name in self.settings["unknowns"]}

    @property
    def log_evidence(self) -> float:
        """The log-density of the data, with x integrated out, by `laplace_estimate`."""
        if "log_evidence" not in self.diagnostics:
            raise ValueError(
                "The evidence needs `laplace_estimate`, proper Gaussian priors, no Unknown, and a "
                "model that is small or has few informed directions. `compare` takes any model."
            )
        return self.diagnostics["log_evidence"]

    def _model_from(self, posterior: Posterior | None) -> Posterior:
        if not isinstance(posterior := posterior or self.posterior, Posterior):
            raise TypeError("Pass the model as `posterior`: a file holds only a record of it.")
        return posterior

    def joint_draws(self) -> dict[str, np.ndarray]:
        """Kept draws of all the unknowns, by name, whose rows belong together."""
        if not self.chains.size:
            raise ValueError("This needs kept draws: run the estimator with a larger `keep`.")
        unknowns = {name: self[name] for name in (*self.variables, *self.settings["unknowns"])}
        return {n: np.concatenate(chains) for n, chains in simultaneous_chains(unknowns).items()}

    def predictive(
        self, key: Array, posterior: Posterior | None = None, likelihood: int = 0
    ) -> np.ndarray:
        """New data for each kept draw, shaped (draws, *data). A file's result needs `posterior`."""
        return simulated(self._model_from(posterior), likelihood, as_key(key), self.joint_draws())

    def summary(self) -> Report:
        """The verdict in plain words, and the diagnostics behind it."""
        return report(self)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _pictured(self, name: str | None) -> dict[str, Summary]:
        """That one; by default all variables, and the parameters that are arrays."""
        arrays = [name for name in self.settings["unknowns"] if self[name].mean.size > 1]
        return {each: self[each] for each in ([name] if name else [*self.variables, *arrays])}

    def plot(self, level: float = 0.95, *, name: str | None = None) -> "Figure":
        """The data, and each variable's mean and intervals: a band, or for an image their width."""
        from jaxinv import plots  # Matplotlib takes a second to load

        data = self.data if name in (None, self.variables[0]) else None
        return plots.estimate(self._pictured(name), data, level, self.converged)

    def plot_trace(self) -> "Figure":
        """The chains of the slowest and of a typical element, and the slowest of all the rest."""
        from jaxinv import plots

        return plots.traces(self._entries, self.region, self.converged)

    def plot_ess(self, *, name: str | None = None) -> "Figure":
        """Maps of the effective sample size and of R-hat."""
        from jaxinv import plots

        return plots.mixing(self._pictured(name), self.converged)

    def plot_residuals(self, posterior: Posterior | None = None, likelihood: int = 0) -> "Figure":
        """One likelihood's standardised residuals. A result from a file needs its `posterior`."""
        from jaxinv import plots

        posterior = self._model_from(posterior)
        unknowns = {name: self[name] for name in (*self.variables, *self.settings["unknowns"])}
        numbers = (name for name in self.settings["unknowns"] if not self[name].mean.ndim)
        means = {name: summary.mean for name, summary in unknowns.items()}
        means |= {name: self[name].marginals.quantile(0.5) for name in numbers}
        at_mean, at_draw = residuals(posterior, means, likelihood), None
        if self.chains.size:
            draw = {name: chains[-1, -1] for name, chains in simultaneous_chains(unknowns).items()}
            at_draw = residuals(posterior, draw, likelihood)
        return plots.residuals(at_mean, at_draw, self.converged)

    def plot_coverage(self, truth: Any, *, name: str | None = None) -> "Figure":
        """The share of a known truth that the intervals of each level hold, and where it lies."""
        from jaxinv import plots

        summary = self[name or self.variables[0]]
        levels = np.linspace(0.05, 0.95, 19)
        shares = [summary.coverage(truth, level) for level in levels]
        return plots.coverage(levels, shares, summary.scores(truth), self.converged)

    def to_arviz(self) -> Any:
        """The kept draws of every unknown and tracked function, as ArviZ's own container.

        A complex x becomes `x_real` and `x_imag`. This needs `pip install arviz`.
        """
        import arviz

        kept = {name: s for name, s in self._entries.items() if s.chains.size}
        if not kept:
            raise ValueError("ArviZ needs kept draws: run `cm_estimate` with a larger `keep`.")
        chains: dict[str, np.ndarray] = {}
        for name, draws in simultaneous_chains(kept).items():
            parts = {f"{name}_real": draws.real, f"{name}_imag": draws.imag}
            chains |= parts if np.iscomplexobj(draws) else {name: draws}
        groups = {"posterior": chains}
        if self.data is not None:
            groups["observed_data"] = {"data": self.data}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups)  # type: ignore[arg-type]
        return arviz.from_dict(groups)

    def save(self, path: str | os.PathLike) -> None:
        """Write the result and a record of its model to one file, for `jaxinv.load`."""
        contents = {name: getattr(self, name) for name in PLAIN_FIELDS} | {
            "x": packed(self),
            "tracked": {name: packed(summary) for name, summary in self.tracked.items()},
            "model": self.model if self.posterior is None else record(self.posterior),
        }
        archive.write(archive.as_path(path, "path"), KIND, contents)
