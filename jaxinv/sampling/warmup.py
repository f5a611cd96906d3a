"""Tunes the kernels in windows of growing length, until the chains and the tuning stand still.

Draws stay on the device. The host sees acceptances, parameters and a few watched elements.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.layout import Layout
from jaxinv.sampling import chains, parameter_tuning
from jaxinv.sampling.chains import Group, jitter
from jaxinv.sampling.ensemble import Ensemble
from jaxinv.sampling.gibbs import Gibbs, built
from jaxinv.sampling.kernel import retuned
from jaxinv.sampling.transport import given_at
from jaxinv.support.clock import Clock

_WATCHED = 8192
"""How many elements of each block, at most, the trajectory length is judged on."""
_REMEMBERED = 2**22
"""How many values, at most, a refit learns from."""
_FORGIVING_TURNS = 8
_DESCENT_TURNS, _MOST_DESCENTS = 3, 40
_ARRIVED = 5.0
"""A window that takes no parameter this many sds further is no longer a descent."""
_STALE = 0.3
"""Kernels are built anew once a parameter's logarithm is this far from what they were built for."""


class _Window(NamedTuple):
    """What a window has seen so far. Each array has a first axis that runs over time."""

    watched: dict[str, np.ndarray]
    """Some elements, shaped (times, chains, elements), from before the first transition."""
    t: np.ndarray
    """The parameters' coordinates, likewise."""
    tallies: np.ndarray


class _Plan(NamedTuple):
    """What is carried from one window to the next."""

    descents: int
    """The windows in which parameters may yet descend without a test; 0 once they have."""
    number: int
    turns: int
    forgive: bool
    spread: float
    built_for: np.ndarray


def _glimpse(shared: tuple[Gibbs, dict[str, Array]], group: Group) -> _Window:
    gibbs, places = shared
    blocks = gibbs.energy.layout.split(jax.vmap(gibbs.position)(group.chains))
    count, parameters = len(group.keys), group.chains.parameters
    watched = {name: blocks[name].reshape(count, -1)[:, places[name]] for name in places}
    t = jnp.zeros((count, 0)) if parameters is None else parameters.t
    return _Window(watched, t, group.tallies)  # type: ignore[arg-type]


@jax.jit(static_argnums=(0, 3))
def _mean_and_draws(
    layout: Layout, frames: dict, recent: dict, count: int, draws: int
) -> tuple[Array, list[Array]]:
    """The first chains' present draws, and the recent mean of the others, if there are any."""

    def mean(name: str) -> Array:
        values, sums, _ = recent[name]
        frame = frames[name]
        means = (values + draws * frame.origin + frame.scale * sums) / (draws + 1)
        others = means[min(count, len(means) - 1) :]
        return functools.reduce(jnp.add, others) / len(others)

    present = [layout.join(recent[name][0][k] for name in layout.names) for k in range(count)]
    return layout.join(map(mean, layout.names)), present


