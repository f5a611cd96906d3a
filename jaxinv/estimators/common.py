"""What all the estimators do first and last."""

import warnings
from typing import Any

import numpy as np

from jaxinv.energy.coordinates import Standardised
from jaxinv.energy.memory import require_memory, working_values
from jaxinv.energy.propriety import require_proper
from jaxinv.model import values
from jaxinv.model.posterior import Posterior
from jaxinv.optimisation.evidence import scanned
from jaxinv.statistics.summaries import ConvergenceWarning
from jaxinv.support.clock import Clock


def standardised(
    posterior: Any, x0: Any, clock: Clock
) -> tuple[Standardised, np.ndarray | None, tuple[np.ndarray, ...]]:
    """With the user's start, and the coordinates of the parameters' other modes."""
    if not isinstance(posterior, Posterior):
        raise TypeError(f"`posterior` must be a Posterior, not {type(posterior).__name__}.")
    start, chosen = values.starts(posterior, x0)
    model = posterior.standardised(chosen)
    require_proper(model.typical)
    require_memory(working_values(model.exact), "Use a coarser grid, or solve it in parts.")
    modes = scanned(model, set(chosen), clock)
    model = posterior.standardised(modes[0]) if modes else model
    return model, start, tuple(map(model.parameters.of_values, modes[1:]))


def verdict(failure: str | None) -> str:
    if failure is None:
        return "Converged."
    message = f"Not converged: {failure}."
    warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return message


def positive(value: Any, name: str) -> float:
    if not value > 0:
        raise ValueError(f"`{name}` must be greater than 0, not {value!r}.")
    return float(value)
