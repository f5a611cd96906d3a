"""Runs the benchmarks, each in a process of its own, and writes a table and a plot."""

import argparse
import importlib
import multiprocessing
import os
import platform
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

from bench.report import ratio_plot, table

DEFAULT = ["accuracy", "map", "sampling", "tomography", "projectors", "bayesnet"]
LONG = [
    *("scaling", "large", "breadth", "inference", "parameters", "helsinki"),
    *("calibration", "verdicts", "fitting", "external", "pde.speed", "choosing"),
    *(f"photographs.{name}" for name in ("denoising", "restoration", "learning", "speed")),
    *(f"deblurring.{name}" for name in ("shaken", "jpegs", "large")),
]
ON_A_GPU = ["accuracy", "megapixel", "steps"]


def hardware():
    import jax

    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    return (
        f"{names[0] if names else platform.processor()}, {os.cpu_count()} cores; "
        f"{jax.device_count()} × {jax.devices()[0].device_kind}; "
        f"Python {platform.python_version()}, JAX {version('jax')}"
    )


def run_section(name, quick):
    import jaxinv as ji

    warnings.simplefilter("ignore", ji.ConvergenceWarning)  # timed runs stop on the clock
    warnings.simplefilter("ignore", ji.MisfitWarning)  # photographs are no draws from a prior
    try:
        module = importlib.import_module(f"bench.{name}")
        return module.__doc__.strip(), module.run(quick)
    except ModuleNotFoundError as absent:
        return f"Skipped: {absent.name} is not installed.", []
    except FileNotFoundError as absent:
        return f"Skipped: {Path(absent.filename).name} is absent; set JAXINV_SHARED.", []


def in_own_process(function, *arguments):
    """So that no section inherits compiled code or memory from another."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    known = list(dict.fromkeys(DEFAULT + LONG + ON_A_GPU))
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(known)}")
    parser.add_argument("--quick", action="store_true", help="short runs, and rough figures")
    parser.add_argument("--all", action="store_true", help="the long sections too")
    parser.add_argument("--gpu", action="store_true", help="what needs only JAX and NumPyro")
    parser.add_argument("--out", type=Path, default=Path("bench/results"))
    options = parser.parse_args()
    if unknown := set(options.sections) - set(known):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    sections = options.sections or (ON_A_GPU if options.gpu else DEFAULT + LONG * options.all)

    options.out.mkdir(parents=True, exist_ok=True)
    parts, results = [f"# Benchmarks\n\n{in_own_process(hardware)}\n"], {}
    print(parts[0], flush=True)
    for name in sections:
        description, results[name] = in_own_process(run_section, name, options.quick)
        parts.append(f"## {name}\n\n{description}\n\n{table(results[name])}")
        print(parts[-1], flush=True)
        (options.out / "results.md").write_text("\n".join(parts), encoding="utf-8")
    ratio_plot(results, options.out / "ratios.png")


if __name__ == "__main__":
    # A spawned process finds these functions under the module's real name, not under __main__.
    importlib.import_module("bench.__main__").main()
