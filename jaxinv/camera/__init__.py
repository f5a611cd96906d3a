"""Real photographs: their encoding, clipping and noise, and a blur that may be unknown."""

from jaxinv.camera.blind import Blur, estimate_psf
from jaxinv.camera.calibration import choose_encoding, estimate_noise
from jaxinv.camera.encodings import LINEAR, SRGB, Encoding
from jaxinv.camera.likelihood import Camera
from jaxinv.camera.noise import Noise, find_outliers
from jaxinv.camera.preview import preview

__all__ = [
    "LINEAR",
    "SRGB",
    "Blur",
    "Camera",
    "Encoding",
    "Noise",
    "choose_encoding",
    "estimate_noise",
    "estimate_psf",
    "find_outliers",
    "preview",
]
