"""Chooses a sampler, and takes it from its start through warm-up to the sampling phase."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array

from jaxinv.energy.coordinates import Standardised
from jaxinv.energy.memory import require_memory, working_values
from jaxinv.energy.terms import Energy, Term, is_bound, is_constraint
from jaxinv.optimisation.driver import ROUGH_ITERATIONS, ROUGH_TOLERANCE, find_minimum
from jaxinv.optimisation.starts import allowed
from jaxinv.preconditioners.structural import fourier_gain, is_small
from jaxinv.sampling import local
from jaxinv.sampling.batches import batch_capacity
from jaxinv.sampling.chains import Sampler
from jaxinv.sampling.devices import device_groups
from jaxinv.sampling.ensemble import Ensemble
from jaxinv.sampling.hmc import Hamiltonian
from jaxinv.sampling.jumps import has_jumps
from jaxinv.sampling.kernel import Kernel
from jaxinv.sampling.run import Goal, Run
from jaxinv.sampling.starts import dispersed, find_modes
from jaxinv.sampling.streaming import histogram_layout
from jaxinv.sampling.warmup import WarmUp
from jaxinv.statistics.summaries import Summary
from jaxinv.support.clock import Clock
from jaxinv.support.precision import working_dtype
from jaxinv.support.pytree import replaced

_TOLERATED_DIVERGENCES = 0.02
_SEARCH_SHARE, _WARM_UP_SHARE = 0.6, 0.85
"""Of the time left. A stage that is cut short spoils the verdict, but some draws are wanted."""
_SECONDS_TO_FINISH = 0.6
_SECONDS_TO_FINISH_EACH = 4e-7


def _local_is_faster(energy: Energy) -> bool:
    """Compares steps per draw: the local sampler's grow with the conditioning, HMC's with size."""
    # Only the local sampler jumps between modes, or loses no more than a pixel's move at a wall.
    if has_jumps(energy) or energy.without(is_bound).only(is_constraint).terms:
        return True
    if is_small(energy):
        return False
    gain = np.asarray(fourier_gain(energy, np.zeros(energy.shape, working_dtype())))
    smooth = all(term.potential.smooth for term in energy.terms)
    return np.median(gain) / gain.min() < 4 * energy.size ** (1 / 4 if smooth else 1 / 3)


def choose_kernel(energy: Energy, method: str) -> type[Kernel]:
    if method == "local" and not local.admits(energy):
        raise ValueError(
            "method='local' needs Gaussian noise on linear operators, and other terms that "
            "touch a few pixels each. Use method='auto'."
        )
    if method == "auto" and local.admits(energy) and _local_is_faster(energy):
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


def _of_z(function: Callable, origin: Array, unit: Array, z: Array) -> Array:
    return function(origin + unit * z)


def in_coordinates(request: Request, model: Standardised) -> Request:
    """The request with its functions taking z."""
    frame = jax.device_put([np.asarray(a, working_dtype()) for a in (model.origin, model.unit)])
    functions = {
        name: jax.tree_util.Partial(_of_z, function, *frame)
        for name, function in request.functions.items()
    }
    return request._replace(functions=functions)  # type: ignore[arg-type]


class Outcome(NamedTuple):
    model: Standardised
    summaries: dict[str, Summary]
    """Of `"x"` and each hyperparameter in the model's coordinates, and of the functions."""
    method: str
    failure: str | None
    diagnostics: dict[str, float]


class Store(Protocol):
    """Keeps a run's progress."""

    def load(self) -> list[np.ndarray] | None:
        """The leaves of an earlier snapshot of this very run, if there is one."""

    def offer(self, snapshot: Callable[[], Any], final: bool) -> None:
        """A moment at which `snapshot()` may be saved; it must be if this is the last one."""


def _strict(energy: Energy) -> Energy:
    """Draws stay off the walls, so they need none of the leeway that a minimum on one does."""

    def strict(term: Term) -> Term:
        if not hasattr(term.potential, "leeway"):
            return term
        return term.replace(potential=replaced(term.potential, leeway=0.0))

    return Energy(tuple(map(strict, energy.terms)), energy.shape)


def _search(
    model: Standardised, starts: list[Array], chains: int, rng: np.random.Generator, clock: Clock
) -> tuple[Standardised, list[Array]]:
    """Rough modes, and the model in coordinates that resolve each element's width there."""
    model, minimum = find_minimum(model, starts, ROUGH_TOLERANCE, clock, ROUGH_ITERATIONS)
    modes, strict = find_modes(model.typical, minimum.x, chains, rng, clock), _strict(model.typical)
    return model, [allowed(strict, mode) for mode in modes]


