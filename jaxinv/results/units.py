"""Takes a run's summaries from the solvers' coordinates back to the user's."""

from collections.abc import Mapping

import numpy as np

from jaxinv.energy.coordinates import Standardised, result_dtype
from jaxinv.statistics.summaries import Summary
from jaxinv.support.precision import working_dtype


def mapped(
    summary: Summary, origin: np.ndarray, unit: float, bounds: tuple | None = None
) -> Summary:
    dtype = result_dtype(
        origin + unit * summary.mean.astype(float), unit * summary.std.astype(float)
    )

    def stretch(distance: np.ndarray) -> np.ndarray:
        return np.asarray(np.multiply(distance, unit, dtype=dtype))

    def place(value: np.ndarray) -> np.ndarray:
        placed = stretch(value)  # kept draws are many, so the rest is done in place
        if origin.any():
            np.add(placed, origin, out=placed, casting="same_kind")
        return (
            placed if bounds is None else np.clip(placed, *bounds, out=placed, casting="same_kind")
        )

    return summary.mapped(place, stretch)


def in_users_units(
    model: Standardised, summaries: Mapping[str, Summary], region: np.ndarray
) -> tuple[dict[str, Summary], str | None]:
    """The summaries, and why rounding may have decided them, if it may."""
    z, found = summaries["x"], dict(summaries)
    doubt = model.too_coarse(z.mean, np.where(region, z.std, 0))
    found["x"] = mapped(z, model.origin, model.unit, model.bounds if model.exact.bounded else None)
    for name, unit in model.parameter_units.items():
        found[name] = mapped(summaries[name], np.zeros(()), unit)
    if found["x"].mean.dtype != working_dtype():  # then functions were given a rounded x
        for name in summaries.keys() - {"x", *model.parameter_units}:
            mean, std = summaries[name].mean, summaries[name].std
            if np.any(np.spacing(np.abs(mean)) > std / 4):
                doubt = doubt or (
                    f"{working_dtype()} is too coarse for `{name}` beside such large values of x. "
                    "Use float64, or compute it from `draws`"
                )
    return found, doubt
