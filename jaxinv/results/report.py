"""A run's verdict and diagnostics in plain words."""

import html
import textwrap
from typing import TYPE_CHECKING

import numpy as np

from jaxinv.statistics.summaries import Summary

if TYPE_CHECKING:
    from jaxinv.results.estimates import CMEstimate

_UNLIKELY = 1e-3
_DAMNING = 1e-4
"""A failed gradient check spoils the verdict, so chance must seldom cause one."""
_NEGLIGIBLE_VIRIAL = 0.02
_NEGLIGIBLE_MISFIT = 0.1
"""With many data, even the roughness of the prior is significant; this much is not worth a word."""

Row = tuple[str, str]


class Report(str):
    """Text that shows without quotes at a prompt, and as a table in a notebook."""

    verdict: str
    rows: list[Row]

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        cell = '<td style="text-align: left">{}</td>'.format
        rows = ("".join(cell(html.escape(text)) for text in row) for row in self.rows)
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<p><b>{html.escape(self.verdict)}</b></p><table>{body}</table>"


def _run_rows(cm: "CMEstimate") -> list[Row]:
    found, ess, rhat = cm.diagnostics, cm.ess[cm.region], cm.rhat[cm.region]
    unknowns = " × ".join(map(str, cm.mean.shape))
    if cm.variables != ["x"]:
        unknowns = f"{cm.variables[0]}: {unknowns or 1}"
    rows = [
        ("elements", unknowns if cm.region.all() else f"{unknowns}, judged on {ess.size}"),
        ("method", cm.method),
    ]
    if not ess.size:
        return rows
    if np.isinf(ess).all():
        return (
            rows if cm.method == "laplace" else [*rows, ("Monte Carlo error", "none in the mean")]
        )
    if "draws" in found:
        rows.append(("draws", f"{found['draws']:.0f}, of which {len(cm.draws)} are kept"))
    rows.append(("ESS", f"worst {ess.min():.0f}, median {np.median(ess):.0f}"))
    rows.append(("R-hat", f"worst {rhat.max():.3f}, median {np.median(rhat):.3f}"))
    formats = {"acceptance": ".2f", "divergences": ".0f"}
    return rows + [(name, f"{found[name]:{formats[name]}}") for name in formats if name in found]


def _tracked_row(name: str, summary: Summary) -> Row:
    if summary.mean.size > 1:
        return (
            name,
            f"shape {summary.mean.shape}, worst ESS {summary.ess.flat[summary.slowest]:.0f}",
        )
    interval = "too few draws for an interval"
    if summary.least_tail <= 0.025:
        interval = "95% interval {:.4g} to {:.4g}".format(*(e.item() for e in summary.interval()))
    ess = f", ESS {summary.ess.item():.0f}" if np.isfinite(summary.ess) else ""
    return name, f"mean {summary.mean.item():.4g}, {interval}{ess}"


def gradient_failure(found: dict[str, float]) -> str | None:
    """Words for a failed gradient check."""
    if found.get("virial_p", 1) > _DAMNING or abs(found["virial"] - 1) < _NEGLIGIBLE_VIRIAL:
        return None
    return "the draws fail the gradient check: they are off the posterior, or its density jumps"


def _residual_doubt(found: dict[str, float]) -> str | None:
    if (
        found.get("residual_p", 1) > _UNLIKELY
        or abs(found["residual_rms"] - 1) < _NEGLIGIBLE_MISFIT
    ):
        return None
    if found["residual_rms"] < 1:
        return "The residuals are smaller than the stated noise, which is probably too high."
    return (
        "The residuals are larger than the stated noise: it is too low, the prior is too strong, "
        "or the operator is wrong."
    )


def _patch_doubt(found: dict[str, float]) -> str | None:
    if found.get("patch_p", 1) > _UNLIKELY:
        return None
    place = [int(i) for name, i in sorted(found.items()) if name.startswith("patch_index")]
    size, score, index = found["patch_size"], found["patch_score"], found["patch_likelihood"]
    subject = "the datum there lies" if size == 1 else f"{size:.0f} data there lie, together,"
    owner = f" of likelihood {index:.0f}" if index else ""
    return (
        f"The model does not explain the data{owner} at {place}: {subject} {abs(score):.0f} sd "
        f"{'above' if score > 0 else 'below'} it."
    )


def misfit_words(found: dict[str, float]) -> str:
    """What the residual checks object to; empty if nothing."""
    return " ".join(filter(None, (_residual_doubt(found), _patch_doubt(found))))


def report(cm: "CMEstimate") -> Report:
    found = cm.diagnostics
    virial = "not run: it needs four draws, and no bounds or counts"
    residuals = "no stated noise to compare with"
    if "virial" in found:
        virial = f"{found['virial']:.3f} ± {found['virial_error']:.3f}, "
        virial += "should be 1" if gradient_failure(found) else "as it should be"
    if "residual_rms" in found:
        residuals = f"{found['residual_rms']:.2f} times the stated noise: "
        residuals += "they do not fit" if misfit_words(found) else "they fit"
        if index := int(found["residual_likelihood"]):
            residuals += f" (likelihood {index})"
    verdict = f"{cm.message} {misfit_words(found)}".strip()
    rows = _run_rows(cm) + [_tracked_row(*item) for item in cm.tracked.items()]
    rows += [("E[(x − x₀)·∇U] / n", virial)] * (cm.method != "laplace")
    rows += [("log evidence", f"{found[n]:.2f}") for n in found.keys() & {"log_evidence"}]
    rows += [("residuals", residuals)]
    width = max(len(name) for name, _ in rows)
    lines = (f"  {name:<{width}}  {text}" for name, text in rows)
    text = Report("\n".join([textwrap.fill(verdict, 88), *lines]))
    text.verdict, text.rows = verdict, rows
    return text
