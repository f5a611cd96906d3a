"""Pictures of arrays and of estimates."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxinv.statistics.summaries import Summary

_MISSING = "#c9a9d9"
_MOST_COLUMNS = 4
_MOST_ERROR_BARS = 24
_MOST_TRACES = 8


class _Figure(Figure):
    def _repr_mimebundle_(self, **_: Any) -> dict[str, bytes]:
        """Shows once in a notebook, whether or not pyplot would show it too."""
        plt.close(self)
        with io.BytesIO() as png:
            self.savefig(png, format="png")
            return {"image/png": png.getvalue()}


def _grid(figure: Figure, count: int) -> list[Axes]:
    rows = -(-count // _MOST_COLUMNS)
    columns = -(-count // rows)
    figure.set_size_inches(4.2 * columns, 3.6 * rows)
    return [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _is_rgb(array: np.ndarray) -> bool:
    return array.ndim == 3 and array.shape[-1] == 3


def _flattened(title: str, array: Any) -> tuple[str, np.ndarray]:
    """A real line, image or RGB image that stands for the array, and a title that says so."""
    array = np.ma.asarray(array)
    if array.dtype.kind not in "biufc" or not array.size:
        raise ValueError(f"{title!r} must be an array of numbers, and not an empty one.")
    if np.iscomplexobj(array):
        title, array = f"{title} (magnitude)", np.abs(array)
    array = array.astype(float).filled(np.nan)
    array = np.atleast_1d(array.squeeze()) if array.ndim != 2 else array
    middle = []
    while array.ndim > 2 and not _is_rgb(array):
        middle.append(str(len(array) // 2))
        array = array[len(array) // 2]
    title = f"{title}, slice {', '.join(middle)}" if middle else title
    return title, np.where(np.isfinite(array), array, np.nan)


def _limits(*arrays: np.ndarray) -> tuple[float, float]:
    values = np.concatenate([array[np.isfinite(array)] for array in arrays])
    low, high = (values.min(), values.max()) if values.size else (0, 1)
    margin = 0 if high > low else abs(low) / 2 or 1
    return low - margin, high + margin


def _show(
    axes: Axes,
    title: str,
    array: np.ndarray,
    limits: tuple[float, float] | None = None,
    colours: str = "gray",
) -> None:
    axes.set_title(title, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    low, high = limits or _limits(array)
    if array.ndim == 1:
        axes.plot(array, ".", markersize=6 if array.size <= 100 else 2)
        axes.set(xlabel="index", ylim=(low - (high - low) / 20, high + (high - low) / 20))
        return
    norm = Normalize(low, high)
    palette = matplotlib.colormaps["gray" if _is_rgb(array) else colours].with_extremes(
        bad=_MISSING
    )
    aspect: Any = "equal" if max(array.shape[:2]) <= 2.5 * min(array.shape[:2]) else "auto"
    if _is_rgb(array):
        scaled = np.clip((array - low) / (high - low), 0, 1)
        missing = np.isnan(array).any(-1, keepdims=True)
        axes.imshow(np.where(missing, palette.get_bad()[:3], scaled), aspect=aspect)
    else:
        axes.imshow(array, norm=norm, cmap=palette, aspect=aspect)
    axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.set(xlabel="column", ylabel="row")
    bar = axes.inset_axes((1.03, 0, 0.05, 1))
    axes.figure.colorbar(ScalarMappable(norm, palette), cax=bar)


def panels(images: Mapping[str, Any], *, shared: Sequence[str] = ()) -> Figure:
    """Titled images side by side, with colour bars; those named in `shared` have one scale.

    Shape (rows, columns, 3) is RGB, in any units. A volume shows its middle slice, and a complex
    array its magnitude. pyplot does not hold the figure, so there is nothing to close.
    """
    if not images:
        raise ValueError("`images` must hold at least one title and its image.")
    if strangers := [title for title in shared if title not in images]:
        raise ValueError(f"`shared` names {strangers}, but the titles are {list(images)}.")
    shown = {title: _flattened(title, image) for title, image in images.items()}
    limits = _limits(*(shown[title][1] for title in shared)) if shared else None
    figure = _Figure(layout="constrained")
    for axes, title in zip(_grid(figure, len(shown)), shown, strict=True):
        _show(axes, *shown[title], limits if title in shared else None)
    return figure


def filters(boxes: np.ndarray) -> Figure:
    """Each on its own symmetric scale. The slices of a volume's filter lie one below the other."""
    figure, columns = _Figure(layout="constrained"), 8
    grid = figure.subplots(-(-len(boxes) // columns), columns, squeeze=False)
    for axes, box in zip(grid.flat, boxes, strict=False):
        top = np.nanmax(np.abs(box))
        axes.imshow(box.reshape(-1, box.shape[-1]), "coolwarm", vmin=-top, vmax=top)
    for axes in grid.flat:
        axes.set_axis_off()
    figure.set_size_inches(10, 1 + len(grid) * min(boxes[0].size / boxes.shape[-1] ** 2, 3))
    figure.suptitle("Filters: red weights are positive, and blue ones negative")
    return figure


def _figure_of(converged: bool, count: int) -> tuple[Figure, list[Axes]]:
    """A figure that `pyplot.show()` shows, and that owns up to a run that has not converged."""
    figure = plt.figure(layout="constrained", FigureClass=_Figure)
    if not converged:
        figure.suptitle("Not converged", color="tab:red")
    return figure, _grid(figure, count)


def _looks_alike(data: np.ndarray, mean: np.ndarray) -> bool:
    """Whether the data seem to be a picture of x, in the same units."""
    if data.ndim != mean.ndim or np.iscomplexobj(data) or np.iscomplexobj(mean):
        return False
    spans = [np.ptp(_limits(array)) for array in (data, mean)]
    return np.ptp(_limits(data, mean)) <= 3 * min(spans)


def _band(
    axes: Axes, mean: np.ndarray, lower: np.ndarray, upper: np.ndarray, label: str, name: str
) -> None:
    index = np.arange(mean.size)
    if mean.size <= _MOST_ERROR_BARS:
        axes.vlines(index, lower, upper, alpha=0.4, linewidth=4, label=label)
        axes.plot(index, mean, "o", label="mean")
    else:
        axes.fill_between(index, lower, upper, alpha=0.3, linewidth=0, label=label)
        axes.plot(index, mean, label="mean")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.set(xlabel="index", title="Conditional mean")
    axes.set_ylabel(name, parse_math=False)
    axes.legend()


def _shown_data(data: np.ndarray) -> tuple[str, np.ndarray]:
    if not np.iscomplexobj(data):
        return _flattened("Data", data)
    with np.errstate(divide="ignore"):  # spectra span many decades
        return _flattened("Data (log₁₀ magnitude)", np.log10(np.abs(data)))


def _is_line(summary: Summary) -> bool:
    mean = summary.mean
    return max(mean.shape, default=1) == mean.size and not np.iscomplexobj(mean)


def _titled(title: str, name: str, summaries: Mapping[str, Summary]) -> str:
    return (
        title
        if list(summaries) == ["x"]
        else f"{name}: {title[0].lower()}{title[1:]}".replace("r-hat", "R-hat")
    )


def estimate(
    summaries: Mapping[str, Summary], data: np.ndarray | None, level: float, converged: bool
) -> Figure:
    """The data, and the mean and the credible intervals of each variable."""
    label, first = f"{100 * level:g}% interval", next(iter(summaries.values()))
    alike = data is not None and _looks_alike(data, first.mean)
    shown = [] if data is None else [_shown_data(data)]
    overlaid = alike and _is_line(first) and shown[0][1].size == first.mean.size
    count = sum(2 - _is_line(summary) for summary in summaries.values()) + len(shown) - overlaid
    figure, grid = _figure_of(converged, count)
    axes, limits = iter(grid), None
    if _is_line(first):
        figure.set_figwidth(figure.get_figwidth() + 3)
    elif alike:
        limits = _limits(shown[0][1], _flattened("", first.mean)[1])
    if overlaid:
        grid[0].plot(shown[0][1].ravel(), ".", color="0.4", markersize=3, label="data")
    elif shown:
        _show(next(axes), *shown[0], limits)
    for name, summary in summaries.items():
        lower, upper = summary.interval(level)
        if _is_line(summary):
            _band(next(axes), summary.mean.ravel(), lower.ravel(), upper.ravel(), label, name)
            continue
        mean = _flattened(_titled("Mean", name, summaries), summary.mean)
        _show(next(axes), *mean, limits if summary is first else None)
        title, width = _flattened(_titled(f"Width of {label}", name, summaries), abs(upper - lower))
        _show(next(axes), title, width.mean(-1) if _is_rgb(width) else width, colours="viridis")
    return figure


def _element(name: str, flat: int, shape: tuple[int, ...]) -> str:
    index = ", ".join(map(str, np.unravel_index(flat, shape))) if shape else ""
    return f"{name}[{index}]" if index else name


def traces(summaries: Mapping[str, Summary], region: np.ndarray, converged: bool) -> Figure:
    """The chains of the first quantity's slowest and typical element, and the others' slowest."""
    (name, first), *others = summaries.items()
    if not first.chains.size:
        raise ValueError("A trace needs kept draws: run `cm_estimate` with a larger `keep`.")
    judged = np.flatnonzero(region | ~region.any())
    by_speed = judged[np.argsort(first.ess.ravel()[judged])]
    rows: list[tuple[str, Any, Any]] = [
        (f"Slowest: {name}", first, by_speed[0]),
        (f"Median: {name}", first, by_speed[len(by_speed) // 2]),
    ]
    rows += [(name, s, s.slowest) for name, s in others if s.chains.size]
    rows = rows[:_MOST_TRACES]
    figure, grid = _figure_of(converged, len(rows))
    for axes, (name, summary, flat) in zip(grid, rows, strict=True):
        chains = summary.chains.reshape(*summary.chains.shape[:2], -1)[..., flat]
        axes.plot(chains.real.T, linewidth=0.7, alpha=0.8)
        title = f"{_element(name, flat, summary.mean.shape)}, ESS {summary.ess.flat[flat]:.0f}"
        axes.set_title(title, parse_math=False)
        value = "real part" if np.iscomplexobj(chains) else "value"
        axes.set(xlabel="kept draw of each chain", ylabel=value)
    return figure


def mixing(summaries: Mapping[str, Summary], converged: bool) -> Figure:
    """Maps of the effective sample size and of R-hat."""
    maps = [
        (_titled(title, name, summaries), values, worst)
        for name, s in summaries.items()
        for title, values, worst in (
            ("Effective sample size", s.ess, np.min),
            ("R-hat", s.rhat, np.max),
        )
    ]
    figure, grid = _figure_of(converged, len(maps))
    for axes, (name, values, worst) in zip(grid, maps, strict=True):
        title, shown = _flattened(f"{name}: infinite" if np.isinf(values).all() else name, values)
        _show(axes, title, worst(shown, -1) if _is_rgb(shown) else shown, colours="viridis")
    return figure


def _show_scores(axes: Axes, title: str, scores: np.ndarray) -> None:
    title, shown = _flattened(title, scores)
    shown = shown.sum(-1) / math.sqrt(3) if _is_rgb(shown) else shown
    reach = max(3, *np.abs(_limits(shown)))
    _show(axes, title, shown, (-reach, reach), "RdBu_r")
    if shown.ndim == 1:
        axes.set_ylabel("standard deviations")


def residuals(at_mean: np.ndarray, at_draw: np.ndarray | None, converged: bool) -> Figure:
    """Standardised residuals: where the mean misfits, and whether a draw's look like the noise."""
    figure, grid = _figure_of(converged, 1 if at_draw is None else 2)
    left, right = grid[0], grid[-1]
    _show_scores(left, "Residuals of the mean", at_mean)
    if at_draw is None:
        return figure
    values = at_draw[np.isfinite(at_draw)]
    reach = max(4, np.abs(values).max(initial=0))
    bins = int(np.clip(math.sqrt(values.size), 12, 80))
    right.hist(values, bins, range=(-reach, reach), density=True, alpha=0.6, label="found")
    z = np.linspace(-reach, reach, 801)
    right.plot(z, np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi), "k", label="expected")
    right.set(title="Residuals of one draw", xlabel="standardised residual", ylabel="density")
    right.legend()
    return figure


def coverage(levels: np.ndarray, shares: Sequence, scores: np.ndarray, converged: bool) -> Figure:
    figure, (left, right) = _figure_of(converged, 2)
    left.plot([0, 100], [0, 100], "k", linewidth=0.8, label="calibrated")
    left.plot(100 * levels, np.multiply(100, shares), "o-", markersize=3, label="found")
    left.set(title="Coverage", xlabel="level of the intervals, %", ylabel="elements held, %")
    left.legend()
    _show_scores(right, "(truth − mean) / std", scores)
    return figure


def comparison(names: Sequence[str], differences: np.ndarray, errors: np.ndarray) -> Figure:
    figure = plt.figure(
        figsize=(6.5, 1.4 + 0.4 * len(names)), layout="constrained", FigureClass=_Figure
    )
    axes, rows = figure.add_subplot(), np.arange(len(names))
    axes.axvline(0, color="0.7", linewidth=0.8)
    axes.errorbar(differences, rows, xerr=2 * errors, fmt="o", capsize=3)
    axes.set_yticks(rows, names, parse_math=False)
    axes.set(ylim=(len(names) - 0.5, -0.5), title="Prediction of held-out data")
    axes.set_xlabel("log predictive density less the best model's, ± 2 paired errors")
    return figure
