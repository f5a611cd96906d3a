"""Chooses a sampler, and takes it from its start through warm-up to the sampling phase."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array

from jaxinv.model.energy import Energy
from jaxinv.model.memory import require_memory, working_values
from jaxinv.model.metrics import fourier_gain, is_small
from jaxinv.sampling import local
from jaxinv.sampling.batches import batch_capacity
from jaxinv.sampling.chains import Sampler
from jaxinv.sampling.ensemble import Ensemble
from jaxinv.sampling.fleet import make_fleet
from jaxinv.sampling.hmc import Hamiltonian
from jaxinv.sampling.kernel import Kernel
from jaxinv.sampling.run import Goal, Run
from jaxinv.sampling.starts import dispersed, find_modes
from jaxinv.sampling.streaming import histogram_layout
from jaxinv.sampling.warmup import warm_up
from jaxinv.statistics.summaries import Summary
from jaxinv.support.clock import Clock

_TOLERATED_DIVERGENCES = 0.02
_SECONDS_TO_FINISH = 0.6
_SECONDS_TO_FINISH_EACH = 4e-7


def _local_is_faster(energy: Energy, start: Array) -> bool:
    """Compares steps per draw: the local sampler's grow with the conditioning, HMC's with size."""
    if is_small(energy):
        return False
    gain = np.asarray(fourier_gain(energy, start))
    smooth = all(term.potential.smooth for term in energy.terms)
    return np.median(gain) / gain.min() < 4 * energy.size ** (1 / 4 if smooth else 1 / 3)


def choose_kernel(energy: Energy, start: Array, method: str) -> type[Kernel]:
    if method == "local" and not local.admits(energy):
        raise ValueError(
            "method='local' needs Gaussian noise on linear operators, and other terms that "
            "touch a few pixels each. Use method='auto'."
        )
    if method == "auto" and local.admits(energy) and _local_is_faster(energy, start):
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
    build = choose_kernel(fixed, start, request.method).build
    if clock is None:
        modes, starts = [start], np.broadcast_to(start, (request.chains, *start.shape))
    else:
        with clock.share(0.25):
            modes = find_modes(fixed, start, request.chains, rng, clock)
        starts = dispersed(fixed, modes, request.chains, rng)
    tunable = energy.only(lambda term: term.unknown is not None)
    sampler = Sampler(build(energy, given, modes[0]), tunable, request.functions)
    return Ensemble(sampler, starts, given, request.keep, rng), given


def _values_held(energy: Energy, request: Request) -> float:
    bins, counter = histogram_layout(energy.size)
    lanes = make_fleet(request.chains, energy.size).lanes
    per_chain = working_values(energy) / 2 + (batch_capacity(energy.size) + 2) * energy.size
    histograms = lanes * energy.size * bins * counter.itemsize / 4
    held = request.chains * per_chain + histograms + 2 * request.keep * energy.size
    return held if jax.default_backend() == "cpu" else held / lanes


def sample(
    energy: Energy,
    key: Array,
    start: Array,
    request: Request,
    clock: Clock,
    store: Store | None = None,
) -> Outcome:
    require_memory(
        _values_held(energy, request), "Use fewer `chains`, a smaller `keep` or a coarser grid."
    )
    saved = store.load() if store else None
    ensemble, given = _ensemble(energy, key, start, request, clock if saved is None else None)
    warm = True
    if saved is None:
        with clock.share(0.6):
            warm = warm_up(ensemble, energy, given, request.region, clock)
    run = Run(ensemble, Goal(request.target_ess, request.region, patient=clock.deadline < math.inf))
    if saved is not None:
        run.restore(saved)
    if not warm:  # an unbroken run would have warmed up for longer, so this one cannot resume
        store = None
    started = clock.elapsed
    gathered = ensemble.fleet.lanes * energy.size
    with clock.reserving(_SECONDS_TO_FINISH + _SECONDS_TO_FINISH_EACH * gathered):
        stop = run.sample(clock, lambda: store.offer(run.snapshot, False) if store else None)
    if store:
        store.offer(run.snapshot, True)
    kernel, draws = ensemble.sampler.kernel, run.draws * ensemble.chains
    accepted, divergences = ensemble.tallies()
    seconds, summaries = clock.elapsed - started, run.summaries()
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
        "sampling_seconds": seconds,
    }
    return Outcome(summaries, kernel.name, failure, {k: float(v) for k, v in diagnostics.items()})
