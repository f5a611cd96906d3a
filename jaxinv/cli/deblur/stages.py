"""Ever better pictures, patch by patch: a preview, the MAP estimate, and the mean."""

import argparse
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

import jaxinv as ji
from jaxinv.camera import preview
from jaxinv.camera.patches import Patch, patches
from jaxinv.cli.deblur.model import Model
from jaxinv.cli.deblur.progress import Progress
from jaxinv.cli.deblur.results import Results
from jaxinv.cli.outputs import ESTIMATES
from jaxinv.results.report import misfit_words
from jaxinv.sampling.verdict import TRUSTED_ESS
from jaxinv.support.clock import Clock

_FIRST_WORK, _ITERATIONS = 3.6e8, (10, 100)
"""Values times iterations for the first picture: under two minutes on two cores."""
_LARGEST_MODE = 2**21
"""In values. Beyond it the learned prior's MAP would take hours, so the cheap one's is finished."""
_LEARNED_TOLERANCE = 3e-3
"""The picture changes by under 0.05 dB after it."""
_CHEAP = "rounded total variation"
_USUAL_ESS = 100
_OVERTAKING_ESS = 12
"""With fewer effective draws, the mean's own noise outweighs its gain on the MAP estimate."""
_SECONDS_PER_VALUE = 1.6e-3
"""For the learned prior's mean on two cores, until the run has timed itself."""
_LEAST_SECONDS, _FIRST_LOOK = 1e-3, 45.0

Found = dict[str, Any]


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds > 5400 else f"{math.ceil(seconds / 60)} min"


def _is_one_cpu() -> bool:
    """There warm-up is most of a run, and each chain has its own."""
    return jax.device_count() == 1 and jax.default_backend() == "cpu"


