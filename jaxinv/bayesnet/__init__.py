"""Discrete Bayesian networks with exact inference."""

from .files import read, read_evidence, write
from .network import Network
from .plan import Bucket, Plan
from .variable import Variable

__all__ = ["Bucket", "Network", "Plan", "Variable", "read", "read_evidence", "write"]
