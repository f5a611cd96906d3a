"""How the numbers and truth values in a spreadsheet correspond to the names of states."""

import re
import sys
import unicodedata
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?")


def is_missing(cell: Any) -> bool:
    """Whether `cell` is None, NaN, pandas' NA or blank text."""
    if isinstance(cell, str):
        return not cell.strip()
    if isinstance(cell, float | np.floating):
        return bool(cell != cell)
    return cell is None or cell is getattr(sys.modules.get("pandas"), "NA", None)


def is_literal(cell: Any) -> bool:
    """Whether `cell` is a number or a truth value."""
    return isinstance(cell, Real | Decimal | np.bool_)


def spell(cell: Any) -> str:
    """The name that a cell stands for, without outer spaces or the ".0" of a column with gaps."""
    if is_literal(cell):
        return str(cell).removesuffix(".0")
    return unicodedata.normalize("NFC", str(cell).strip())


def meaning(name: str) -> Decimal | str:
    """What is left of a name without its typography, or its way of writing a number."""
    text = " ".join(unicodedata.normalize("NFKC", name).split()).casefold().removesuffix(".")
    return Decimal(text) if _NUMBER.fullmatch(text) else text
