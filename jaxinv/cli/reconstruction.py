"""What every command does with its model: both estimates within the time limit, then the files."""

import argparse
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxinv as ji
from jaxinv import plots
from jaxinv.cli.outputs import write_outputs
from jaxinv.results.report import misfit_words

_WRITING_SECONDS = 2.0
_WRITING_SECONDS_PER_PIXEL = 3e-6
_LEAST_SECONDS = 1e-3
_SECONDS_AFTER_INTERRUPT = 10
_SURELY_FITS = 2**21
_OPTIONS = {"sd": "--noise", "alpha": "--alpha"}


class Problem(NamedTuple):
    posterior: ji.Posterior
    frame: tuple[slice, ...] = ()
    """The part of the unknown that is judged and written."""
    start: Any = None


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
    problem: Problem, key: jax.Array, target_ess: float, budget: _Budget, channels_left: int
) -> tuple[ji.MAPEstimate, ji.CMEstimate]:
    posterior, frame, start = problem
    region = np.zeros(posterior.shape, bool)
    region[frame] = True
    settings = {"region": region, "target_ess": target_ess, "keep": 0}
    first = 0.65 / channels_left
    second = (1 / channels_left - first) / (1 - first)
    # Sampling needs the most memory, so a large image should meet its refusal before other work.
    if posterior.unknowns or region.size > _SURELY_FITS:
        cm = budget.spend(first, ji.cm_estimate, posterior, key, x0=start, **settings)
        medians = {name: summary.quantile(0.5) for name, summary in cm.tracked.items()}
        return budget.spend(second, ji.map_estimate, posterior.given(medians), x0=cm.mean), cm
    best = budget.spend(first, ji.map_estimate, posterior, x0=start)
    return best, budget.spend(second, ji.cm_estimate, posterior, key, x0=best.x, **settings)


def _report(best: ji.MAPEstimate, cm: ji.CMEstimate) -> list[str]:
    lines = []
    for name, summary in cm.tracked.items():
        low, median, high = summary.quantile([0.025, 0.5, 0.975])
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


def reconstruct(
    channels: Sequence[Problem], shown: Mapping[str, np.ndarray], options: argparse.Namespace
) -> dict[str, np.ndarray]:
    """Solve one grey or three colour channels. `shown` joins the estimates in the summary."""
    pixels = len(channels) * np.prod(channels[0].posterior.shape)
    budget = _Budget(options, _WRITING_SECONDS + _WRITING_SECONDS_PER_PIXEL * float(pixels))
    if options.max_seconds is None:
        print("Running until converged. Ctrl-C stops early and writes what there is.", flush=True)
    labels = ["Red: ", "Green: ", "Blue: "] if len(channels) > 1 else [""]
    key = jax.random.key(options.seed % 2**32)
    planes, report, converged, fits = [], [], True, True
    for done, (label, problem) in enumerate(zip(labels, channels, strict=True)):
        own_key, left = jax.random.fold_in(key, done), len(channels) - done
        with warnings.catch_warnings():  # the report says all that they would
            for category in (ji.ConvergenceWarning, ji.MisfitWarning):
                warnings.simplefilter("ignore", category)
            best, cm = _estimates(problem, own_key, options.target_ess, budget, left)
            lines = [label + line for line in _report(best, cm)]
            found = best.x, cm.mean, cm.std, *cm.interval(0.95)
        print(*lines, sep="\n", flush=True)
        report += lines
        converged &= best.converged and cm.converged
        fits &= not misfit_words(cm.diagnostics)
        planes.append([np.asarray(image)[problem.frame] for image in found])
    stacked = np.stack(planes, axis=-1) if len(planes) > 1 else planes[0]
    images = dict(zip(("map", "mean", "std", "lower", "upper"), stacked, strict=True))
    estimates = {"MAP": images["map"], "Posterior mean": images["mean"]}
    width = np.atleast_3d(images["upper"] - images["lower"]).mean(axis=2)
    figure = plots.panels(
        {**shown, **estimates, "Width of the 95% interval": width}, shared=[*shown, *estimates]
    )
    verdict = "Converged" if fits else "Converged, but the model does not fit the data"
    figure.suptitle(verdict if converged else "Not converged: treat these as rough")
    folder = write_outputs(options.out, images, figure, "\n".join(report), options.overwrite)
    print(f"Wrote {folder} in {time.monotonic() - options.started:.0f} s.")
    return images
