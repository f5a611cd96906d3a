"""The `jaxinv` command. Nothing heavy is imported until the arguments have been read."""

import importlib
import logging
import sys
import time
from collections.abc import Sequence

from jaxinv.cli.arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    options = parser().parse_args(argv)
    options.started = started
    # It logs the damage that our one line reports.
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    try:
        importlib.import_module(f"jaxinv.cli.{options.command}").run(options)
    except (ValueError, OSError, MemoryError) as error:
        print(f"jaxinv: {' '.join(str(error).split()) or 'Out of memory.'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("jaxinv: Interrupted.", file=sys.stderr)
        return 130
    return 0
