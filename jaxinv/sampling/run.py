"""The sampling phase: batches of draws until enough of them are effective."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinv.sampling.batches import Batches, Moments, batch_capacity, merged, moments, stored
from jaxinv.sampling.chains import Group
from jaxinv.sampling.ensemble import Ensemble
from jaxinv.sampling.streaming import Frame
from jaxinv.sampling.verdict import Verdict, judge, required_ess
from jaxinv.statistics.marginals import Histogram
from jaxinv.statistics.summaries import Summary
from jaxinv.support.clock import Clock

_MOST_DRAWS = 2**22
_PATIENCE = 4096
_REVIEWS = (64, 128, 256)
"""The only draws at which the kernel may change; after them it is one fixed Markov chain."""
_LAG = 10
"""At about this lag behind the usual element, longer trajectories begin to save time."""
_SHORT_COUNT = 2**16 - 1


class Goal(NamedTuple):
    ess: float
    region: dict[str, np.ndarray]
    patient: bool
    """Whether to go on even when the goal is not in sight."""


def _widened(_: None, group: Group) -> Group:
    return group._replace(streams={name: s.widened() for name, s in group.streams.items()})


def _thinned(name: str, _: None, group: Group) -> Group:
    return group._replace(streams=group.streams | {name: group.streams[name].thinned()})


@functools.cache
def _thinner(name: str) -> Callable:
    return functools.partial(_thinned, name)


class Run:
    def __init__(self, ensemble: Ensemble, goal: Goal) -> None:
        self.ensemble, self.goal = ensemble, goal
        self.capacity = batch_capacity(ensemble.size)
        self.batches = {
            name: Batches(
                jnp.zeros((self.capacity, ensemble.chains, *frame.origin.shape)),
                jnp.zeros(frame.origin.shape),
            )
            for name, frame in ensemble.frames.items()
        }
        self.draws, self.batch_size, self.full = 0, 1, 0
        self.strides = dict.fromkeys(ensemble.frames, 1)
        self.milestones = np.zeros(32)
        """The progress that was reached at each doubling of the run."""
        self.verdict = Verdict(0.0, "it has too few draws to be judged")

    def snapshot(self) -> Any:
        """A tree of everything that changes, beside the ensemble."""
        return self.batches, (self.draws, self.batch_size, self.full, self.strides, self.milestones)

    def restore(self, snapshot: Any) -> None:
        batches, (*counters, self.milestones) = snapshot
        self.batches = jax.tree.map(jnp.array, batches)
        self.draws, self.batch_size, self.full, self.strides = jax.tree.map(int, counters)

    def _room(self) -> dict[str, int]:
        """For each quantity with kept draws, the draws until its slots are full."""
        slots = self.ensemble.slots
        return {
            name: slots[name] * self.strides[name] - self.draws for name in slots if slots[name]
        }

    def _advance(self, steps: int) -> Any:
        for name, room in self._room().items():
            if room == 0:
                self.ensemble.update(_thinner(name))
                self.strides[name] *= 2
        steps = min([steps, *self._room().values()])
        if (
            self.draws * self.ensemble.chains
            <= _SHORT_COUNT
            < (self.draws + steps) * self.ensemble.chains
        ):
            self.ensemble.update(_widened)
        groups = self.ensemble.advance(steps, self.draws, self.strides)
        self.draws += steps
        return groups

    def _store(self) -> None:
        ensemble = self.ensemble
        for name, batches in self.batches.items():
            parts = ensemble.devices.gather(lambda group: group.streams[name][:2], ensemble.groups)  # noqa: B023
            self.batches[name] = stored(batches, self.full, *parts)

    def _close_batch(self) -> None:
        self._store()
        self.ensemble.next_batch()
        self.full += 1
        if self.full == self.capacity:
            self.batches = {name: merged(batches) for name, batches in self.batches.items()}
            self.full, self.batch_size = self.full // 2, 2 * self.batch_size
            if self.draws in _REVIEWS:
                self._favour_the_slowest()

    def _favour_the_slowest(self) -> None:
        """Warm-up suits the usual element. If a few lag far behind, longer trajectories help."""
        gibbs, draws = self.ensemble.gibbs, self.draws * self.ensemble.chains
        # Among local modes, the very slowest wait for a lucky momentum, which length cannot give.
        share, lag = (0.02, _LAG / 2) if gibbs.energy.has_local_modes else (0, _LAG)

        def lags(names: tuple[str, ...]) -> bool:
            ess = np.concatenate([self._moments(n).ess[self.goal.region[n]] for n in names])
            return bool(ess.size and lag * np.quantile(ess, share) < min(np.median(ess), draws / 2))

        pairs = zip(gibbs.kernels, gibbs.blocks, strict=True)
        self.ensemble.gibbs = gibbs.with_kernels(k.stretched(2) if lags(n) else k for k, n in pairs)

    def _moments(self, name: str) -> Moments:
        return jax.tree.map(
            np.asarray, moments(self.batches[name], self.full, self.batch_size, self.draws)
        )

    def _worth_judging(self) -> bool:
        """After each batch once there are draws enough for the goal; before, at each doubling."""
        chains, half = self.ensemble.chains, self.capacity // 2
        enough = self.draws * chains >= required_ess(self.goal.ess, chains)
        closed = self.draws == self.full * self.batch_size
        return closed and (self.full == half or (self.full > half and enough))

    def _all_moments(self) -> dict[str, Moments]:
        return {name: self._moments(name) for name in self.batches}

    def _judged(self, found: dict[str, Moments]) -> Verdict:
        # A function of x may well be constant, as an event that never happens is.
        functions = self.ensemble.sampler.functions
        counted = {
            name: np.asarray((each.variance != 0) | (name not in functions))
            for name, each in found.items()
        }
        return judge(found, counted | self.goal.region, self.goal.ess, self.ensemble.chains)

    def _hopeless(self) -> bool:
        doublings, progress = self.draws.bit_length(), self.verdict.progress
        self.milestones[doublings] = max(self.milestones[doublings], progress)
        stalled = bool(self.milestones[doublings] < 2 * self.milestones[max(doublings - 4, 0)])
        return progress < 0 or (not self.goal.patient and self.draws >= _PATIENCE and stalled)

    def sample(self, clock: Clock, checkpoint: Callable[[], None]) -> str | None:
        """Runs until the goal is met, and returns None, or why it stopped before."""
        ensemble = self.ensemble
        while True:
            if self._worth_judging():
                self.verdict = self._judged(self._all_moments())
                if not self.verdict.shortfall:
                    return None
                if self._hopeless() or self.draws + self.batch_size > _MOST_DRAWS:
                    return f"it gave up after {self.draws} draws per chain, with no end in sight"
            checkpoint()
            clock.show("sampling", self.verdict.progress)
            # Two draws from each chain are the least that an estimate can be made from.
            steps = ensemble.plan(clock, (self.full + 1) * self.batch_size - self.draws) or int(
                self.draws < 2
            )
            if not steps:
                return clock.expired or "`max_seconds` ran out"
            clock.timed(self._advance, steps)
            if self.draws == (self.full + 1) * self.batch_size:
                self._close_batch()

    def finish(self) -> tuple[dict[str, Summary], str]:
        """Ends the run: its summaries, and what it falls short of, counting all its draws."""
        self._store()
        found, shortfall = self._all_moments(), self.verdict.shortfall
        self.batches = {}
        if shortfall and self.full >= self.capacity // 2:
            shortfall = self._judged(found).shortfall or shortfall
        return {name: self._summary(name, found[name]) for name in found}, shortfall

    def _summary(self, name: str, found: Moments) -> Summary:
        ensemble, devices = self.ensemble, self.ensemble.devices

        def extremes_and_draws(group: Group) -> tuple:
            stream = group.streams[name]
            return stream.least, stream.most, stream.kept

        counts = devices.total(lambda group: group.streams[name].counts, ensemble.groups)
        least, most, kept = devices.gather(extremes_and_draws, ensemble.groups)
        filled = self.draws // self.strides[name]
        return summary_of(ensemble.frames[name], found, counts, least, most, kept, filled)


def summary_of(
    frame: Frame, found: Moments, counts: Any, least: Any, most: Any, kept: Any, filled: int
) -> Summary:
    """From one quantity's streams, all but `counts` stacked by group, with `filled` kept draws."""
    origin, scale = map(np.asarray, frame)
    least, most = np.asarray(least).min(0), np.asarray(most).max(0)
    kept = np.asarray(kept)[:, :filled].swapaxes(1, 2)
    std = scale * np.sqrt(found.variance)
    return Summary(
        mean=np.clip(origin + scale * found.mean, least, most),
        std=std,
        mcse=std / np.sqrt(found.ess),
        ess=found.ess,
        rhat=found.rhat,
        marginals=Histogram(counts, origin, scale, least, most),
        chains=kept.reshape(kept.shape[0] * kept.shape[1], *kept.shape[2:]),
    )
