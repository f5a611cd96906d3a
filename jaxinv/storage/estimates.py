"""Results on disk."""

import dataclasses
import os
from typing import Any

from jaxinv.results.estimates import CMEstimate
from jaxinv.statistics.marginals import Histogram, Normal
from jaxinv.statistics.summaries import Summary
from jaxinv.storage import archive
from jaxinv.storage.records import record
from jaxinv.storage.unfinished import draws_so_far

_KIND = "estimate"
_MARGINALS: dict[str, Any] = {"histogram": Histogram, "normal": Normal}
_ARRAYS = ("mean", "std", "mcse", "ess", "rhat", "chains")
_PLAIN = (
    *("method", "converged", "message", "region", "data"),
    *("diagnostics", "settings", "environment"),
)


def _packed(summary: Summary) -> dict[str, Any]:
    marginals: Any = summary.marginals
    (kind,) = (name for name, cls in _MARGINALS.items() if isinstance(marginals, cls))
    fields = {f.name: getattr(marginals, f.name) for f in dataclasses.fields(marginals)}
    arrays = {name: getattr(summary, name) for name in _ARRAYS}
    return record(arrays | {"marginals": {"kind": kind, **fields}})


def _unpacked(packed: dict[str, Any]) -> dict[str, Any]:
    marginals = _MARGINALS[packed["marginals"].pop("kind")](**packed["marginals"])
    return {name: packed[name] for name in _ARRAYS} | {"marginals": marginals}


def save(cm: CMEstimate, path: str | os.PathLike) -> None:
    contents = {name: getattr(cm, name) for name in _PLAIN} | {
        "x": _packed(cm),
        "tracked": {name: _packed(summary) for name, summary in cm.tracked.items()},
        "model": cm.model if cm.posterior is None else record(cm.posterior),
    }
    archive.write(archive.as_path(path, "path"), _KIND, contents)


def load(path: str | os.PathLike) -> CMEstimate:
    """The result that `CMEstimate.save` wrote, or the draws so far in a checkpoint.

    Nothing in the file is executed.
    """
    path = archive.as_path(path, "path")
    contents = archive.read(path, _KIND, "checkpoint")
    if contents["jaxinv"] != _KIND:
        with archive.undamaged(path, "checkpoint"):
            found = draws_so_far(contents["run"], contents["leaves"])
        if found is None:
            raise ValueError(
                f"{path} is a jaxinv checkpoint with no draws of a Markov chain: it is from "
                "warm-up, or from a Gaussian model. Pass it to `cm_estimate(checkpoint=...)`."
            )
        return found
    with archive.undamaged(path, _KIND):
        return CMEstimate(
            **_unpacked(contents["x"]),
            **{name: contents[name] for name in (*_PLAIN, "model")},
            tracked={name: Summary(**_unpacked(s)) for name, s in contents["tracked"].items()},
        )
