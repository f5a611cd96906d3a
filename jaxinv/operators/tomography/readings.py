"""Fill in a sinogram's dead readings, for the methods that cannot leave them out."""

from typing import Any

import numpy as np

from jaxinv.operators.tomography.geometry import as_host


def live_views(sinogram: Any, views: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the views that have a reading, and those views with the gaps interpolated."""
    sinogram = np.ma.asarray(sinogram)
    if sinogram.ndim != 2 or len(sinogram) != views:
        raise ValueError(
            f"`sinogram` has shape {sinogram.shape}, but it needs a row for each of the "
            f"{views} `degrees`."
        )
    dead = np.ma.getmaskarray(sinogram)
    live = np.flatnonzero(~dead.all(axis=1))
    if not live.size:
        raise ValueError("`sinogram` has no reading that is not masked.")
    filled = as_host(sinogram.filled(0), "sinogram")[live]
    for view, gaps in zip(filled, dead[live], strict=True):
        view[gaps] = np.interp(np.flatnonzero(gaps), np.flatnonzero(~gaps), view[~gaps])
    return live, filled
