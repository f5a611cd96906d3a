"""The commands and their options."""

import argparse
import math
from pathlib import Path
from typing import Any, NoReturn

_OUTPUT = (
    "Writes {}map.tif, mean.tif, std.tif, lower.tif and upper.tif (the 95% interval), and "
    "summary.png. FILE:NAME picks one array of several, and FILE:3 one image of a stack."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def number(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise argparse.ArgumentTypeError(f"must be finite, not {text}")
    return value


def positive(text: str) -> float:
    if (value := number(text)) <= 0:
        raise argparse.ArgumentTypeError(f"must be greater than 0, not {text}")
    return value


def count(text: str) -> int:
    positive(text)
    return int(text)


def span(text: str) -> tuple[float, float]:
    start, stop = map(number, text.split(":"))
    if start == stop:
        raise argparse.ArgumentTypeError(f"must have two different ends, not {text}")
    return start, stop


def angles(text: str) -> Path | tuple[float, float]:
    return span(text) if ":" in text and not Path(text).exists() else Path(text)


def encoding(text: str) -> str | float:
    if text.lower() in ("linear", "srgb"):
        return text.lower()
    if not 1 <= (gamma := number(text)) <= 4:
        raise argparse.ArgumentTypeError(f"must be linear, srgb or from 1 to 4, not {text}")
    return gamma


def _add_run_options(command: argparse.ArgumentParser, *, out_required: bool) -> None:
    add = command.add_argument_group("the run").add_argument
    add("--out", type=Path, required=out_required, metavar="DIR", help="folder for the results")
    add("--overwrite", action="store_true", help="replace earlier results in that folder")
    add("--max-seconds", type=positive, metavar="S", help="time limit for the whole command")
    add("--target-ess", type=positive, default=100, metavar="N", help="effective draws (100)")
    add("--seed", type=int, default=0, metavar="N", help="of the random numbers (0)")


def _add_command(
    commands: Any, name: str, purpose: str, units: str, more: str = ""
) -> argparse.ArgumentParser:
    command = commands.add_parser(
        name, help=purpose, description=purpose, epilog=_OUTPUT.format(more)
    )
    add = command.add_argument_group("the model (what is left out is inferred)").add_argument
    add("--noise", type=positive, metavar="SD", help=f"sd of the noise, {units}")
    add("--alpha", type=positive, metavar="A", help="use total variation, with this weight")
    _add_run_options(command, out_required=True)
    return command


def _add_deblur(commands: Any) -> None:
    purpose, more = "Deblur photographs, with error bars.", "sharp.png, report.json, psf.tif, "
    command = _add_command(commands, "deblur", purpose, "where white is 1", more)
    command.set_defaults(target_ess=None)
    add = command.add_argument
    add("images", nargs="+", metavar="IMAGE", help="PNG, JPEG, TIFF, NPY, NPZ, MATLAB or HDF5 file")
    shapes = "gaussian[:SD], disc[:RADIUS], box:WIDTH or motion:LENGTH[,DEGREES], in pixels"
    add("--psf", help=f"image of a point: such a file, or {shapes} (inferred)")
    curves = "linear, srgb, or a gamma such as 2.2 (as the file states, or inferred)"
    add("--encoding", type=encoding, metavar="CURVE", help=f"from light to values: {curves}")
    add("--white", type=positive, metavar="V", help="value that is scaled to 1 (by the type)")
    add("--map-only", action="store_true", help="stop at the MAP estimate, with no error bars")


def _add_ct(commands: Any) -> None:
    purpose = "Reconstruct a slice from an X-ray scan, with error bars."
    command = _add_command(commands, "ct", purpose, "in the line integrals")
    add = command.add_argument
    add("scan", metavar="FILE", help="Data Exchange HDF5, Helsinki .mat, or a sinogram")
    add("--size", type=count, metavar="N", help="pixels along a side (one for each bin)")
    add("--views", type=count, metavar="N", help="use only N views, evenly spread")
    add("--arc", type=span, metavar="A:B", help="use only the views from A to B degrees")
    add("--row", type=int, metavar="N", help="detector row of a Data Exchange file (the middle)")
    add("--positive", action="store_true", help="allow no negative attenuation")
    add = command.add_argument_group("the scan (options override the file)").add_argument
    listed = "views evenly spaced from A up to but without B, or a text or NPY file of angles"
    add("--degrees", type=angles, metavar="A:B|FILE", help=listed)
    add("--centre", "--center", type=number, metavar="BIN", help="axis of rotation (found)")
    add("--detector-size", type=positive, metavar="L", help="width of a bin (1)")
    add("--pixel-size", type=positive, metavar="L", help="width of a pixel (to span the detector)")
    add("--source-distance", type=positive, metavar="L", help="from the axis, for a fan beam")
    add("--detector-distance", type=number, metavar="L", help="from the axis, for a fan beam")
    add("--transpose", action="store_true", help="the sinogram has a column for each view")
    kind = command.add_mutually_exclusive_group().add_argument
    kind("--flat", type=positive, metavar="V", help="the file holds intensities, V through air")
    kind(
        "--integrals", action="store_true", help="it holds line integrals, whatever they look like"
    )


def parser() -> argparse.ArgumentParser:
    main = _Parser(prog="jaxinv", description="Reconstruct images, with their uncertainty.")
    commands = main.add_subparsers(dest="command", required=True, metavar="COMMAND")
    purpose = "Blur a sample photograph and restore it, in under a minute."
    demo = commands.add_parser("demo", help=purpose, description=purpose)
    _add_run_options(demo, out_required=False)
    demo.set_defaults(max_seconds=55)
    _add_deblur(commands)
    _add_ct(commands)
    return main