def _spread(watched: np.ndarray) -> np.ndarray:
    """Each element's variance: between the chains, which holds even if they move slowly."""
    late = watched[len(watched) // 2 :].astype(float)
    return late.var(1, ddof=1).mean(0) if watched.shape[1] > 1 else late.var((0, 1))


def _stretch(watched: np.ndarray, jitters: np.ndarray, target: float) -> float:
    """By how much to lengthen trajectories for successive draws to have the target correlation."""
    spread = _spread(watched)
    jumps = np.diff(watched.astype(float), axis=0) ** 2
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


class WarmUp:
    def __init__(self, ensemble: Ensemble, region: dict[str, np.ndarray]) -> None:
        self.ensemble, self.places = ensemble, {}
        for name, mask in region.items():
            places = np.flatnonzero(mask | ~mask.any()).astype(np.int32)
            self.places[name] = places[:: -(-places.size // _WATCHED)]
        shortest = max(kernel.shortest_window for kernel in ensemble.gibbs.kernels)
        longest = max(kernel.longest_first_window for kernel in ensemble.gibbs.kernels)
        turns = int(np.clip(1200 / math.sqrt(ensemble.size), shortest, longest))
        self._begin_window()
        t = self.window.t[0]
        self.plan = _Plan(_MOST_DESCENTS * bool(t.size), 1, turns, True, math.inf, 0 * t[0])

    def snapshot(self) -> Any:
        """A tree of everything that changes, beside the ensemble."""
        now = self.ensemble.by_chain(chains.observe)
        stacked = jax.tree.map(lambda *rows: np.stack(rows)[1:], now, *self.observations)
        return self.plan, (self.window, stacked)

    def restore(self, snapshot: Any) -> None:
        plan, (self.window, stacked) = snapshot
        self.plan = _Plan(*(number.item() for number in plan[:-1]), plan[-1])  # type: ignore[call-arg]
        times = range(max(map(len, jax.tree.leaves(stacked)), default=0))
        self.observations = [jax.tree.map(lambda rows: rows[k], stacked) for k in times]  # noqa: B023

    def _look(self) -> _Window:
        ensemble = self.ensemble
        seen = ensemble.devices.map(_glimpse, (ensemble.gibbs, self.places), ensemble.groups)
        watched, t, tallies = jax.device_get(ensemble.devices.gather(lambda each: each, seen))
        watched, t = jax.tree.map(lambda a: np.concatenate(a)[None], (watched, t))
        return _Window(watched, t, tallies.sum(0, dtype=float)[None] / ensemble.chains)

    def _begin_window(self) -> None:
        self.window, self.observations = self._look(), []

    @property
    def _turn(self) -> int:
        return len(self.window.t) - 1

    @property
    def _turns(self) -> int:
        return _DESCENT_TURNS if self.plan.descents else self.plan.turns

    @property
    def _batch(self) -> int:
        """The draws in the streams' present batch, which begins again in mid-window."""
        return self._turn - self._turns // 2 * (self._turn > self._turns // 2)

    @property
    def _acceptances(self) -> np.ndarray:
        return np.diff(self.window.tallies[:, :-1], axis=0)

    def _pace(self) -> None:
        gibbs, plan, turn = self.ensemble.gibbs, self.plan, self._turn
        forgiving = 0.05 / 3**turn if plan.forgive and turn < _FORGIVING_TURNS else 0.0
        agility = 0.9 / plan.number**0.8 * min(1, 3 / (1 + 6 * turn / self._turns))
        last = self._acceptances[-1] if turn else [None] * len(gibbs.kernels)
        pairs = zip(gibbs.kernels, last, strict=False)
        gibbs = gibbs.with_kernels(kernel.paced(own, agility, forgiving) for kernel, own in pairs)
        if turn and (moves := gibbs.parameter_kernel) and plan.descents < _MOST_DESCENTS:
            gibbs = retuned(
                gibbs, parameter_kernel=moves.paced(self._acceptances[-1, -2:], agility)
            )
        self.ensemble.gibbs = gibbs

    def _take_turn(self) -> None:
        ensemble, turn, turns = self.ensemble, self._turn, self._turns
        if not ensemble.time:
            ensemble.reframe(0)
        self._pace()
        if turn == turns // 2:
            ensemble.next_batch()
        ensemble.advance(1)
        self.window = jax.tree.map(lambda *rows: np.concatenate(rows), self.window, self._look())
        depth = max(_REMEMBERED // (ensemble.size * ensemble.chains), 3 - (ensemble.size > 2**21))
        wanted = max(kernel.observed_draws for kernel in ensemble.gibbs.kernels)
        depth = min(depth, turns, -(-wanted // ensemble.chains))
        spacing, left = max(turns // (2 * depth), 1), turns - 1 - turn
        if left % spacing == 0 and left < depth * spacing and not self.plan.descents:
            self.observations.append(ensemble.by_chain(chains.observe))

    def _close_window(self) -> None:
        gibbs = self.ensemble.gibbs
        self.ensemble.gibbs = gibbs.with_kernels(k.paced(None, 0, 0) for k in gibbs.kernels)

    def _release_parameters(self, **changes: Any) -> None:
        gibbs = self.ensemble.gibbs
        if kernel := gibbs.parameter_kernel:
            turns = parameter_tuning.turns(kernel, self.ensemble.size)
            self.ensemble.gibbs = retuned(
                gibbs, parameter_kernel=retuned(kernel, turns=turns, **changes)
            )

    def _tune_parameters(self, rebuild_for: np.ndarray | None = None) -> None:
        ensemble, gibbs = self.ensemble, self.ensemble.gibbs
        if gibbs.parameter_kernel is None:
            return
        count = parameter_tuning.draws_needed(ensemble.size, ensemble.chains)
        mean, x = _mean_and_draws(
            ensemble.layout, ensemble.frames, ensemble.recent(), count, self._batch
        )
        kernel = parameter_tuning.tuned(
            gibbs.parameter_kernel, gibbs.energy, x, self.window.t[-1], mean
        )
        ensemble.gibbs = gibbs = retuned(gibbs, parameter_kernel=kernel)
        if rebuild_for is not None:
            kinds = list(zip(gibbs.blocks, map(type, gibbs.kernels), strict=True))
            typical = given_at(gibbs.energy, kernel.parameters, rebuild_for)
            kernels = built(kinds, gibbs.energy, typical, mean)
            ensemble.hand_over(gibbs.with_kernels(kernels))
            self.plan = self.plan._replace(built_for=rebuild_for)

    def _is_stale(self, t: np.ndarray) -> bool:
        """A wide posterior's own wandering is no reason to build anew."""
        wandering = 0 if self.plan.descents else self.window.t.std((0, 1))
        return bool(np.any(np.abs(t - self.plan.built_for) > _STALE + wandering))

    def _distances(self, moves: np.ndarray) -> np.ndarray:
        """The root mean square of each move of the parameters, in their conditional sds."""
        kernel = self.ensemble.gibbs.parameter_kernel
        assert kernel is not None
        whitened = moves @ np.linalg.inv(np.asarray(kernel.factors, float)[0]).T
        return np.sqrt(np.mean(whitened**2, -1))

    def _drifting(self) -> bool:
        """Whether the parameters of all chains move the same way, or of one far and straight."""
        if not (t := self.window.t).size:
            return False
        net, path = self._distances(t[-1] - t[0]), self._distances(np.diff(t, axis=0)).sum(0)
        shifts = t[-len(t) // 3 :].mean(0) - t[: len(t) // 3 + 1].mean(0)
        together = abs(shifts.mean(0)) > 2 * np.maximum(shifts.std(0), t.std(1).mean(0) / 2)
        return bool(together.mean() > 0.2 or np.any(net > np.maximum(0.8 * path, 2 * _ARRIVED)))

    def _descend(self) -> None:
        """After a window of the descent."""
        if self.plan.descents == _MOST_DESCENTS:  # the parameters have waited for x to settle
            self.plan = self.plan._replace(descents=_MOST_DESCENTS - 1)
            self._tune_parameters()
            self._release_parameters()
            return
        t, blocked = self.window.t.mean(1), self._acceptances[:, -2].mean() < 0.3
        arrived = (
            self._distances(self.window.t[-1] - self.window.t[0]).max() < _ARRIVED and not blocked
        )
        self.plan = self.plan._replace(descents=0 if arrived else self.plan.descents - 1)
        if self._is_stale(t[-1]) or blocked or not self.plan.descents:
            self._tune_parameters(t[-1] if self._is_stale(t[-1]) else None)
        if not self.plan.descents:
            self._release_parameters(reach=0.0)

    def _retune(self) -> bool:
        """Learn from a whole window, and say whether all stands still."""
        ensemble, window, plan, gibbs = self.ensemble, self.window, self.plan, self.ensemble.gibbs
        jitters = jitter(np.arange(ensemble.time - plan.turns, ensemble.time))
        stretches = [
            kernel.bounded(
                max(_stretch(window.watched[n], jitters, kernel.correlation) for n in names)
            )
            for kernel, names in zip(gibbs.kernels, gibbs.blocks, strict=True)
        ]
        watched = np.concatenate(list(window.watched.values()), -1)
        spread = float(np.log(_spread(watched) + 1e-300).mean())
        acceptances, moves = self._acceptances[plan.turns // 2 :].mean(0), gibbs.parameter_kernel
        still = (
            abs(spread - plan.spread) < 0.05 + 2 / math.sqrt(watched[0].size)
            and all(0.7 < stretch < 1.4 for stretch in stretches)
            and all(k.on_target(own) for k, own in zip(gibbs.kernels, acceptances, strict=False))
            and (moves is None or moves.on_target(acceptances[-2:]))
            and not self._drifting()
        )
        kernels = [
            k.stretched(stretch) for k, stretch in zip(gibbs.kernels, stretches, strict=True)
        ]
        ensemble.gibbs = gibbs.with_kernels(kernels)
        fewest = 5 if ensemble.size <= 1024 else 3
        most = max(kernel.most_windows for kernel in kernels)
        if (still and plan.number >= fewest) or plan.number == most:
            return True
        t = window.t[plan.turns // 2 :].mean((0, 1))
        # Late windows rebuild nothing, or the run could begin with an untuned kernel.
        stale = self._is_stale(t) and plan.number < most - 2
        if not stale:
            seen = (
                zip(*self.observations, strict=True) if self.observations else [()] * len(kernels)
            )
            ensemble.gibbs = gibbs.with_kernels(
                k.refitted(own) for k, own in zip(kernels, seen, strict=True)
            )
        if stale or (moves and (moves.is_laboured or not moves.on_target(acceptances[-2:]))):
            self._tune_parameters(t if stale else None)
        turns = math.ceil(1.25 * plan.turns)
        self.plan = self.plan._replace(
            number=plan.number + 1, turns=turns, forgive=stale, spread=spread
        )
        return False

    def run(self, clock: Clock, checkpoint: Callable[[bool], None]) -> bool:
        """Leaves the ensemble tuned, with empty streams, and says whether it had time enough."""
        finished = False
        while not finished and self.ensemble.plan(clock, 1):
            clock.show("warm-up", 0)
            checkpoint(False)
            self._take_turn()
            if self._turn == self._turns:
                self._close_window()
                draws, review = self._batch, self._descend if self.plan.descents else self._retune
                finished = bool(review())
                self.ensemble.reframe(draws)
                self._begin_window()
        if not finished:
            checkpoint(True)
            self._close_window()
            self.ensemble.reframe(self._batch)
            self._release_parameters(reach=0.0)
        self.ensemble.forget()
        return finished
