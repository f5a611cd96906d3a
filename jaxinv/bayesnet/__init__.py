"""Discrete Bayesian networks with exact inference."""

from .files import read, read_evidence, write
from .learning.fit import FitReport
from .learning.progress import ConvergenceWarning
from .network import Network
from .plan import Bucket, Plan
from .variable import Variable

__all__ = [
    "Bucket",
    "ConvergenceWarning",
    "FitReport",
    "Network",
    "Plan",
    "Variable",
    "read",
    "read_evidence",
    "write",
]
