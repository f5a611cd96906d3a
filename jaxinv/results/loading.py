"""What jaxinv has saved, from disk."""

import os
from typing import Any

from jaxinv.priors import learned
from jaxinv.results.estimates import KIND, PLAIN_FIELDS, CMEstimate
from jaxinv.results.unfinished import draws_so_far
from jaxinv.statistics.summaries import Summary
from jaxinv.storage import archive
from jaxinv.storage.summaries import unpacked


def load(path: str | os.PathLike) -> Any:
    """The result that `CMEstimate.save` wrote, a learned prior, or a checkpoint's draws so far.

    Nothing in the file is executed.
    """
    path = archive.as_path(path, "path")
    contents = archive.read(path, KIND, "checkpoint", learned.KIND)
    if contents["jaxinv"] == learned.KIND:
        with archive.undamaged(path, learned.KIND):
            return learned.unpacked(contents)
    if contents["jaxinv"] != KIND:
        with archive.undamaged(path, "checkpoint"):
            found = draws_so_far(contents["run"], contents["leaves"])
        if found is None:
            raise ValueError(
                f"{path} is a jaxinv checkpoint with no draws of a Markov chain: it is from "
                "warm-up, or from a Gaussian model. Pass it to `cm_estimate(checkpoint=...)`."
            )
        return found
    with archive.undamaged(path, KIND):
        return CMEstimate(
            **unpacked(contents["x"]),
            **{name: contents[name] for name in (*PLAIN_FIELDS, "model")},
            tracked={name: Summary(**unpacked(s)) for name, s in contents["tracked"].items()},
        )
