"""What `ct` and `demo` do with their model: both estimates in the time limit, then the files."""

import argparse
import contextlib
import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

import jaxinv as ji
from jaxinv import plots
from jaxinv.cli.outputs import ESTIMATES, summary, tiffs, write_outputs
from jaxinv.results.report import misfit_words

_WRITING_SECONDS = 2.0
_WRITING_SECONDS_PER_PIXEL = 3e-6
_LEAST_SECONDS = 1e-3
_SECONDS_AFTER_INTERRUPT = 10
_FIRST_SHARE = 0.65
_SURELY_FITS = 2**21
_OPTIONS = {"sd": "--noise", "alpha": "--alpha"}


def total_variation_posterior(
    A: ji.operators.Operator, data: Any, options: argparse.Namespace, *bounds: Any
) -> ji.Posterior:
    return ji.Posterior(
        ji.likelihoods.Gaussian(A, data, sd=options.noise or ji.Unknown()),
        ji.priors.TotalVariation(options.alpha or ji.Unknown()),
        *bounds,
    )


class _Budget:
    """Shares out what is left of `--max-seconds`. After Ctrl-C only a moment is."""

    def __init__(self, options: argparse.Namespace, reserve: float) -> None:
        limit = options.max_seconds
        self.deadline = None if limit is None else options.started + limit - reserve

    def spend(self, share: float, estimator: Callable, *arguments: Any, **keywords: Any) -> Any:
        seconds = None
        if self.deadline is not None:
            seconds = max(share * (self.deadline - time.monotonic()), _LEAST_SECONDS)
        estimate = estimator(*arguments, max_seconds=seconds, **keywords)
        if "interrupted" in estimate.message:
            soon = time.monotonic() + _SECONDS_AFTER_INTERRUPT
            self.deadline = min(self.deadline or soon, soon)
        return estimate


def _estimates(
    posterior: ji.Posterior, start: Any, options: argparse.Namespace, budget: _Budget
) -> tuple[ji.MAPEstimate, ji.CMEstimate]:
    key, settings = (
        jax.random.key(options.seed % 2**32),
        {"target_ess": options.target_ess, "keep": 0},
    )
    # Sampling needs the most memory, so a large image should meet its refusal before other work.
    if posterior.unknowns or math.prod(posterior.shape) > _SURELY_FITS:
        cm = budget.spend(_FIRST_SHARE, ji.cm_estimate, posterior, key, x0=start, **settings)
        medians = {name: own.quantile(0.5) for name, own in cm.tracked.items()}
        return budget.spend(1, ji.map_estimate, posterior.given(medians), x0=cm.mean), cm
    best = budget.spend(_FIRST_SHARE, ji.map_estimate, posterior, x0=start)
    return best, budget.spend(1, ji.cm_estimate, posterior, key, x0=best.x, **settings)


def _report(best: ji.MAPEstimate, cm: ji.CMEstimate) -> list[str]:
    lines = []
    for name, own in cm.tracked.items():
        low, median, high = own.quantile([0.025, 0.5, 0.975])
        doubt = f"95% interval {low:.4g} to {high:.4g}" if cm.converged else "provisional"
        lines.append(f"Inferred {_OPTIONS[name]} {median:.4g} ({doubt}).")
    lines += [
        f"MAP, after {best.iterations} iterations. {best.message}",
        f"Mean and intervals, by {cm.method} sampling, with an effective sample size of "
        f"{np.median(cm.ess[cm.region]):.0f} at the median pixel. {cm.message}",
    ]
    if not cm.converged:
        lines.append("The mean is rough and the intervals may be too narrow; a longer run helps.")
    if misfit := misfit_words(cm.diagnostics):
        lines.append(misfit)
    return [line.replace("`max_seconds`", "--max-seconds") for line in lines]


@contextlib.contextmanager
def without_warnings() -> Iterator[None]:
    """The report says all that they would."""
    with warnings.catch_warnings():
        for category in (ji.ConvergenceWarning, ji.MisfitWarning):
            warnings.simplefilter("ignore", category)
        yield


def reconstruct(
    posterior: ji.Posterior,
    shown: Mapping[str, np.ndarray],
    options: argparse.Namespace,
    start: Any = None,
) -> dict[str, np.ndarray]:
    """`shown` joins the estimates in the summary."""
    budget = _Budget(
        options, _WRITING_SECONDS + _WRITING_SECONDS_PER_PIXEL * math.prod(posterior.shape)
    )
    if options.max_seconds is None:
        print("Running until converged. Ctrl-C stops early and writes what there is.", flush=True)
    with without_warnings():
        best, cm = _estimates(posterior, start, options, budget)
        report, found = "\n".join(_report(best, cm)), (best.x, cm.mean, cm.std, *cm.interval(0.95))
    print(report, flush=True)
    converged, fits = best.converged and cm.converged, not misfit_words(cm.diagnostics)
    images = dict(zip(ESTIMATES, map(np.asarray, found), strict=True))
    estimates = {"MAP": images["map"], "Posterior mean": images["mean"]}
    width = images["upper"] - images["lower"]
    figure = plots.panels(
        {**shown, **estimates, "Width of the 95% interval": width}, shared=[*shown, *estimates]
    )
    verdict = "Converged" if fits else "Converged, but the model does not fit the data"
    figure.suptitle(verdict if converged else "Not converged: treat these as rough")
    folder = write_outputs(options.out, tiffs(images, report) | summary(figure), options.overwrite)
    print(f"Wrote {folder} in {time.monotonic() - options.started:.0f} s.")
    return images
