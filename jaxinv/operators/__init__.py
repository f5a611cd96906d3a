"""Forward maps and transforms. Each has `A(x)` and `A.adjoint(y)`, and composes as `A @ B`."""

from jaxinv.operators.base import Operator
from jaxinv.operators.convolution import Convolution
from jaxinv.operators.differences import Differences
from jaxinv.operators.general import Function, Matrix
from jaxinv.operators.pointwise import Diagonal, Identity, Mask

__all__ = [
    "Convolution",
    "Diagonal",
    "Differences",
    "Function",
    "Identity",
    "Mask",
    "Matrix",
    "Operator",
]
