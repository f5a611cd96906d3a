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
    layout, found = model.exact.layout, dict(summaries)
    mean, std = (
        layout.join((getattr(found[n], f) for n in layout.names), np) for f in ("mean", "std")
    )
    doubt = model.too_coarse(mean, np.where(region, std, 0))
    origins, lowers, uppers = map(layout.split, (model.origin, *model.bounds))
    for name, unit in model.units.items():
        bounds = (lowers[name], uppers[name]) if model.exact.bounded else None
        found[name] = mapped(summaries[name], origins[name], unit, bounds)
    for name, unit in model.parameters.units.items():
        found[name] = mapped(summaries[name], np.zeros(()), unit)
    if any(
        found[n].mean.dtype != working_dtype() for n in layout.names
    ):  # functions got it rounded
        for name in summaries.keys() - {*layout.names, *model.parameters.names}:
            mean, std = summaries[name].mean, summaries[name].std
            if np.any(np.spacing(np.abs(mean)) > std / 4):
                doubt = doubt or (
                    f"{working_dtype()} is too coarse for `{name}` beside such large values of x. "
                    "Use float64, or compute it from `draws`"
                )
    return found, doubt


def as_declared(summary: Summary, is_number: bool, is_complex: bool) -> Summary:
    """From that of a field's block."""
    summary = summary.as_number() if is_number else summary
    return summary.as_complex() if is_complex else summary
