"""Tunes the kernel in windows of growing length, until the chains and the tuning stand still."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinv.energy.terms import Energy
from jaxinv.sampling.chains import jitter
from jaxinv.sampling.ensemble import Ensemble
from jaxinv.sampling.kernel import Kernel
from jaxinv.sampling.streaming import Frame
from jaxinv.support.clock import Clock

_MOST_WINDOWS = 14
_WATCHED = 8192
"""How many unknowns, at most, the trajectory length is judged on."""
_REMEMBERED = 2**22
"""How many values, at most, a refit learns from."""
_FORGIVING_TURNS = 8


class _Window(NamedTuple):
    """What a window has seen so far. Each array has a first axis that runs over time."""

    watched: np.ndarray
    """Some unknowns, shaped (times, chains, unknowns), from before the first transition."""
    acceptances: np.ndarray
    logs: dict[str, np.ndarray]
    """Logarithms of the hyperparameters."""
    recent: dict[str, np.ndarray]
    """All quantities, at a few of the latest times."""
    observations: tuple[np.ndarray, ...]


class _Plan(NamedTuple):
    """What is carried from one window to the next."""

    number: int
    turns: int
    forgive: bool
    spread: float
    given: dict[str, float]
    """The hyperparameters for which the kernel was built."""


def _appended(rows: Any, row: Any, most: int = 0) -> Any:
    return jax.tree.map(lambda old, new: np.concatenate([old, [new]])[-most:], rows, row)


def _frame(values: np.ndarray) -> Frame:
    rows = values.reshape(-1, *values.shape[2:])
    origin, scale = rows.mean(0, dtype=float), rows.std(0, dtype=float)
    if len(rows) < 64 and scale.ndim:  # few draws can make one pixel look far too narrow
        scale = np.maximum(scale, np.minimum(np.median(scale) / 2, 8 * scale))
    scale = np.where(scale > 0, scale, np.where(origin == 0, 1, np.abs(origin) * 1e-3))
    return Frame(*(jnp.asarray(np.asarray(part, rows.dtype)) for part in (origin, scale)))


def _spread(watched: np.ndarray) -> np.ndarray:
    """Each unknown's variance: between the chains, which holds even if they move slowly."""
    late = watched[len(watched) // 2 :].astype(float)
    return late.var(1, ddof=1).mean(0) if watched.shape[1] > 1 else late.var((0, 1))


def _stretch(window: _Window, jitters: np.ndarray, target: float) -> float:
    """By how much to lengthen trajectories for successive draws to have the target correlation."""
    spread = _spread(window.watched)
    jumps = np.diff(window.watched.astype(float), axis=0) ** 2
    # Parameters have units of their own; pixels share theirs, and the widest matter most.
    units = spread + 1e-300 if spread.size <= 128 else np.full(spread.size, spread.mean() + 1e-300)
    distances = (jumps / units).mean(-1) / 2
    moved = distances > 0
    if moved.sum() < 4:
        return 1
    correlation = np.clip(1 - distances[moved].mean(), -0.9, 0.999)
    stretch = float(np.clip(math.acos(target) / math.acos(correlation), 0.5, 2.5))
    # Once a longer trajectory no longer goes further, what is left is not for length to cure.
    long = (jitters > 0.5)[:, None]
    if stretch > 1 and (moved & long).sum() > 1 and (moved & ~long).sum() > 1:
        far, near = distances[moved & long], distances[moved & ~long]
        error = math.hypot(far.std() / far.size**0.5, near.std() / near.size**0.5)
        if far.mean() + error < 1.35 * near.mean():
            return 1
    return stretch


def _drifting(logs: np.ndarray) -> bool:
    """Whether a hyperparameter's chains all still move the same way."""
    shifts = logs[-len(logs) // 3 :].mean(0) - logs[: len(logs) // 3 + 1].mean(0)
    return bool(abs(shifts.mean()) > 2 * max(shifts.std(), logs.std(1).mean() / 2))


class WarmUp:
    def __init__(self, ensemble: Ensemble, energy: Energy, region: np.ndarray) -> None:
        self.ensemble, self.energy = ensemble, energy
        places = np.flatnonzero(region | ~region.any())
        self.watch = places[np.linspace(0, places.size - 1, min(places.size, _WATCHED)).astype(int)]
        turns = int(np.clip(1200 / math.sqrt(energy.size), self.kernel.shortest_window, 50))
        given = {unknown.label: 1.0 for unknown in energy.unknowns}
        self.plan = _Plan(1, turns, True, math.inf, given)
        self.window = self._new_window()

    @property
    def kernel(self) -> Kernel:
        return self.ensemble.sampler.kernel

    @kernel.setter
    def kernel(self, kernel: Kernel) -> None:
        self.ensemble.sampler = self.ensemble.sampler._replace(kernel=kernel)

    def snapshot(self) -> Any:
        """A tree of everything that changes, beside the ensemble."""
        return self.plan, self.window

    def restore(self, snapshot: Any) -> None:
        plan, self.window = snapshot
        self.plan = jax.tree.map(lambda number: number.item(), plan)

    def _watched(self, quantities: dict[str, np.ndarray]) -> np.ndarray:
        return quantities["x"].reshape(self.ensemble.chains, -1)[:, self.watch]

    def _new_window(self) -> _Window:
        now = self.ensemble.quantities()
        return _Window(
            self._watched(now)[None],
            np.zeros(0),
            {name: now[name][None][:0] for name in self.plan.given},
            {name: values[None] for name, values in now.items()},
            tuple(values[None][:0] for values in self.ensemble.observations()),
        )

    def _take_turn(self) -> None:
        ensemble, window, plan = self.ensemble, self.window, self.plan
        turn, size = len(window.acceptances), self.energy.size
        forgiving = 0.05 / 3**turn if plan.forgive and turn < _FORGIVING_TURNS else 0.0
        agility = 0.9 / plan.number**0.8 * min(1, 3 / (1 + 6 * turn / plan.turns))
        last = float(window.acceptances[-1]) if turn else None
        self.kernel = self.kernel.paced(last, agility, forgiving)
        before = ensemble.tallies()[0]
        ensemble.advance(1)
        now = ensemble.quantities()
        window = window._replace(
            watched=_appended(window.watched, self._watched(now)),
            acceptances=_appended(
                window.acceptances, (ensemble.tallies()[0] - before) / ensemble.chains
            ),
            logs=_appended(window.logs, {name: np.log(now[name]) for name in plan.given}),
        )
        depth = max(_REMEMBERED // (size * ensemble.chains), 2 if size > 2**21 else 3)
        depth = min(depth, plan.turns)
        spacing, left = max(plan.turns // (2 * depth), 1), plan.turns - 1 - turn
        if left % spacing == 0 and left < depth * spacing:
            window = window._replace(
                recent=_appended(window.recent, now, depth),
                observations=_appended(window.observations, ensemble.observations()),
            )
        self.window = window

    def _close_window(self) -> None:
        self.kernel = self.kernel.paced(None, 0, 0)
        self.ensemble.frames = {name: _frame(rows) for name, rows in self.window.recent.items()}

    def _retune(self) -> bool:
        """Learn from a whole window, and say whether all stands still."""
        ensemble, window, plan, kernel = self.ensemble, self.window, self.plan, self.kernel
        jitters = jitter(np.arange(ensemble.time - plan.turns, ensemble.time))
        stretch = kernel.bounded(_stretch(window, jitters, kernel.correlation))
        spread = float(np.log(_spread(window.watched) + 1e-300).mean())
        still = (
            abs(spread - plan.spread) < 0.05 + 2 / math.sqrt(self.watch.size * ensemble.chains)
            and 0.7 < stretch < 1.4
            and kernel.on_target(float(window.acceptances[plan.turns // 2 :].mean()))
            and not any(map(_drifting, window.logs.values()))
        )
        self.kernel = kernel.stretched(stretch)
        fewest = 5 if self.energy.size <= 1024 else 3
        if (still and plan.number >= fewest) or plan.number == _MOST_WINDOWS:
            return True
        latest = {name: float(np.exp(logs[-1].mean())) for name, logs in window.logs.items()}
        moved = any(abs(math.log(latest[name] / plan.given[name])) > 0.3 for name in latest)
        if moved:
            values = ensemble.quantities()
            self.kernel = type(kernel).build(self.energy, latest, ensemble.frames["x"].origin)
            ensemble.restart(values["x"], {name: values[name] for name in latest})
        else:
            self.kernel = self.kernel.refitted(window.observations)
        given = latest if moved else plan.given
        self.plan = _Plan(plan.number + 1, math.ceil(1.25 * plan.turns), moved, spread, given)
        self.window = self._new_window()
        return False

    def run(self, clock: Clock, checkpoint: Callable[[bool], None]) -> bool:
        """Leaves the ensemble tuned, with empty streams, and says whether it had time enough."""
        finished = False
        while not finished and self.ensemble.plan(clock, 1):
            clock.show("warm-up", 0)
            checkpoint(False)
            self._take_turn()
            if len(self.window.acceptances) == self.plan.turns:
                self._close_window()
                finished = self._retune()
        if not finished:
            checkpoint(True)
            self._close_window()
        self.ensemble.forget()
        return finished