class Restoration:
    def __init__(
        self,
        model: Model,
        results: Results,
        progress: Progress,
        options: argparse.Namespace,
        clock: Clock,
    ) -> None:
        self.model, self.results, self.progress = model, results, progress
        self.options, self.clock = options, clock
        self.patches = patches(model.picture.shape, model.psf.shape)
        # Total variation takes the colours one by one.
        channels: Any = (
            [()] if model.alpha is None or model.picture.ndim == 2 else [(0,), (1,), (2,)]
        )
        self.pieces = [(patch, channel) for patch in self.patches for channel in channels]
        self.frame = model.camera(self.patches[0].window).frame
        self.prior = "Photograph" if model.alpha is None else "TotalVariation"

    def _seconds(self, most: float = math.inf) -> float:
        return max(min(self.clock.remaining, most), _LEAST_SECONDS)

    def _each(self, stage: str, pieces: list, solve: Callable[..., Found]) -> Iterator[Found]:
        """What each piece gives, with its images put in place. A stopped command's are reused."""
        for number, (patch, channel) in enumerate(pieces):
            if self.progress.has(name := f"{stage}-{number}"):
                found = self.progress.load(name)
            elif self.clock.interrupted:
                return
            else:
                with self.clock.share(1 / (len(pieces) - number)):
                    found = solve(number, patch, channel)
                if not self.clock.interrupted:
                    self.progress.save(name, **found)
            self._place(patch, channel, found)
            yield {key: value for key, value in found.items() if np.ndim(value) < 2}

    def _place(self, patch: Patch, channel: tuple, found: Found) -> None:
        images, shape = self.results.images, self.model.picture.shape
        better = "mean" if found.get("ess", 0) >= _OVERTAKING_ESS else "map"
        for name, image in (found | {"sharp": found.get(better, 0)}).items():
            if np.ndim(image) > 1:
                if name not in images:
                    images[name] = np.full(shape, np.nan, np.float32)
                images[name][*patch.core, *channel] = image[self.frame][patch.own_core]

    def _verdict(self, stage: str, pieces: list[Found], expected: int, **facts: Any) -> Found:
        failures = [str(own["message"]) for own in pieces if not own["converged"]]
        failures += ["Not converged: it was interrupted."] * (expected - len(pieces))
        share = f" That is in {len(failures)} of {expected} parts." * (expected > 1)
        message = (
            failures[0].replace("`max_seconds`", "--max-seconds") + share
            if failures
            else "Converged."
        )
        self.results.report[stage] = {"converged": not failures, "message": message} | facts
        return self.results.report[stage]

    def _cheaply(self, patch: Patch, iterations: int, x0: Any = None) -> Found:
        found = preview(self.model.camera(patch.window), iterations, x0=x0, clock=self.clock)
        message = f"Not converged: it stopped after {found.iterations} iterations."
        return {"map": np.float32(found.x), "converged": found.converged, "message": message}

    def first_picture(self) -> None:
        iterations = int(np.clip(_FIRST_WORK / self.model.picture.size, *_ITERATIONS))

        def solve(_: int, patch: Patch, channel: tuple) -> Found:
            return self._cheaply(patch, iterations)

        results = self.results
        results.images |= {name: self.model.picture.filled(0).copy() for name in ("map", "sharp")}
        pieces = list(self._each("preview", [(patch, ()) for patch in self.patches], solve))
        self._verdict("map", pieces, len(self.patches), prior=_CHEAP)
        results.report |= {"sharp": "map", "verdict": "A first picture, under a cheap prior"}
        results.write()
        seconds = time.monotonic() - results.started
        results.say(
            f"sharp.png has a first picture, under a cheap prior, after {seconds:.0f} s.",
            first_picture_seconds=round(seconds, 1),
        )

    def _start(self, number: int, channel: tuple, stage: str = "preview") -> np.ndarray:
        if self.progress.has(name := f"{stage}-{number}") and stage != "preview":
            return self.progress.load(name)["map"]
        return self.progress.load(f"preview-{number * len(self.patches) // len(self.pieces)}")[
            "map"
        ][..., *channel]

    def mode(self) -> None:
        if self.clock.interrupted:
            return
        learned = self.model.alpha is None
        prior = _CHEAP if learned and self.model.picture.size > _LARGEST_MODE else self.prior

        def solve(number: int, patch: Patch, channel: tuple) -> Found:
            if prior == _CHEAP:
                return self._cheaply(patch, _ITERATIONS[1], self._start(number, channel))
            best = ji.map_estimate(
                self.model.posterior((*patch.window, *channel)),
                x0=self._start(number, channel),
                max_seconds=self._seconds(),
                tol=_LEARNED_TOLERANCE if learned else 1e-4,
            )
            return {
                "map": np.asarray(best.x, np.float32),
                "converged": best.converged,
                "message": best.message,
            }

        verdict = self._verdict(
            "map", list(self._each("map", self.pieces, solve)), len(self.pieces), prior=prior
        )
        self.results.say(
            f"MAP, under {prior}. {verdict['message']}",
            verdict=f"MAP estimate. {verdict['message'].split(':')[0]}",
        )
        self.results.write()

    def _summarised(self, cm: ji.CMEstimate) -> Found:
        ess, checks = cm.ess[cm.region], dict(cm.diagnostics)
        if not self.options.noise and checks.get("residual_rms", 1) < 1:
            checks["residual_p"] = 1  # the inferred noise allows for more than the residuals show
        images = map(np.asarray, (cm.mean, cm.std, *cm.interval(0.95)))
        return dict(zip(ESTIMATES[1:], images, strict=True)) | {
            "converged": cm.converged,
            "message": cm.message,
            "misfit": misfit_words(checks),
            "ess": np.median(ess),
            "trusted": np.mean(ess >= TRUSTED_ESS),
        }

    def _sampled(self, number: int, patch: Patch, channel: tuple) -> Found:
        """In spells, after each of which the picture is written."""
        posterior, x0 = (
            self.model.posterior((*patch.window, *channel)),
            self._start(number, channel, "map"),
        )
        region = np.zeros(posterior.shape, bool)
        region[self.frame][patch.own_core] = True
        target = self.options.target_ess or _USUAL_ESS
        patient = self.options.target_ess or self.model.alpha
        spell, started = max(_FIRST_LOOK, _SECONDS_PER_VALUE * x0.size / 3), time.monotonic()
        while True:
            cm = ji.cm_estimate(
                posterior,
                jax.random.fold_in(jax.random.key(self.options.seed % 2**32), number),
                x0=x0,
                region=region,
                target_ess=target,
                max_seconds=self._seconds(spell),
                chains=2 if self.model.alpha is None and _is_one_cpu() else None,
                keep=0,
                checkpoint=self.progress.path(f"chains-{number}"),
            )
            found, spent = self._summarised(cm), time.monotonic() - started
            if self.clock.expired or "`max_seconds`" not in cm.message:
                return found
            if not patient and found["ess"] >= target:
                cause = cm.message.split("; ", 1)[-1]
                return found | {
                    "message": f"Not converged: it stopped at the median pixel's target; {cause}"
                }
            pace = float(cm.diagnostics.get("sampling_seconds", spent)) / max(found["ess"], 1)
            needed = spent if found["ess"] >= target else 1.1 * pace * (target - found["ess"]) + 5
            spell = min(needed, 3 * spent)
            self._place(patch, channel, found)
            self._publish(found, needed + (spent + needed) * (len(self.pieces) - number - 1))

    def _publish(self, found: Found, seconds_left: float) -> None:
        if found["ess"] >= _OVERTAKING_ESS:
            self.results.report["sharp"] = "mean, so far"
            self.results.write()
        print(f"Sampling: about {_duration(seconds_left)} to go.", flush=True)

    def mean(self) -> None:
        if self.clock.interrupted:
            return
        rough = _duration(
            _SECONDS_PER_VALUE * self.model.picture.size / (10 if self.model.alpha else 1)
        )
        print(
            f"The mean takes roughly {rough} on two cores. Ctrl-C writes what there is.",
            flush=True,
        )
        pieces, started = [], time.monotonic()
        for found in self._each("mean", self.pieces, self._sampled):
            pieces.append(found)
            if left := len(self.pieces) - len(pieces):
                self._publish(found, left * (time.monotonic() - started) / len(pieces))
        ess, trusted = (
            float(np.mean([own[name] for own in pieces])) for name in ("ess", "trusted")
        )
        misfit = next(filter(None, (str(own["misfit"]) for own in pieces)), "")
        facts = {
            "prior": self.prior,
            "median_ess": round(ess),
            "trusted_share": round(trusted, 4),
            "misfit": misfit,
        }
        verdict = self._verdict("mean", pieces, len(self.pieces), **facts)
        self.results.say(
            f"Mean and intervals, with an effective sample size of {ess:.0f} at the median "
            f"pixel. {verdict['message']}",
            sharp="mean" if ess >= _OVERTAKING_ESS else "map",
            verdict="Converged, but the model does not fit the data" if misfit else "Converged",
        )
        if not verdict["converged"]:
            self.results.say(
                "Where draws are few, the mean is rough and the intervals may be too narrow: "
                f"{1 - trusted:.1%} of the pixels have under {TRUSTED_ESS}. With --target-ess and "
                "no time limit, it goes on until it converges.",
                verdict=f"Not converged: the median pixel has {ess:.0f} effective draws",
            )
        if misfit:
            self.results.say(misfit)