def _ensemble(
    model: Standardised,
    centre: Array,
    starts: np.ndarray,
    request: Request,
    rng: np.random.Generator,
) -> Ensemble:
    energy, given = _strict(model.energy), dict.fromkeys(model.parameter_units, 1.0)
    kernel = choose_kernel(model.typical, request.method).build(energy, given, centre)
    tunable = energy.only(lambda term: term.unknown is not None)
    sampler = Sampler(kernel, tunable, in_coordinates(request, model).functions)
    return Ensemble(sampler, starts, given, request.keep, rng)


def _values_held(energy: Energy, request: Request) -> float:
    bins, counter = histogram_layout(energy.size)
    groups = device_groups(request.chains, energy.size).groups
    per_chain = working_values(energy) / 2 + (batch_capacity(energy.size) + 2) * energy.size
    histograms = groups * energy.size * bins * counter.itemsize / 4
    held = request.chains * per_chain + histograms + 2 * request.keep * energy.size
    return held if jax.default_backend() == "cpu" else held / groups


class _Sampling:
    """A run in whichever phase it is, which can be saved and resumed at any transition."""

    def __init__(
        self,
        model: Standardised,
        key: Array,
        starts: list[Array],
        request: Request,
        clock: Clock,
        store: Store | None,
    ) -> None:
        self.store, self.clock, self.cut = store, clock, ""
        rng, own_rng = generator(key).spawn(2)  # the chains' keys must not depend on the search
        saved = store.load() if store else None
        if saved is None:
            with clock.share(_SEARCH_SHARE):
                model, modes = _search(model, starts, request.chains, rng, clock)
                if clock.expired:
                    self._cut_short("the search for a start")
            centre, points = modes[0], dispersed(_strict(model.typical), modes, request.chains, rng)
        else:  # only a shell, for the checkpoint to fill
            model, centre = model.about(saved[0]), starts[0]
            points = np.broadcast_to(centre, (request.chains, *centre.shape))
        self.model, self.ensemble = model, _ensemble(model, centre, points, request, own_rng)
        region = request.region & np.less(*model.bounds)
        self.goal = Goal(request.target_ess, region, patient=clock.deadline < math.inf)
        self.phase: WarmUp | Run = (
            Run(self.ensemble, self.goal)
            if saved is not None and saved[1]
            else WarmUp(self.ensemble, _strict(model.energy), region)
        )
        if saved is not None:
            structure = jax.tree.structure(self._snapshot())
            *_, kernel, frames, sums, groups, time, counters = jax.tree.unflatten(structure, saved)
            self.ensemble.restore((kernel, frames, groups, time))
            self.phase.restore((sums, counters))

    def _cut_short(self, stage: str) -> None:
        # An unbroken run would have gone on, so what follows must not be resumed from.
        self.cut, self.store = self.cut or f"{self.clock.expired} during {stage}", None

    def _snapshot(self) -> Any:
        """`files.unfinished` reads the draws out of this, so their order is part of the format."""
        model, (kernel, frames, groups, time) = self.model, self.ensemble.snapshot()
        sums, counters = self.phase.snapshot()
        units = np.array([model.unit, *model.parameter_units.values()])
        warm = isinstance(self.phase, Run)
        return model.origin, warm, units, kernel, frames, sums, groups, time, counters

    def _offer(self, final: bool = False) -> None:
        if self.store:
            self.store.offer(self._snapshot, final)

    def warm_up(self) -> Run:
        if isinstance(self.phase, WarmUp):
            with self.clock.share(_WARM_UP_SHARE):
                if not self.phase.run(self.clock, self._offer):
                    self._cut_short("warm-up")
            self.phase = Run(self.ensemble, self.goal)
        return self.phase

    def sample(self, run: Run) -> str | None:
        gathered = self.ensemble.devices.groups * self.model.exact.size
        with self.clock.reserving(_SECONDS_TO_FINISH + _SECONDS_TO_FINISH_EACH * gathered):
            stop = run.sample(self.clock, self._offer)
        self._offer(True)
        return stop


def sample(
    model: Standardised,
    key: Array,
    starts: list[Array],
    request: Request,
    clock: Clock,
    store: Store | None = None,
) -> Outcome:
    held = _values_held(model.energy, request)
    require_memory(held, "Use fewer `chains`, a smaller `keep` or a coarser grid.")
    sampling = _Sampling(model, key, starts, request, clock, store)
    run, ensemble = sampling.warm_up(), sampling.ensemble
    started = clock.elapsed
    stop = sampling.sample(run)
    kernel, draws = ensemble.sampler.kernel, run.draws * ensemble.chains
    accepted, divergences = ensemble.tallies()
    seconds, (summaries, shortfall) = clock.elapsed - started, run.finish()
    failure = "; ".join(filter(None, (sampling.cut or stop, shortfall)))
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
    diagnostics = {name: float(value) for name, value in diagnostics.items()}
    return Outcome(sampling.model, summaries, kernel.name, failure or None, diagnostics)
