"""The sampling phase: batches of draws until enough of them are effective."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinv.sampling.batches import (
    Batches,
    Moments,
    batch_capacity,
    chance_rhat,
    merged,
    moments,
    required_ess,
    stored,
)
from jaxinv.sampling.chains import Lane
from jaxinv.sampling.ensemble import Ensemble
from jaxinv.sampling.streaming import histogram_layout
from jaxinv.statistics.marginals import Histogram
from jaxinv.statistics.summaries import Summary
from jaxinv.support.clock import Clock

CONVERGED_SHARE = 0.98
_MOST_DRAWS = 2**22
_PATIENCE = 4096


class Goal(NamedTuple):
    ess: float
    region: np.ndarray
    patient: bool
    """Whether to go on even when the goal is not in sight."""


def _next_batch(_: None, lane: Lane) -> Lane:
    return lane._replace(streams={name: s.next_batch() for name, s in lane.streams.items()})


def _thinned(name: str, _: None, lane: Lane) -> Lane:
    return lane._replace(streams=lane.streams | {name: lane.streams[name].thinned()})


@functools.cache
def _thinner(name: str) -> Callable:
    return functools.partial(_thinned, name)


class Run:
    def __init__(self, ensemble: Ensemble, goal: Goal) -> None:
        self.ensemble, self.goal = ensemble, goal
        self.capacity = batch_capacity(math.prod(ensemble.shape))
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
        """The ESS that was reached at each doubling of the run."""
        self.progress, self.shortfall = 0.0, "it has too few draws to be judged"

    def snapshot(self) -> Any:
        """A tree of everything that changes. Its leaves, given to `restore`, resume the run."""
        ensemble = self.ensemble
        lanes = ensemble.fleet.gather(lambda lane: lane, ensemble.lanes)
        counters = ensemble.time, self.draws, self.batch_size, self.full, self.strides
        return (
            ensemble.sampler.kernel,
            ensemble.frames,
            self.batches,
            lanes,
            counters,
            self.milestones,
        )

    def restore(self, leaves: list[np.ndarray]) -> None:
        ensemble = self.ensemble
        *shared, lanes, counters, self.milestones = jax.tree.unflatten(
            jax.tree.structure(self.snapshot()), leaves
        )
        kernel, ensemble.frames, self.batches = jax.tree.map(jnp.array, shared)
        ensemble.sampler = ensemble.sampler._replace(kernel=kernel)
        ensemble.lanes = ensemble.fleet.scatter(lanes)
        ensemble.time, self.draws, self.batch_size, self.full, self.strides = jax.tree.map(
            int, counters
        )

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
        lanes = self.ensemble.advance(steps, self.draws, self.strides)
        self.draws += steps
        return lanes

    def _store(self) -> None:
        ensemble = self.ensemble
        for name, batches in self.batches.items():
            parts = ensemble.fleet.gather(lambda lane: lane.streams[name][:2], ensemble.lanes)  # noqa: B023
            self.batches[name] = stored(batches, self.full, *parts)

    def _close_batch(self) -> None:
        self._store()
        self.ensemble.update(_next_batch)
        self.full += 1
        if self.full == self.capacity:
            self.batches = {name: merged(batches) for name, batches in self.batches.items()}
            self.full, self.batch_size = self.full // 2, 2 * self.batch_size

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

    def _judge(self, moments_of: Callable[[str], Moments]) -> float:
        """Sets `shortfall`, and returns the ESS of the slowest quantity that counts."""
        chains = self.ensemble.chains
        needed = required_ess(self.goal.ess, chains)
        limit = chance_rhat(needed, chains)
        slowest, self.shortfall = math.inf, ""
        for name in ["x", *(unknown.label for unknown in self.ensemble.sampler.tunable.unknowns)]:
            found = moments_of(name)
            ess, rhat = (
                a[self.goal.region] if name == "x" else a.ravel() for a in (found.ess, found.rhat)
            )
            if not ess.size:
                continue
            low = float(
                np.quantile(
                    ess, 1 - CONVERGED_SHARE, method="higher" if ess.size >= 50 else "lower"
                )
            )
            slowest = min(slowest, low)
            subject = "the slowest 2% of the unknowns have" if name == "x" else f"`{name}` has"
            if not low >= needed:
                self.shortfall = f"{subject} {low:.0f} of the {needed:.0f} effective draws needed"
            elif np.mean(rhat <= limit) < CONVERGED_SHARE:
                worst = np.quantile(rhat, CONVERGED_SHARE, method="higher")
                self.shortfall = (
                    f"the chains disagree: {subject} an R-hat of {worst:.2f}, above {limit:.2f}"
                )
        self.progress = slowest / needed
        return slowest

    def _hopeless(self, slowest: float) -> bool:
        doublings = self.draws.bit_length()
        self.milestones[doublings] = max(self.milestones[doublings], slowest)
        stalled = self.milestones[doublings] < 2 * self.milestones[max(doublings - 4, 0)]
        return not self.goal.patient and self.draws >= _PATIENCE and stalled

    def sample(self, clock: Clock, checkpoint: Callable[[], None]) -> str | None:
        """Runs until the goal is met, and returns None, or why it stopped before."""
        ensemble = self.ensemble
        counter = histogram_layout(math.prod(ensemble.shape))[1]
        most = min(_MOST_DRAWS, np.iinfo(counter).max // ensemble.chains)
        while True:
            if self._worth_judging():
                slowest = self._judge(self._moments)
                if not self.shortfall:
                    return None
                if self._hopeless(slowest) or self.draws + self.batch_size > most:
                    return f"it gave up after {self.draws} draws per chain, with no end in sight"
            checkpoint()
            clock.show("sampling", self.progress)
            # Two draws from each chain are the least that an estimate can be made from.
            steps = ensemble.plan(clock, (self.full + 1) * self.batch_size - self.draws) or int(
                self.draws < 2
            )
            if not steps:
                return clock.expired or "`max_seconds` ran out"
            clock.timed(self._advance, steps)
            if self.draws == (self.full + 1) * self.batch_size:
                self._close_batch()

    def summaries(self) -> dict[str, Summary]:
        """Ends the run, and frees its memory as it goes."""
        ensemble, fleet = self.ensemble, self.ensemble.fleet
        self._store()
        found = {name: self._moments(name) for name in self.batches}
        self.batches = {}
        if (earlier := self.shortfall) and self.full >= self.capacity // 2:
            self._judge(found.__getitem__)
            self.shortfall = self.shortfall or earlier
        summaries = {}
        for name, frame in ensemble.frames.items():
            origin, scale = map(np.asarray, frame)
            counts = fleet.total(lambda lane: lane.streams[name].counts, ensemble.lanes)  # noqa: B023
            least, most, kept = map(
                np.asarray,
                fleet.gather(lambda lane: _extremes_and_draws(lane.streams[name]), ensemble.lanes),  # noqa: B023
            )
            kept = kept[:, : self.draws // self.strides[name]].swapaxes(1, 2)
            std = scale * np.sqrt(found[name].variance)
            summaries[name] = Summary(
                mean=np.clip(origin + scale * found[name].mean, least.min(0), most.max(0)),
                std=std,
                mcse=std / np.sqrt(found[name].ess),
                ess=found[name].ess,
                rhat=found[name].rhat,
                marginals=Histogram(counts, origin, scale, least.min(0), most.max(0)),
                chains=kept.reshape(ensemble.chains, *kept.shape[2:]),
            )
        return summaries


def _extremes_and_draws(stream: Any) -> tuple:
    return stream.least, stream.most, stream.kept
