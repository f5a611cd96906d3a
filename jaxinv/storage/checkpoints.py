"""Saves a run as it goes, and hands it back to that same run only."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils

from jaxinv.energy.coordinates import Standardised
from jaxinv.model.lowering import Fields
from jaxinv.sampling.driver import Request
from jaxinv.storage import archive
from jaxinv.storage.records import digest, traced_digest
from jaxinv.support import atomic
from jaxinv.support.environment import current_environment

_KIND = "checkpoint"
_WORK_PER_SAVE = 20
"""The time spent sampling, over the time that the last save took."""
_LEAST_SECONDS = 1.0
_MOST_OFFERS = 64
"""Between saves, with several processes. Offers come at least every few seconds."""


def _identity(
    model: Standardised, key: Array, starts: list[Array], request: Request
) -> dict[str, Any]:
    """All that shapes the chains, under the words in which a difference is reported."""
    parameters, energy, start = model.parameters, model.energy, starts[0]

    def densities(x: Array, t: Array) -> Any:
        if not parameters.size:
            return energy.value(x)
        return energy.given(parameters.values(t)).value(x), parameters.energy(t)

    def tracked(x: Array) -> Any:
        return {name: function(x, parameters.start) for name, function in request.functions.items()}

    environment = current_environment()
    return {
        "model or data": [
            digest(*jax.tree.leaves((energy, model.origin, model.unit, parameters))),
            traced_digest(densities, start, np.zeros(parameters.size, start.dtype)),
            list(parameters.names),
        ],
        "`key`": np.asarray(jax.random.key_data(key)).tolist(),
        "`x0`": digest(*starts),
        "`method`": request.method,
        "`chains`": request.chains,
        "`keep`": request.keep,
        "`region`": digest(request.region),
        "`track`": [traced_digest(tracked, start), sorted(request.functions)],
        "devices": [jax.default_backend(), environment["devices"]],
        "precision": environment["precision"],
        "version of jaxinv": environment["versions"]["jaxinv"],
        "version of JAX": environment["versions"]["jax"],
    }


def _difference(name: str, saved: Any, present: Any) -> str:
    readable = isinstance(present, int | str) and len(str(present)) < 32
    return f"{name} ({saved} then, {present} now)" if readable else name


class Checkpoint:
    """The driver's `Store`, in one file. `target_ess` may change, which continues a run."""

    def __init__(
        self,
        path: Any,
        model: Standardised,
        key: Array,
        starts: list[Array],
        request: Request,
        fields: Fields,
    ) -> None:
        self.path = archive.as_path(path, "checkpoint")
        self._writes = jax.process_index() == 0
        if self._writes:
            atomic.prepare(self.path)
        kinds = [[name, not variable.shape, variable.complex] for name, variable in fields.items()]
        self._identity = _identity(model, key, starts, request) | {"variables": kinds}
        self._offers = 0
        self._due_offer, self._due_time = 0, -np.inf

    def load(self) -> list[np.ndarray] | None:
        found = self.path.exists() and self.path.stat().st_size > 0
        if jax.process_count() > 1:
            multihost_utils.assert_equal(found, "Every process must see the `checkpoint` file.")
        if not found:
            return None
        contents = archive.read(self.path, _KIND)
        with archive.undamaged(self.path, _KIND):
            saved, leaves = contents["run"], contents["leaves"]
            differences = [
                _difference(name, saved.get(name), present)
                for name, present in self._identity.items()
                if saved.get(name) != present
            ]
        if differences:
            raise ValueError(
                f"The checkpoint {self.path} belongs to another run, which differs in: "
                f"{'; '.join(differences)}. Give another path, or delete the file to start afresh; "
                "`jaxinv.load` reads the draws that it holds."
            )
        return leaves

    def _is_due(self) -> bool:
        if jax.process_count() > 1:  # all take the snapshot together, and their clocks differ
            return self._offers >= self._due_offer
        return time.monotonic() >= self._due_time

    def offer(self, snapshot: Callable[[], Any], final: bool) -> None:
        self._offers += 1
        if not (final or self._is_due()):
            return
        started = time.monotonic()
        leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(snapshot())]
        if self._writes:
            archive.write(self.path, _KIND, {"run": self._identity, "leaves": leaves})
        ended = time.monotonic()
        self._due_time = ended + max(_WORK_PER_SAVE * (ended - started), _LEAST_SECONDS)
        self._due_offer = self._offers + min(max(self._offers, 32), _MOST_OFFERS)
