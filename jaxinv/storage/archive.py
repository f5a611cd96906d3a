"""A tree of plain values and arrays in one file: a ZIP of `contents.json` and .npy members."""

import contextlib
import json
import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxinv.support import atomic

FORMAT = 1
_CONTENTS = "contents.json"
_ARRAY = "$array"
_MOST_DEFLATION = 1032
"""The limit of ZIP's method, should a user have compressed the file."""
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, EOFError),
    *(LookupError, TypeError, ValueError, RuntimeError, OSError),
)
"""What the readers of ZIP, JSON and .npy raise on bytes that are not what was written."""


def as_path(path: Any, name: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"`{name}` must be a file's path, not {type(path).__name__}.")
    path = Path(path).expanduser()
    if path.exists() and not path.is_file():
        raise ValueError(f"`{name}` must name a file, but {path} is a folder or a device.")
    return path


def _pack(stream: IO[bytes], contents: dict[str, Any]) -> None:
    with zipfile.ZipFile(stream, "w") as archive:

        def member(value: Any) -> dict[str, str]:
            name = f"{len(archive.filelist)}.npy"
            with archive.open(name, "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asarray(value), allow_pickle=False)
            return {_ARRAY: name}

        archive.writestr(zipfile.ZipInfo(_CONTENTS), json.dumps(contents, default=member, indent=1))


def write(path: Path, kind: str, contents: dict[str, Any]) -> None:
    """Replace the file whole, or not at all."""
    with atomic.replacing(path) as draft, draft.open("wb") as stream:
        _pack(stream, {"jaxinv": kind, "format": FORMAT, **contents})


@contextlib.contextmanager
def undamaged(path: Path, kind: str) -> Iterator[None]:
    """Turns whatever goes wrong in making sense of a file into one clear error."""
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(
            f"{path} is not a whole jaxinv {kind}: it is cut off, damaged or another kind of "
            f"file ({error}). It has been left as it is."
        ) from None


def _require_room(file: IO[bytes], size: int) -> None:
    """NumPy allocates what a header declares before it reads, so that is checked first."""
    wide = np.lib.format.read_magic(file) != (1, 0)
    read_header = (
        np.lib.format.read_array_header_2_0 if wide else np.lib.format.read_array_header_1_0
    )
    shape, _, dtype = read_header(file)
    if math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"an array of shape {shape} is declared in {size} bytes")
    file.seek(0)


def _unpack(archive: zipfile.ZipFile, most_bytes: int) -> dict[str, Any]:
    def array(node: dict[str, Any]) -> Any:
        if not isinstance(node.get(_ARRAY), str):
            return node
        with archive.open(node[_ARRAY]) as file:
            _require_room(file, min(archive.getinfo(node[_ARRAY]).file_size, most_bytes))
            found = np.lib.format.read_array(file, allow_pickle=False)
            if file.read(1):  # the checksum is compared only at a member's end
                raise ValueError(f"{node[_ARRAY]} is longer than its array")
            return found

    return json.loads(archive.read(_CONTENTS), object_hook=array)


def read(path: Path, kind: str, *other_kinds: str) -> dict[str, Any]:
    with path.open("rb") as stream, undamaged(path, kind), zipfile.ZipFile(stream) as archive:
        contents = _unpack(archive, _MOST_DEFLATION * path.stat().st_size)
        found, version = contents["jaxinv"], contents["format"]
    if version != FORMAT:
        raise ValueError(f"{path} has format {version}, not {FORMAT}: upgrade jaxinv to read it.")
    if found not in (kind, *other_kinds):
        raise ValueError(f"{path} is a jaxinv {found}, not a {kind}. Give each a file of its own.")
    return contents
