"""A photograph's model: what its file and the options state, and the rest inferred."""

import argparse
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import jaxinv as ji
from jaxinv import camera
from jaxinv.camera.noise import filled
from jaxinv.readers.colour import Colour, read_colour
from jaxinv.readers.psfs import read_psf
from jaxinv.readers.sources import read_levels, split_source
from jaxinv.storage.records import digest

if TYPE_CHECKING:
    from jaxinv.cli.deblur.results import Results

_UNSIZED = {"disc": "disc", "disk": "disc", "gaussian": "gaussian"}
_USUAL_PEAKS = 0.1, 2.0
"""Outside these, 1 is not the picture's white."""
_JPEG_WHITE = 0.98
"""Compression scatters clipped values down to here."""
_JPEG_MISFIT = 0.5
"""Its rounding already hides much of an inferred PSF's error. With all of it, skin looks waxy."""
_SPREAD_OUT = 0.2
"""Under a PSF with a lower peak, no point of the scene looks like a hot pixel."""
_SMALLEST = 8


class Shot(NamedTuple):
    source: str
    picture: np.ma.MaskedArray
    """From 0 for black to 1 for white."""
    black: float
    unit: float
    """The file's values are black + unit × the picture's."""
    step: float
    """Between the file's levels, in its own values; 0 for floats."""
    colour: Colour
    psf: np.ndarray | None

    @property
    def digest(self) -> str:
        return digest(self.picture.filled(np.nan), 0 if self.psf is None else self.psf)


def _stated(colour: Colour, option: Any) -> tuple[camera.Encoding, str] | None:
    if option is not None:
        named = {"linear": camera.LINEAR, 1: camera.LINEAR, "srgb": camera.SRGB}
        return named.get(option) or camera.Encoding(option), "given"
    if colour.profile and (curve := colour.profile_curve()) is not None:
        return camera.Encoding.nearest(curve), "stated by the file"
    if colour.is_srgb:
        return camera.SRGB, "stated by the file"
    if colour.gamma:
        return camera.Encoding.nearest(
            np.linspace(0, 1, 64) ** (1 / colour.gamma)
        ), "stated by the file"
    return None


def read_shot(source: str, options: argparse.Namespace) -> Shot:
    (values, step), colour, psf = read_levels(source, options.white), read_colour(source), None
    rows, columns = values.shape[:2]
    if options.psf and (
        options.psf.lower() not in _UNSIZED or split_source(options.psf)[0].is_file()
    ):
        psf = read_psf(options.psf)
        if psf.shape[0] > rows or psf.shape[1] > columns:
            sizes = "×".join(map(str, psf.shape[:2]))
            raise ValueError(
                f"The PSF ({sizes}) is larger than the image ({rows}×{columns}) in {source}."
            )
        if psf.ndim > values.ndim:
            raise ValueError(f"The PSF is in colour but {source} is grey. Save the PSF as grey.")
    least = camera.blind.SMALLEST_PICTURE if psf is None else _SMALLEST
    if min(rows, columns) < least:
        cure = " to find its blur. Give --psf." if psf is None else "."
        raise ValueError(
            f"{source} is {rows}×{columns}, but {least} pixels a side are needed{cure}"
        )
    low, high, stated = float(values.min()), float(values.max()), _stated(colour, options.encoding)
    is_usual = _USUAL_PEAKS[0] < max(high, -low) < _USUAL_PEAKS[1]
    black, unit = 0.0, 1.0
    if not is_usual and high > low and (stated is None or stated[0].is_linear or high > 1):
        black = low if stated is None or stated[0].is_linear else 0
        unit = high - black
    return Shot(
        source, ((values - black) / unit).astype(np.float32), black, unit, step, colour, psf
    )


class Model(NamedTuple):
    picture: np.ma.MaskedArray
    psf: np.ndarray
    noise: camera.Noise
    encoding: camera.Encoding
    clipping: tuple[float, float] | None
    alpha: float | None

    def camera(self, window: tuple) -> camera.Camera:
        """Of those rows and columns, and of one channel if a third index picks it."""
        psf = self.psf[..., window[2]] if window[2:] and self.psf.ndim == 3 else self.psf
        return camera.Camera(
            psf,
            self.picture[window],
            noise=self.noise,
            encoding=self.encoding,
            clipping=self.clipping,
        )

    def posterior(self, window: tuple) -> ji.Posterior:
        own = self.camera(window)
        if self.alpha is None:
            return ji.Posterior(own, ji.priors.Photograph())
        prior = ji.priors.TotalVariation(self.alpha)
        if not self.encoding.is_linear or self.clipping:
            return ji.Posterior(own, prior)
        # A plain Gaussian admits solvers that are many times faster.
        blur = ji.operators.Convolution(own.operator.blur.psf[0], own.start.shape, boundary="valid")
        return ji.Posterior(
            ji.likelihoods.Gaussian(blur, self.picture[window], sd=self.noise.level), prior
        )


