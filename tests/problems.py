"""Where the shared reference data are, if they are here."""

import pytest

from bench.cases import SHARED

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")
