"""What a stopped command needs in order to go on."""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxinv.support import atomic


class Progress(NamedTuple):
    folder: Path

    def within(self, number: int) -> "Progress":
        return Progress(self.folder / str(number))

    def path(self, name: str) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def save(self, name: str, **arrays: Any) -> None:
        with atomic.replacing(self.path(name)) as draft, draft.open("wb") as stream:
            np.savez(stream, **arrays)

    def load(self, name: str) -> dict[str, np.ndarray]:
        with np.load(self.folder / name) as saved:
            return dict(saved)

    def discard(self) -> None:
        shutil.rmtree(self.folder)
