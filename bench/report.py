"""Tables and the plot of speed ratios."""

import itertools
import numbers

from matplotlib.figure import Figure


def is_ratio(column):
    return "ratio" in column.lower().split() or column.startswith("×")


def cell(column, value):
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, numbers.Real):
        return str(value)
    text = f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"
    return f"{text} (the peer wins)" if is_ratio(column) and value < 1 else text


def table(rows):
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns)]
    lines += [[cell(column, row.get(column, "")) for column in columns] for row in rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) if rows else ""


def label(row):
    return ", ".join(itertools.takewhile(lambda value: isinstance(value, str), row.values()))


def ratio_plot(results, path):
    bars = {
        f"{section}: {label(row)}": value
        for section, rows in results.items()
        for row in rows
        for column, value in row.items()
        if is_ratio(column) and isinstance(value, numbers.Real) and value != 1
    }
    if not bars:
        return
    figure = Figure((9, 1 + 0.22 * len(bars)), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:blue" if value > 1 else "tab:red" for value in bars.values()]
    axes.barh(list(bars), [value - 1 for value in bars.values()], left=1, color=colours)
    axes.set(xscale="log", xlabel="times as fast as the peer", ylim=(len(bars), -1))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.tick_params(axis="y", labelsize=8)
    figure.savefig(path, dpi=110)
