"""`jaxinv deblur`: photographs, each from its file to its results."""

import argparse
import math
import time
from pathlib import Path

import numpy as np

from jaxinv.cli.deblur.model import Shot, fitted_model, read_shot
from jaxinv.cli.deblur.progress import Progress
from jaxinv.cli.deblur.results import NAMES, Results
from jaxinv.cli.deblur.stages import Restoration
from jaxinv.cli.outputs import check_folder
from jaxinv.cli.reconstruction import without_warnings
from jaxinv.readers.sources import split_source
from jaxinv.storage.records import digest
from jaxinv.support.clock import Clock

_WRITING = 2.0, 3e-7
"""Seconds, and seconds for each value."""
_FIRST_SHARE = 0.7
"""Of a time limit, the most for the first picture. It gains the most."""


def _folders(sources: list[str], out: Path) -> list[Path]:
    if len(sources) == 1:
        return [out]
    names = [
        "-".join([path.stem, *choices]).replace("/", "-")
        for path, choices in map(split_source, sources)
    ]
    folded = [name.casefold() for name in names]
    for source, name in zip(sources, names, strict=True):
        if folded.count(name.casefold()) > 1 or name in (".", ".."):
            raise ValueError(f"{source} has no name of its own for its folder. Rename it.")
    return [out / name for name in names]


def _deblur(
    shot: Shot, results: Results, progress: Progress, options: argparse.Namespace, clock: Clock
) -> None:
    model = fitted_model(shot, options, results)
    if model is None:
        results.images["map"] = np.ma.filled(shot.picture, 0)
        results.say("No blur was found, so sharp.png is the photograph unchanged.", sharp="input")
        return
    restoration = Restoration(model, results, progress, options, clock)
    with clock.share(1 if options.map_only else _FIRST_SHARE):
        restoration.first_picture()
    with clock.share(1 if options.map_only else 1 - _FIRST_SHARE):
        restoration.mode()
    if not options.map_only:
        restoration.mean()


def run(options: argparse.Namespace) -> None:
    folders = _folders(options.images, options.out)
    # Every file is read first, so that a bad one stops the command before any long work.
    settings = [getattr(options, name) for name in ("noise", "alpha", "encoding", "seed", "psf")]
    contents = [read_shot(source, options).digest for source in options.images]
    progress = Progress(options.out / f".progress-{digest(*map(str, settings), *contents)[:16]}")
    if resumed := progress.folder.exists():
        print("Resuming the command that was stopped.", flush=True)
    for folder in folders:
        check_folder(folder, options.overwrite or resumed, NAMES)
    limit = options.started + (options.max_seconds or math.inf) - time.monotonic()
    with Clock(max(limit, 1e-3)) as clock, without_warnings():
        for number, (source, folder) in enumerate(zip(options.images, folders, strict=True)):
            if (own := progress.within(number)).has("done"):
                continue
            shot = read_shot(source, options)
            results = Results(shot, folder, options.overwrite or resumed)
            with (
                clock.share(1 / (len(folders) - number)),
                clock.reserving(_WRITING[0] + _WRITING[1] * shot.picture.size),
            ):
                _deblur(shot, results, own, options, clock)
            results.write(finished=not clock.interrupted)
            print(
                f"Wrote {results.folder} in {time.monotonic() - options.started:.0f} s.", flush=True
            )
            if clock.interrupted:
                print("The same command goes on from here.")
                return
            own.save("done")
    progress.discard()
