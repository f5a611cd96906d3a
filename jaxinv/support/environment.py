"""The software and hardware on which a run's numbers depend."""

import platform
from typing import Any

import jax
import jaxlib
import numpy as np
import scipy

import jaxinv

_VERSIONS = {
    "python": platform.python_version(),
    **{module.__name__: module.__version__ for module in (jaxinv, jax, jaxlib, np, scipy)},
}


def current_environment() -> dict[str, Any]:
    return {
        "versions": dict(_VERSIONS),
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "machine": platform.machine(),
        "precision": jax.dtypes.canonicalize_dtype(float).name,
    }
