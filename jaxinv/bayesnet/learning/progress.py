"""How long work reports on itself: a bar while it runs, and a warning if it falls short."""

import sys
import warnings

from tqdm.auto import tqdm

_QUIET_SECONDS = 1  # most fits end sooner, and need no bar


class ConvergenceWarning(UserWarning):
    """A fit or an interval stopped before it had converged."""


def warn(message: str, stacklevel: int) -> None:
    """Warn at the line that is `stacklevel` calls above the caller."""
    warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 2)


class Bar(tqdm):
    """A progress bar; by default, only for slow work in terminals and notebooks."""

    def __init__(self, progress: bool | None) -> None:
        watched = "ipykernel" in sys.modules or sys.stderr.isatty()
        super().__init__(
            total=1,
            bar_format="{l_bar}{bar}| {elapsed}",
            disable=not (watched if progress is None else progress),
            delay=0 if progress else _QUIET_SECONDS,
            miniters=0,
        )

    def show(self, text: str, fraction: float) -> None:
        self.set_description(text, refresh=False)
        self.update(min(max(fraction, 0), 1) - self.n)