def _clipping(shot: Shot, values: np.ndarray) -> tuple[float, float] | None:
    """Black counts only beside white: alone it costs more time than it mends."""
    white = _JPEG_WHITE if shot.colour.jpeg else max(1.0, float(values.max())) - shot.step / 2
    is_clipped = shot.step and shot.unit == 1 and values.max() >= white
    return (shot.step / 2, white) if is_clipped else None


def fitted_model(shot: Shot, options: argparse.Namespace, results: "Results") -> Model | None:
    """None if the photograph has no blur."""
    picture, psf = shot.picture, shot.psf
    missing, kind = np.ma.count_masked(picture), "colour" if picture.ndim == 3 else "grey"
    results.say(
        f"Read {shot.source}: a {picture.shape[0]}×{picture.shape[1]} {kind} image"
        f"{f', with {missing} values missing' if missing else ''}."
    )
    outliers = camera.find_outliers(picture) & (psf is None or psf.max() < _SPREAD_OUT)
    picture = np.ma.masked_where(outliers, picture)
    values, stated = filled(picture), _stated(shot.colour, options.encoding)
    clipping = _clipping(shot, values)
    file: dict[str, Any] = {
        "clipping": clipping,
        "step": shot.step / shot.unit,
        "jpeg": shot.colour.jpeg,
    }
    encoding, origin = stated or (
        camera.LINEAR,
        "chosen by the data" if shot.unit == 1 else "assumed",
    )

    def blur(encoding: camera.Encoding) -> camera.Blur:
        if psf is not None:
            return camera.Blur(psf, "given", 0)
        found = camera.estimate_psf(
            values, _UNSIZED.get(str(options.psf).lower()), encoding=encoding
        )
        # In a few sizes, so that photographs share compiled code.
        side = max(found.psf.shape) | 7
        return found._replace(
            psf=np.pad(found.psf, [((side - n) // 2,) * 2 for n in found.psf.shape])
        )

    # Nearly every JPEG is sRGB, so that is the better guess under which to look for its blur.
    guess = camera.SRGB if stated is None and shot.colour.jpeg else encoding
    found = blur(guess)
    if stated is None and shot.unit == 1 and found.name != "none":
        encoding = camera.choose_encoding(values, found.psf, **file)
    if encoding != guess and found.name != "none":
        found = blur(encoding)
    results.images["psf"] = found.psf
    if found.name == "none":
        results.report["psf"] = found.name
        return None
    results.say(
        f"Encoding: {encoding.name}, {origin}.", encoding=encoding.name, encoding_origin=origin
    )
    sides = "×".join(map(str, found.psf.shape[:2]))
    results.say(
        f"{'Inferred PSF' if psf is None else 'PSF'}: {found.name}, {sides} pixels.", psf=found.name
    )
    if options.noise:
        own = camera.Noise(options.noise / shot.unit)
    else:
        least = found.misfit * (_JPEG_MISFIT if shot.colour.jpeg else 1)
        own = camera.estimate_noise(
            values, found.psf, encoding=encoding, least_misfit=least, **file
        )
    numbers = {
        "noise": own.level * shot.unit,
        "sensor_noise": own.sd * shot.unit,
        "misfit_pixels": own.misfit,
    }
    results.report |= numbers
    if not options.noise:
        results.say(
            "Inferred --noise {noise:.2g} in all: {sensor_noise:.2g} from the sensor, and the "
            "rest from the file and a blur that is off by {misfit_pixels:.2f} pixels.".format(
                **numbers
            )
        )
    clipped = int(np.sum((values >= clipping[1]) | (values <= clipping[0]))) if clipping else 0
    counts = {"clipped": clipped, "outliers": int(outliers.sum())}
    results.report |= counts
    if any(counts.values()):
        results.say(
            "{clipped} values are clipped, and {outliers} are hot or dead.".format(**counts)
        )
    return Model(
        picture, found.psf, own, encoding, clipping, options.alpha and options.alpha * shot.unit
    )
