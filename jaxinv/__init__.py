"""Bayesian inverse problems in JAX: exact, fast and untuned."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxinv import (
        bayesnet,
        camera,
        decisions,
        gaussian,
        likelihoods,
        noise,
        operators,
        plots,
        potentials,
        priors,
        psfs,
        testing,
    )
    from jaxinv.energy.terms import Term
    from jaxinv.estimators.comparison import Comparison, compare
    from jaxinv.estimators.laplace import laplace_estimate
    from jaxinv.estimators.mean import cm_estimate
    from jaxinv.estimators.mode import map_estimate
    from jaxinv.expressions.algebra import Variable, apply
    from jaxinv.expressions.unknown import Unknown
    from jaxinv.model.posterior import Posterior
    from jaxinv.results.estimates import CMEstimate, MAPEstimate, MisfitWarning
    from jaxinv.results.loading import load
    from jaxinv.statistics.summaries import ConvergenceWarning

__version__ = "0.3.0"

# Names load on first use, so that the command line's help needs no JAX.
_HOMES = {
    "CMEstimate": "results.estimates",
    "Comparison": "estimators.comparison",
    "ConvergenceWarning": "statistics.summaries",
    "MAPEstimate": "results.estimates",
    "MisfitWarning": "results.estimates",
    "Posterior": "model.posterior",
    "Term": "energy.terms",
    "Unknown": "expressions.unknown",
    "Variable": "expressions.algebra",
    "apply": "expressions.algebra",
    "cm_estimate": "estimators.mean",
    "compare": "estimators.comparison",
    "laplace_estimate": "estimators.laplace",
    "load": "results.loading",
    "map_estimate": "estimators.mode",
}
__all__ = [
    "CMEstimate",
    "Comparison",
    "ConvergenceWarning",
    "MAPEstimate",
    "MisfitWarning",
    "Posterior",
    "Term",
    "Unknown",
    "Variable",
    "apply",
    "bayesnet",
    "camera",
    "cm_estimate",
    "compare",
    "decisions",
    "gaussian",
    "laplace_estimate",
    "likelihoods",
    "load",
    "map_estimate",
    "noise",
    "operators",
    "plots",
    "potentials",
    "priors",
    "psfs",
    "testing",
]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"jaxinv.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"jaxinv.{name}")
    raise AttributeError(f"module 'jaxinv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
