import gc
import os
from pathlib import Path

import jax
import pytest

# Tests mostly compile. This spares LLVM's last polish, and leaves XLA's own rewrites as they are.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")

MAPPINGS = Path("/proc/self/maps")
MOST_MAPPINGS = 40_000
"""Each compiled kernel maps memory, and XLA crashes at Linux's default limit of 65,530."""


@pytest.fixture(autouse=True)
def room_for_compiled_code():
    if MAPPINGS.exists() and MAPPINGS.read_bytes().count(b"\n") > MOST_MAPPINGS:
        jax.clear_caches()
        gc.collect()
