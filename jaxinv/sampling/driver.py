"""Chooses a sampler, and takes it from its start through warm-up to the sampling phase."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array

from jaxinv.energy.coordinates import Standardised
from jaxinv.energy.memory import require_memory, working_values
from jaxinv.energy.terms import Energy
from jaxinv.optimisation.driver import ROUGH_ITERATIONS, ROUGH_TOLERANCE, find_minimum
from jaxinv.optimisation.starts import allowed
from jaxinv.sampling import choice, parameter_tuning
from jaxinv.sampling.batches import batch_capacity
from jaxinv.sampling.chains import Sampler
from jaxinv.sampling.devices import device_groups, in_background
from jaxinv.sampling.ensemble import Ensemble
from jaxinv.sampling.gibbs import Gibbs, built
from jaxinv.sampling.run import Goal, Run
from jaxinv.sampling.starts import dispersed, find_modes
from jaxinv.sampling.streaming import histogram_layout
from jaxinv.sampling.transport import transport_maker
from jaxinv.sampling.warmup import WarmUp
from jaxinv.statistics.summaries import Summary
from jaxinv.support.clock import Clock
from jaxinv.support.precision import placed

_TOLERATED_DIVERGENCES = 0.02
_SEARCH_SHARE, _WARM_UP_SHARE = 0.6, 0.85
"""Of the time left. A stage that is cut short spoils the verdict, but some draws are wanted."""
_SECONDS_TO_FINISH = 0.6
_SECONDS_TO_FINISH_EACH = 4e-7
_PARAMETER_SPREAD = 0.03
"""Of the chains' starts, in a logarithm: enough for a stuck parameter to show in R-hat."""


def generator(key: Array) -> np.random.Generator:
    """The host's source of starts and of the chains' own keys."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)).tolist())


class Request(NamedTuple):
    method: str
    chains: int
    keep: int
    target_ess: float
    region: np.ndarray
    functions: dict[str, Callable[[Array, dict[str, Any]], Array]]
    """Of x, as solvers lay it out, and of the parameters' values."""
    rivals: tuple[np.ndarray, ...] = ()
    """The parameters' coordinates at other modes, each of which gets chains."""


def _of_z(function: Callable, frame: tuple, z: Array, values: dict[str, Array]) -> Array:
    origin, unit, units = frame
    return function(origin + unit * z, {name: units[name] * v for name, v in values.items()})


def in_coordinates(request: Request, model: Standardised) -> Request:
    """The request with its functions taking z, and parameters in their own units."""
    frame = jax.tree.map(placed, (model.origin, model.unit, model.parameters.units))
    functions = {
        name: jax.tree_util.Partial(_of_z, function, frame)
        for name, function in request.functions.items()
    }
    return request._replace(functions=functions)  # type: ignore[arg-type]


class Outcome(NamedTuple):
    model: Standardised
    summaries: dict[str, Summary]
    """Of each block and each parameter in the model's coordinates, and of the functions."""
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
    return energy.with_terms(t.replace(potential=t.potential.strict()) for t in energy.terms)


def _search(
    model: Standardised, starts: list[Array], chains: int, rng: np.random.Generator, clock: Clock
) -> tuple[Standardised, list[Array]]:
    """Rough modes, and the model in coordinates that resolve each element's width there."""
    rough, minimum = find_minimum(
        model.stand_in(), starts, ROUGH_TOLERANCE, clock, ROUGH_ITERATIONS
    )
    modes = find_modes(rough.typical, minimum.x, chains, rng, clock)
    model = model.about(rough.origin) if rough.origin is not model.origin else model
    return model, [allowed(_strict(rough.typical), mode) for mode in modes]


def _ensemble(
    model: Standardised,
    first: Array,
    centre: Array,
    starts: np.ndarray,
    request: Request,
    rng: np.random.Generator,
) -> Ensemble:
    symbolic, typical, count = _strict(model.energy), _strict(model.typical), model.parameters.size
    # At the search's first point, which a run that resumes has too.
    kinds = choice.plan(symbolic, typical, first, request.method)
    moves = None
    if count:
        make = transport_maker(typical, count)
        moves = parameter_tuning.untuned(
            jax.tree.map(placed, model.parameters), symbolic, centre, make
        )
    blocks = tuple(names for names, _ in kinds)
    gibbs = Gibbs(symbolic, built(kinds, symbolic, typical, centre), blocks, moves)
    t = np.resize([np.zeros(count), *request.rivals], (len(starts), count))
    t = (t + _PARAMETER_SPREAD * rng.uniform(-1, 1, t.shape)).astype(starts.dtype)
    return Ensemble(
        Sampler(gibbs, in_coordinates(request, model).functions), starts, t, request.keep, rng
    )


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
        if model.parameters.size:
            parameters, energy = jax.tree.map(placed, model.parameters), _strict(model.energy)
            make = transport_maker(model.typical, parameters.size)
            in_background(parameter_tuning.compile_ahead, parameters, energy, starts[0], make)
        if saved is None:
            with clock.share(_SEARCH_SHARE):
                model, modes = _search(model, starts, request.chains, rng, clock)
                if clock.expired:
                    self._cut_short("the search for a start")
            centre, points = modes[0], dispersed(_strict(model.typical), modes, request.chains, rng)
        else:  # only a shell, for the checkpoint to fill
            model, centre = model.about(saved[0]), starts[0]
            points = np.broadcast_to(centre, (request.chains, *centre.shape))
        self.model, self.ensemble = (
            model,
            _ensemble(model, starts[0], centre, points, request, own_rng),
        )
        region = model.exact.layout.split(request.region & np.less(*model.bounds))
        self.goal = Goal(request.target_ess, region, patient=clock.deadline < math.inf)
        self.phase: WarmUp | Run = (
            Run(self.ensemble, self.goal)
            if saved is not None and saved[1]
            else WarmUp(self.ensemble, region)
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
        """`results.unfinished` reads the draws out of this, so the format fixes their order."""
        model, (kernel, frames, groups, time) = self.model, self.ensemble.snapshot()
        sums, counters = self.phase.snapshot()
        units = np.array([*model.units.values(), *model.parameters.units.values()])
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
    held = _values_held(model.typical, request)
    require_memory(held, "Use fewer `chains`, a smaller `keep` or a coarser grid.")
    sampling = _Sampling(model, key, starts, request, clock, store)
    run, ensemble = sampling.warm_up(), sampling.ensemble
    started = clock.elapsed
    stop = sampling.sample(run)
    kernels, draws = ensemble.gibbs.kernels, run.draws * ensemble.chains
    *accepted, divergences = ensemble.tallies()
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
        "steps": max(kernel.steps for kernel in kernels),
        "acceptance": min(accepted[: len(kernels)]) / draws,
        "divergences": divergences,
        "sampling_seconds": seconds,
    }
    if model.parameters.size:
        diagnostics["parameter_acceptance"] = accepted[len(kernels)] / draws
    diagnostics = {name: float(value) for name, value in diagnostics.items()}
    return Outcome(sampling.model, summaries, ensemble.gibbs.name, failure or None, diagnostics)
