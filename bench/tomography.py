"""Effective draws per second on sparse-angle CT: the 256² Shepp–Logan phantom, 30 views, TV."""

from bench.problems import sparse_angle_ct
from bench.race import race


def run(quick):
    return race(sparse_angle_ct(64 if quick else 256), 12 if quick else 30, 15 if quick else 25)
