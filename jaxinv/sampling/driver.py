"""Chooses a sampler, and takes it from its start through warm-up to the sampling phase."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array

from jaxinv.clock import Clock
from jaxinv.energy import Energy
from jaxinv.metrics import is_small
from jaxinv.sampling import local
from jaxinv.sampling.chains import Sampler
from jaxinv.sampling.ensemble import Ensemble
from jaxinv.sampling.hmc import Hamiltonian
from jaxinv.sampling.run import Goal, Run
from jaxinv.sampling.starts import dispersed, find_modes
from jaxinv.sampling.warmup import warm_up
from jaxinv.summaries import Summary

_TOLERATED_DIVERGENCES = 0.02


def choose_kernel(energy: Energy, method: str) -> type[Hamiltonian] | type[local.Local]:
    if method == "local" and not local.admits(energy):
        raise ValueError(
            "method='local' needs Gaussian noise on linear operators, and other terms that "
            "touch a few pixels each. Use method='auto'."
        )
    if method == "auto" and not is_small(energy) and local.admits(energy):
        method = "local"
    return local.Local if method == "local" else Hamiltonian


def generator(key: Array) -> np.random.Generator:
    """The host's source of starts and of the chains' own keys."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)).tolist())


class Request(NamedTuple):
    method: str
    chains: int
    keep: int
    target_ess: float
    region: np.ndarray
    functions: dict[str, Callable[[Array], Array]]


class Outcome(NamedTuple):
    summaries: dict[str, Summary]
    """Of `"x"`, of each unknown parameter, and of each of the request's functions."""
    method: str
    failure: str | None
    diagnostics: dict[str, float]


class Store(Protocol):
    """Keeps a run's progress."""

    def load(self) -> list[np.ndarray] | None:
        """The leaves of an earlier `Run.snapshot()` of this very run, if there is one."""

    def offer(self, snapshot: Callable[[], Any], final: bool) -> None:
        """A moment at which `snapshot()` may be saved; it must be if this is the last one."""


def _ensemble(
    energy: Energy, key: Array, start: Array, request: Request, clock: Clock | None
) -> tuple[Ensemble, dict[str, float]]:
    """Chains at their starts; without a clock, only a shell for a checkpoint to fill."""
    rng = generator(key)
    given = {unknown.label: float(unknown.typical) for unknown in energy.unknowns}  # type: ignore[arg-type]
    fixed = jax.jit(Energy.given)(energy, given) if given else energy
    build = choose_kernel(fixed, request.method).build
    if clock is None:
        modes, starts = [start], np.broadcast_to(start, (request.chains, *start.shape))
    else:
        with clock.share(0.25):
            modes = find_modes(fixed, start, request.chains, rng, clock)
        starts = dispersed(fixed, modes, request.chains, rng)
    tunable = energy.only(lambda term: term.unknown is not None)
    sampler = Sampler(build(energy, given, modes[0]), tunable, request.functions)
    return Ensemble(sampler, starts, given, request.keep, rng), given


def sample(
    energy: Energy,
    key: Array,
    start: Array,
    request: Request,
    clock: Clock,
    store: Store | None = None,
) -> Outcome:
    saved = store.load() if store else None
    ensemble, given = _ensemble(energy, key, start, request, clock if saved is None else None)
    warm = True
    if saved is None:
        with clock.share(0.6):
            warm = warm_up(ensemble, energy, given, request.region, clock)
    run = Run(ensemble, Goal(request.target_ess, request.region, patient=clock.deadline < math.inf))
    if saved is not None:
        run.restore(saved)
    if (
        not warm
    ):  # an unbroken run would have warmed up for longer, so this one is not to be resumed
        store = None
    stop = run.sample(clock, lambda: store.offer(run.snapshot, False) if store else None)
    if store:
        store.offer(run.snapshot, True)
    kernel, draws = ensemble.sampler.kernel, run.draws * ensemble.chains
    accepted, divergences = ensemble.tallies()
    failure = stop and f"{stop}; {run.shortfall}"
    if not failure and divergences > _TOLERATED_DIVERGENCES * draws:
        failure = (
            f"{divergences / draws:.0%} of the trajectories diverged, so the chains may be missing "
            "a narrow part of the posterior. A non-centred parametrisation usually cures this"
        )
    diagnostics = {
        "draws": draws,
        "warmup": (ensemble.time - run.draws) * ensemble.chains,
        "steps": kernel.steps,
        "acceptance": accepted / draws,
        "divergences": divergences,
    }
    return Outcome(
        run.summaries(), kernel.name, failure, {k: float(v) for k, v in diagnostics.items()}
    )
