"""Effective draws per second at 1024²: periodic Gaussian blur, sd 0.01, TV. Meant for a GPU."""

from bench.problems import blur, observed
from bench.race import race


def run(quick):
    return race(observed(blur((1024, 1024))), 20 if quick else 40, 30 if quick else 50)
