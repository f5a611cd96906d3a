"""A summary as plain values and arrays."""

import dataclasses
from typing import Any

from jaxinv.statistics.marginals import Histogram, Normal
from jaxinv.statistics.summaries import Summary
from jaxinv.storage.records import record

_MARGINALS: dict[str, Any] = {"histogram": Histogram, "normal": Normal}
_ARRAYS = ("mean", "std", "mcse", "ess", "rhat", "chains")


def packed(summary: Summary) -> dict[str, Any]:
    marginals: Any = summary.marginals
    (kind,) = (name for name, cls in _MARGINALS.items() if isinstance(marginals, cls))
    fields = {f.name: getattr(marginals, f.name) for f in dataclasses.fields(marginals)}
    arrays = {name: getattr(summary, name) for name in _ARRAYS}
    return record(arrays | {"marginals": {"kind": kind, **fields}})


def unpacked(packed: dict[str, Any]) -> dict[str, Any]:
    marginals = _MARGINALS[packed["marginals"].pop("kind")](**packed["marginals"])
    return {name: packed[name] for name in _ARRAYS} | {"marginals": marginals}
