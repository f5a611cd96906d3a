"""What is believed of the unknown before the data. Priors in one posterior multiply."""

from jaxinv.priors.base import Custom, Network, Prior
from jaxinv.priors.bounds import Box, Positive
from jaxinv.priors.gaussian import Gaussian
from jaxinv.priors.generalised import GeneralisedVariation
from jaxinv.priors.learned import Learned, Photograph, learn
from jaxinv.priors.markov import MarkovField
from jaxinv.priors.matern import Matern
from jaxinv.priors.penalties import L1, Cauchy, Smoothness, TotalVariation

__all__ = [
    "L1",
    "Box",
    "Cauchy",
    "Custom",
    "Gaussian",
    "GeneralisedVariation",
    "Learned",
    "MarkovField",
    "Matern",
    "Network",
    "Photograph",
    "Positive",
    "Prior",
    "Smoothness",
    "TotalVariation",
    "learn",
]
