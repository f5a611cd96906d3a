"""The estimates of a Gaussian posterior: an exact mean, and independent draws."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxinv.energy.coordinates import MOST_ORIGINS, Standardised
from jaxinv.gaussian.factorise import factorise
from jaxinv.gaussian.forms import Form
from jaxinv.gaussian.iterative import Solver, Unsolved
from jaxinv.gaussian.tally import Tally
from jaxinv.optimisation.driver import Minimum, recentred
from jaxinv.sampling.driver import Outcome, Request, Store, generator, in_coordinates
from jaxinv.sampling.verdict import TRUSTED_ESS
from jaxinv.statistics.marginals import Normal
from jaxinv.statistics.summaries import Summary
from jaxinv.support.clock import Clock
from jaxinv.support.precision import working_dtype

METHOD = "gaussian"
_BATCH_ELEMENTS = 2**18
_BATCHES = 4, 256


def centred_form(model: Standardised) -> tuple[Standardised, Form | None]:
    """The posterior in a form that needs no iterations, about an origin near its mean."""
    form = factorise(model.energy)
    for _ in range(MOST_ORIGINS):
        if form is None or not model.is_far(form.mean):
            break
        model = model.about(model.to_x(form.mean.reshape(model.exact.shape)))
        form = factorise(model.energy)
    return model, form


def solve_for_minimum(model: Standardised) -> tuple[Standardised, Minimum] | None:
    """The mean, which is the minimum too, if it can be had without iterating."""
    model, form = centred_form(model)
    if form is None:
        return None
    x = jax.device_put(form.mean.reshape(model.exact.shape).astype(working_dtype()))
    return model, Minimum(x, 0, METHOD, None, form.doubt or model.too_coarse())


def _iterated_mean(model: Standardised, start: Array, clock: Clock) -> tuple:
    """(model, solver, mean, failure), about an origin near the mean."""
    for left in reversed(range(MOST_ORIGINS)):
        solver = Solver(model.energy, start, clock)
        mean, failure = solver.mean()
        if clock.expired or not (left and model.is_far(mean)):
            break
        model, start = recentred(model, mean)  # type: ignore[arg-type]
    return model, solver, mean, failure


@jax.jit
def _evaluated(functions: dict[str, Callable], draws: Array) -> dict[str, Array]:
    return {name: jax.vmap(f)(draws).astype(draws.dtype) for name, f in functions.items()}


class _Progress(NamedTuple):
    """What the draws so far have shown."""

    draws: int
    squares: np.ndarray
    tallies: dict[str, Tally]
    kept: dict[str, np.ndarray]


class _Draws:
    """Takes independent draws in batches, each seeded by its number so that runs can resume."""

    def __init__(self, mean: np.ndarray, key: Array, request: Request) -> None:
        self.mean, self.request = mean, request
        self.seed = int(generator(key).integers(2**63))
        self.batch = int(np.clip(_BATCH_ELEMENTS // mean.size, *_BATCHES))
        at_mean = self._values(np.zeros((self.batch, *mean.shape), mean.dtype))
        self.state = _Progress(
            0,
            np.zeros(mean.shape),
            {name: Tally.framed_by(at_mean[name]) for name in request.functions},
            {name: np.empty((request.keep, *v.shape[1:]), v.dtype) for name, v in at_mean.items()},
        )

    def _values(self, deviations: np.ndarray) -> dict[str, np.ndarray]:
        draws, functions = self.mean + deviations, self.request.functions
        if not functions:
            return {"x": draws}
        tracked = _evaluated(functions, np.resize(draws, (self.batch, *self.mean.shape)))
        return {"x": draws} | {name: np.asarray(v)[: len(draws)] for name, v in tracked.items()}

    def snapshot(self) -> _Progress:
        return self.state._replace(kept={name: self.kept(name) for name in self.state.kept})

    def restore(self, leaves: list[np.ndarray]) -> None:
        saved = jax.tree.unflatten(jax.tree.structure(self.state), map(np.array, leaves))
        for name, draws in saved.kept.items():
            self.state.kept[name][: len(draws)] = draws
        self.state = saved._replace(draws=int(saved.draws), kept=self.state.kept)

    def kept(self, name: str) -> np.ndarray:
        return self.state.kept[name][: self.state.draws]

    def generator(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.state.draws])

    def add(self, deviations: np.ndarray) -> None:
        count, squares, tallies, kept = self.state
        deviations = deviations.reshape(-1, *self.mean.shape).astype(self.mean.dtype)
        values = self._values(deviations)
        if not count:
            tallies = {name: Tally.framed_by(values[name]) for name in tallies}
        for name, slots in kept.items():
            free = slots[count : count + len(deviations)]
            free[:] = values[name][: len(free)]
        self.state = _Progress(
            count + len(deviations),
            squares + np.square(deviations).sum(0),
            {name: tally.added(values[name]) for name, tally in tallies.items()},
            kept,
        )


def _solved_draws(solver: Solver, rng: np.random.Generator, count: int) -> np.ndarray:
    return np.stack([solver.deviation(rng) for _ in range(count)])


def sample_gaussian(
    model: Standardised,
    key: Array,
    starts: list[Array],
    request: Request,
    clock: Clock,
    store: Store | None,
) -> Outcome:
    """The mean is exact. So is the sd, unless only conjugate gradients can solve the model."""
    (model, form), wanted = centred_form(model), math.ceil(request.target_ess)
    if form is None:
        wanted = max(wanted, TRUSTED_ESS)
        model, solver, mean, failure = _iterated_mean(model, starts[0], clock)
        deviations: Callable = functools.partial(_solved_draws, solver)
        needed, wanted = wanted, 0 if failure else wanted
    else:
        mean, failure = form.mean.reshape(model.exact.shape).astype(working_dtype()), form.doubt
        deviations, needed = form.deviations, wanted if request.functions else 0
        wanted = max(needed, request.keep)
    draws = _Draws(mean, key, in_coordinates(request, model))
    if store and (saved := store.load()) is not None:
        draws.restore(saved)
    # A solve may take long, so its batches are short.
    batch = draws.batch if form else _BATCHES[0]
    try:
        while (done := draws.state.draws) < wanted and not (clock.expired and done):
            clock.show("drawing", done / wanted)
            draws.add(deviations(draws.generator(), min(batch, wanted - done)))
            if store:
                store.offer(draws.snapshot, False)
    except Unsolved as unsolved:
        failure = str(unsolved)
    if store:
        store.offer(draws.snapshot, True)
    count = draws.state.draws
    if count < needed:
        failure = f"{failure or clock.expired}; it has {count} of the {needed} draws needed"
    with np.errstate(invalid="ignore"):
        variance = draws.state.squares / count if form is None else form.variance
    std = np.sqrt(variance).reshape(mean.shape).astype(mean.dtype)
    ess = np.full_like(mean, count if form is None else np.inf)
    mcse = np.full_like(mean, 0 if count or form else np.nan)
    x = Summary(mean, std, mcse, ess, np.ones_like(mean), Normal(mean, std), draws.kept("x")[None])
    tracked = {
        name: t.summary(draws.kept(name)) for name, t in draws.state.tallies.items() if count
    }
    diagnostics = {"draws": count} | ({} if form else {"iterations": solver.iterations})
    return Outcome(
        model, {"x": x} | tracked, METHOD, failure, {k: float(v) for k, v in diagnostics.items()}
    )
