"""Measured data, which lies outside the repository."""

import pytest

from bench.cases import SHARED


def shared(name):
    path = SHARED / "data" / name
    if not path.exists():
        pytest.skip(f"the measured data {name} is not beside this checkout")
    return path
