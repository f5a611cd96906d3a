"""How much one variable tells about another."""

import math

import numpy as np
from scipy.special import entr


def mutual_information(prior: np.ndarray, conditional: np.ndarray) -> float:
    """I(X; T) in bits, from P(T) and from P(X | T) with one column for each state of T."""
    nats = entr(conditional @ prior).sum() - entr(conditional).sum(axis=0) @ prior
    return max(float(nats), 0.0) / math.log(2)
