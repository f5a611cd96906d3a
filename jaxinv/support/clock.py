"""Cuts long compiled loops into pieces, between which the host looks at the time."""

import contextlib
import functools
import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
from tqdm.auto import tqdm

_PIECE_SECONDS = 0.4, 3.0
"""Early in a call, and late. Each piece allocates afresh, which a large image feels."""


class Clock:
    """A deadline, Ctrl-C and a progress bar. How a loop is cut never changes its result."""

    def __init__(self, max_seconds: float | None = None, progress: bool | None = False) -> None:
        if max_seconds is not None and not max_seconds > 0:
            raise ValueError(f"`max_seconds` must be greater than 0, not {max_seconds!r}.")
        self.started = time.monotonic()
        self.deadline = self.started + (max_seconds or math.inf)
        self.interrupted = False
        if progress is None:
            progress = "ipykernel" in sys.modules or sys.stderr.isatty()
        self._bar = tqdm(total=1, bar_format="{l_bar}{bar}| {elapsed}") if progress else None
        self._seconds_per_step = math.inf
        self._handler: Any = None

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def remaining(self) -> float:
        return 0 if self.interrupted else self.deadline - time.monotonic()

    @property
    def expired(self) -> str | None:
        """Why the work must stop now, if it must."""
        if self.remaining > 0:
            return None
        return "it was interrupted" if self.interrupted else "`max_seconds` ran out"

    @contextlib.contextmanager
    def share(self, fraction: float) -> Iterator[None]:
        """Give a stage at most this fraction of the time that is left."""
        deadline = self.deadline
        self.deadline = time.monotonic() + fraction * self.remaining
        self._seconds_per_step = math.inf
        try:
            yield
        finally:
            self.deadline, self._seconds_per_step = deadline, math.inf

    def reserving(self, seconds: float) -> contextlib.AbstractContextManager[None]:
        """Let a stage leave this much time, but at most a third, for what follows it."""
        return self.share(1 - min(seconds / max(self.remaining, 1e-9), 1 / 3))

    def plan(self, most: int) -> int:
        """How many of `most` steps should take a moment: at least 1, or 0 once time is up."""
        shortest, longest = _PIECE_SECONDS
        seconds = min(max(self.elapsed / 5, shortest), longest, self.remaining)
        return max(1, int(min(seconds / self._seconds_per_step, most))) if seconds > 0 else 0

    def timed[State](self, advance: Callable[[int], State], steps: int) -> State:
        started = time.monotonic()
        state = jax.block_until_ready(advance(steps))
        self._seconds_per_step = max(time.monotonic() - started, 1e-6) / steps
        return state

    def loop[State](
        self, advance: Callable[[State, int], State], state: State, steps: int
    ) -> State:
        """`advance(state, steps)`, cut short if the clock expires."""
        while steps and (piece := self.plan(steps)):
            state = self.timed(functools.partial(advance, state), piece)
            steps -= piece
        return state

    def show(self, text: str, fraction: float) -> None:
        if self._bar is not None:
            self._bar.set_description(text, refresh=False)
            self._bar.update(min(max(fraction, 0), 1) - self._bar.n)

    def _interrupt(self, *_: Any) -> None:
        """The first Ctrl-C ends the run in good order; the second is Python's own.

        A loop around this run, with a clock of its own, hears of it too.
        """
        if self.interrupted:
            raise KeyboardInterrupt
        self.interrupted = True
        if isinstance(outer := getattr(self._handler, "__self__", None), Clock):
            outer.interrupted = True

    def __enter__(self) -> "Clock":
        if threading.current_thread() is threading.main_thread():
            self._handler = signal.signal(signal.SIGINT, self._interrupt)
        return self

    def __exit__(self, *exception: Any) -> None:
        if self._handler is not None:
            signal.signal(signal.SIGINT, self._handler)
        if self._bar is not None:
            self._bar.close()
