"""The time of one step of one chain, beside the time to stream its arrays through memory once.

A step that fused perfectly would still read or write 8 images for its pair of 2-D FFTs, and 6
(HMC) or 12 (a sweep over two colours) for the rest. The bandwidth is that of a large copy.
"""

import jax
import jax.numpy as jnp

import jaxinv as ji
from bench.problems import blur, observed, timed
from bench.race import run_for

IMAGES_MOVED = {"hmc": 14, "local": 20}


def bandwidth():
    array = jnp.ones(2**27)
    sweep = jax.jit(lambda array, count: jax.lax.fori_loop(0, count, lambda _, a: a + 1, array))
    sweep(array, 1).block_until_ready()
    return 2 * array.nbytes * 50 / timed(sweep, array, 50)[1]


def run(quick):
    rows, speed = [], bandwidth()
    for side in [1024] if quick else [256, 1024, 4096]:
        posterior = observed(blur((side, side)))
        ji.map_estimate(posterior, progress=False)
        rows.append(
            {
                "task": f"MAP, {side}²",
                "compiled call, ms": 1e3 * timed(ji.map_estimate, posterior, progress=False)[1],
            }
        )
        for method, images in IMAGES_MOVED.items():
            found = run_for(posterior, 15 if side < 4096 else 30, method)[0].diagnostics
            rows.append(
                {
                    "task": f"{method}, {side}²",
                    "step, µs": 1e6 * found["sampling_seconds"] / found["draws"] / found["steps"],
                    f"floor at {speed / 1e9:.0f} GB/s, µs": 1e6 * images * 4 * side**2 / speed,
                    "steps per draw": found["steps"],
                }
            )
    return rows
