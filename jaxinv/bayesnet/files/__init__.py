"""Reading and writing networks; a file's suffix names its format."""

import gzip
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from jaxinv.support import atomic

from ..network import Network
from . import bif, hugin, uai, xdsl, xmlbif
from .draft import Draft, at_line

MAX_FILE_BYTES = 2**28

_XMLBIF_SUFFIXES = (".xml", ".xmlbif", ".bifxml")
_XML_READERS: dict[str, Callable[[bytes], Draft]] = {
    **dict.fromkeys(_XMLBIF_SUFFIXES, xmlbif.parse),
    ".xdsl": xdsl.parse,
}
_TEXT_READERS = {".bif": bif.parse, ".net": hugin.parse, ".uai": uai.parse}
_EVIDENCE_READERS = {".evid": uai.parse_states, ".virt": uai.parse_likelihoods}
_WRITERS = {".bif": bif.render, **dict.fromkeys(_XMLBIF_SUFFIXES, xmlbif.render)}


def read(
    path: str | os.PathLike,
    *,
    normalise: bool = False,
    encoding: str = "utf-8",
    dialect: str | None = None,
) -> Network:
    """Read a BIF, XMLBIF, Hugin (`.net`), GeNIe (`.xdsl`) or UAI file, gzipped or not.

    `normalise` accepts rows that do not sum to 1. XML declares its own `encoding`. `dialect`
    names the order of a UAI file's tables: "standard", "pgmpy" or "pyagrum".
    """
    with _naming(path) as file:
        if _suffix(file) in _EVIDENCE_READERS:
            raise ValueError("this file holds evidence, not a network; use read_evidence")
        readers: dict[str, Callable[[Any], Draft]] = {**_TEXT_READERS, **_XML_READERS}
        parse = _handler(readers, file)
        if dialect is not None:
            if parse is not uai.parse:
                raise ValueError("dialect applies only to UAI files")
            parse = partial(uai.parse, dialect=dialect)
        content = _bytes(file) if _suffix(file) in _XML_READERS else _text(file, encoding)
        return parse(content).build(normalise)


def read_evidence(path: str | os.PathLike) -> dict[str, Any]:
    """Read the known states (`.evid`) or likelihoods (`.virt`) that go with a UAI network."""
    with _naming(path) as file:
        return _handler(_EVIDENCE_READERS, file)(_text(file, "utf-8"))


def write(network: Network, path: str | os.PathLike) -> None:
    """Write BIF or XMLBIF, gzipped if `path` ends in `.gz`. A failure leaves the old file whole."""
    if not isinstance(network, Network):
        raise TypeError(f"write takes the network first, not {type(network).__name__}")
    with _naming(path) as file:
        data = _handler(_WRITERS, file)(network.variables).encode()
    with atomic.replacing(file) as draft:
        draft.write_bytes(gzip.compress(data, mtime=0) if _is_gzipped(file) else data)


@contextmanager
def _naming(path: str | os.PathLike) -> Iterator[Path]:
    try:
        yield Path(path)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _is_gzipped(file: Path) -> bool:
    return file.suffix.lower() == ".gz"


def _suffix(file: Path) -> str:
    return (Path(file.stem) if _is_gzipped(file) else file).suffix.lower()


def _handler[Handler](handlers: Mapping[str, Handler], file: Path) -> Handler:
    if _suffix(file) not in handlers:
        raise ValueError(f"the name must end in one of {', '.join(handlers)}, with or without .gz")
    return handlers[_suffix(file)]


def _bytes(file: Path) -> bytes:
    try:
        with gzip.open(file) if _is_gzipped(file) else file.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"cannot unpack it: {error}") from None
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"it holds more than the limit of {MAX_FILE_BYTES / 2**20:g} MiB")
    return data


def _text(file: Path, encoding: str) -> str:
    try:
        text = _bytes(file).decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise at_line(line, f"the text is not {encoding}; pass the file's encoding") from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
