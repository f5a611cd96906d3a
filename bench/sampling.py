"""Effective draws per second on camera256: 256², periodic Gaussian blur, sd 0.01, TV."""

from bench.cases import load_case
from bench.race import race


def run(quick):
    posterior, _ = load_case("camera256")
    return race(posterior, 15 if quick else 40, 15 if quick else 40, with_blackjax=not quick)
