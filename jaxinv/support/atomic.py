"""Replace a file whole, or not at all: write a draft beside it, and rename that."""

import contextlib
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path


def _prefix(target: Path) -> str:
    """Of a fixed length, since the target's own name may already be as long as names can be."""
    return f".jaxinv-draft-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}-"


@contextlib.contextmanager
def draft_for(target: Path) -> Iterator[Path]:
    """An empty file, which others can read no more than the target. Nothing is left afterwards."""
    draft = target.with_name(_prefix(target) + secrets.token_hex(8))
    try:
        draft.touch((target.stat().st_mode if target.exists() else 0o666) | 0o600, exist_ok=False)
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        if error.__cause__ is not None:  # another draft has named its own file
            raise
        kept = " The earlier file is unchanged." if target.exists() else ""
        cause = error.strerror or error
        raise OSError(error.errno, f"Cannot write {target}: {cause}.{kept}") from error


def publish(draft: Path, target: Path) -> None:
    with draft.open("r+b") as stream:
        os.fsync(stream.fileno())
    if target.exists():
        shutil.copymode(target, draft)
    draft.replace(target)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that becomes the file, or what it links to, if the block ends well."""
    target = path.resolve()
    with draft_for(target) as draft:
        yield draft
        publish(draft, target)


def prepare(path: Path) -> None:
    """Fail now if `replacing` could not start, and delete the drafts that killed writers left."""
    target = path.resolve()
    with draft_for(target):
        for stale in target.parent.glob(_prefix(target) + "*"):
            stale.unlink(missing_ok=True)
