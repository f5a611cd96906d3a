"""Losses, Bayes estimates and risk."""

from jaxinv.decisions.losses import Absolute, Loss, Quantile, SmallBall, Squared
from jaxinv.decisions.risk import Risk, bayes_estimate, bayes_risk, expected_loss

__all__ = [
    "Absolute",
    "Loss",
    "Quantile",
    "Risk",
    "SmallBall",
    "Squared",
    "bayes_estimate",
    "bayes_risk",
    "expected_loss",
]
