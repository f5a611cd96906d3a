"""Measured data, which lies outside the repository."""

from pathlib import Path

import pytest


def shared(name):
    path = Path(__file__).resolve().parents[3] / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the measured data {name} is not beside this checkout")
    return path
