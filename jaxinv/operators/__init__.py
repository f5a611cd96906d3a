"""Forward maps and transforms. Each has `A(x)` and `A.adjoint(y)`, and composes as `A @ B`."""

from jaxinv.operators.base import Operator
from jaxinv.operators.coils import estimate_coils
from jaxinv.operators.convolution import Convolution
from jaxinv.operators.differences import Differences
from jaxinv.operators.downsample import Downsample
from jaxinv.operators.fourier import Fourier
from jaxinv.operators.general import Function, Matrix
from jaxinv.operators.pointwise import Diagonal, Identity, Mask
from jaxinv.operators.tomography.beams import FanBeam, ParallelBeam
from jaxinv.operators.tomography.centre import find_centre
from jaxinv.operators.wavelet import Wavelet

__all__ = [
    "Convolution",
    "Diagonal",
    "Differences",
    "Downsample",
    "FanBeam",
    "Fourier",
    "Function",
    "Identity",
    "Mask",
    "Matrix",
    "Operator",
    "ParallelBeam",
    "Wavelet",
    "estimate_coils",
    "find_centre",
]
