"""Tunes the kernel in windows of growing length, until the chains and the tuning stand still."""

import math
from collections import deque
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxinv.model.energy import Energy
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
    watched: np.ndarray
    """Some unknowns, shaped (times, chains, unknowns)."""
    jitters: np.ndarray
    observations: tuple[np.ndarray, ...]
    logs: dict[str, np.ndarray]
    """Logarithms of the hyperparameters, shaped (times, chains)."""
    frames: dict[str, Frame]
    acceptance: float


def _set_kernel(ensemble: Ensemble, kernel: Kernel) -> None:
    ensemble.sampler = ensemble.sampler._replace(kernel=kernel)


def _frame(values: list[np.ndarray]) -> Frame:
    rows = np.concatenate(values)
    origin, scale = rows.mean(0), rows.std(0)
    if len(rows) < 64 and scale.ndim:  # few draws can make one pixel look far too narrow
        scale = np.maximum(scale, np.median(scale) / 2)
    fallback = np.where(origin == 0, 1, np.abs(origin) * 1e-3)
    return Frame(
        jnp.asarray(origin), jnp.asarray(np.where(scale > 0, scale, fallback).astype(rows.dtype))
    )


def _run_window(
    ensemble: Ensemble, turns: int, watch: np.ndarray, agility: float, forgive: bool, clock: Clock
) -> _Window:
    size = math.prod(ensemble.shape)
    depth = min(max(_REMEMBERED // (size * ensemble.chains), 2 if size > 2**21 else 3), turns)
    spacing = max(turns // (2 * depth), 1)
    recent: deque[dict[str, np.ndarray]] = deque([ensemble.quantities()], depth)
    watched = [recent[0]["x"].reshape(ensemble.chains, -1)[:, watch]]
    acceptances: list[float] = []
    observations, logs, start = [], [], ensemble.time
    accepted = ensemble.tallies()[0]
    for turn in range(turns):
        kernel = ensemble.sampler.kernel
        forgiving = 0.05 / 3**turn if forgive and turn < _FORGIVING_TURNS else 0.0
        if not ensemble.plan(clock, 1):
            break
        acceptance = acceptances[-1] if acceptances else None
        _set_kernel(
            ensemble,
            kernel.paced(acceptance, agility * min(1, 3 / (1 + 6 * turn / turns)), forgiving),
        )
        ensemble.advance(1)
        before, accepted = accepted, ensemble.tallies()[0]
        acceptances.append((accepted - before) / ensemble.chains)
        latest = ensemble.quantities()
        watched.append(latest["x"].reshape(ensemble.chains, -1)[:, watch])
        logs.append({u.label: np.log(latest[u.label]) for u in ensemble.sampler.tunable.unknowns})
        left = turns - 1 - turn
        if left % spacing == 0 and left < depth * spacing:
            recent.append(latest)
            observations.append(ensemble.observations())
    _set_kernel(ensemble, ensemble.sampler.kernel.paced(None, 0, 0))
    return _Window(
        np.stack(watched),
        jitter(np.arange(start, ensemble.time)),
        tuple(map(np.stack, zip(*observations, strict=True))),
        {name: np.stack([row[name] for row in logs]) for name in (logs[0] if logs else ())},
        {name: _frame([values[name] for values in recent]) for name in recent[0]},
        float(np.mean(acceptances[len(acceptances) // 2 :] or 0)),
    )


def _spread(watched: np.ndarray) -> np.ndarray:
    """Each unknown's variance: between the chains, which holds even if they move slowly."""
    late = watched[len(watched) // 2 :].astype(float)
    return late.var(1, ddof=1).mean(0) if watched.shape[1] > 1 else late.var((0, 1))


def _stretch(window: _Window, target: float) -> float:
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
    long = (window.jitters > 0.5)[:, None]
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


def warm_up(
    ensemble: Ensemble, energy: Energy, given: dict[str, float], region: np.ndarray, clock: Clock
) -> bool:
    """Leaves the ensemble tuned, with empty streams. Returns whether it had the time it needed."""
    places = np.flatnonzero(region | ~region.any())
    watch = places[np.linspace(0, places.size - 1, min(places.size, _WATCHED)).astype(int)]
    turns = int(np.clip(1200 / math.sqrt(energy.size), ensemble.sampler.kernel.shortest_window, 50))
    fewest = 5 if energy.size <= 1024 else 3
    calm, forgive, spread, finished = 0, True, math.inf, True
    for count in range(1, _MOST_WINDOWS + 1):
        clock.show("warm-up", 0)
        window = _run_window(ensemble, turns, watch, 0.9 / count**0.8, forgive, clock)
        ensemble.frames, kernel, forgive = window.frames, ensemble.sampler.kernel, False
        if len(window.jitters) < turns:
            finished = False
            break
        stretch = _stretch(window, kernel.correlation)
        stretch = min(stretch, kernel.longest / kernel.steps)
        earlier, spread = spread, float(np.log(_spread(window.watched) + 1e-300).mean())
        still = (
            abs(spread - earlier) < 0.05 + 2 / math.sqrt(watch.size * ensemble.chains)
            and 0.7 < stretch < 1.4
            and kernel.on_target(window.acceptance)
            and not any(map(_drifting, window.logs.values()))
        )
        calm = calm + 1 if still else 0
        _set_kernel(ensemble, kernel.replace(length=float(kernel.length) * stretch))
        if (calm and count >= fewest) or count == _MOST_WINDOWS:
            break
        latest = {name: float(np.exp(logs[-1].mean())) for name, logs in window.logs.items()}
        if any(abs(math.log(latest[name] / given[name])) > 0.3 for name in given):
            given, values, forgive = latest, ensemble.quantities(), True
            _set_kernel(ensemble, type(kernel).build(energy, given, window.frames["x"].origin))
            ensemble.restart(values["x"], {name: values[name] for name in given})
        else:
            _set_kernel(ensemble, ensemble.sampler.kernel.refitted(window.observations))
        turns = math.ceil(1.25 * turns)
    ensemble.forget()
    return finished
