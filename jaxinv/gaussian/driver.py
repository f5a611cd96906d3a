"""The estimates of a Gaussian posterior: an exact mean, and independent draws."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.coordinates import MOST_ORIGINS, Standardised
from jaxinv.gaussian.factorise import factorise
from jaxinv.gaussian.forms import Form
from jaxinv.gaussian.iterative import Solver, Unsolved
from jaxinv.optimisation.driver import Minimum, recentred
from jaxinv.sampling.batches import Moments
from jaxinv.sampling.driver import Outcome, Request, Store, generator, in_coordinates
from jaxinv.sampling.run import summary_of
from jaxinv.sampling.streaming import Frame, Stream, framed
from jaxinv.sampling.verdict import TRUSTED_ESS
from jaxinv.statistics.marginals import Normal
from jaxinv.statistics.summaries import Summary
from jaxinv.support.clock import Clock
from jaxinv.support.precision import working_dtype

METHOD = "gaussian"
_ALL = ""
"""The key of the draws themselves, which no name can be."""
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
    return {
        name: jax.vmap(f, (0, None))(draws, {}).astype(draws.dtype) for name, f in functions.items()
    }


@jax.jit(donate_argnums=1)
def _streamed(frame: Frame, stream: Stream, values: Array, count: int) -> Stream:
    return jax.lax.fori_loop(0, count, lambda i, s: s.added(values[i][None], frame, i), stream)


@jax.jit
def _empty_stream(values: Array) -> tuple[Frame, Stream]:
    """Framed by these draws."""
    unit = Frame(values[0], jnp.where(values.any(0), jnp.abs(values).max(0), 1))
    return framed(unit, values, 0 * values[:1], 0 * values[:1], 0), Stream.empty(values[:1], 0)


class _Progress(NamedTuple):
    """What the draws so far have shown."""

    draws: int
    squares: np.ndarray
    streams: dict[str, tuple[Frame, Stream]]
    """Of the tracked functions."""
    kept: dict[str, np.ndarray]


class _Draws:
    """Takes independent draws in batches, each seeded by its number so that runs can resume."""

    def __init__(self, mean: np.ndarray, key: Array, request: Request) -> None:
        self.mean, self.functions = mean, request.functions
        self.seed = int(generator(key).integers(2**63))
        self.batch = int(np.clip(_BATCH_ELEMENTS // mean.size, *_BATCHES))
        at_mean = self._values(np.zeros((self.batch, *mean.shape), mean.dtype))
        self.state = _Progress(
            0,
            np.zeros(mean.shape),
            {name: _empty_stream(at_mean[name]) for name in self.functions},
            {name: np.empty((request.keep, *v.shape[1:]), v.dtype) for name, v in at_mean.items()},
        )

    def _values(self, deviations: np.ndarray) -> dict[str, Any]:
        """The functions' are repeated to fill a batch, so that one program serves."""
        draws = self.mean + deviations
        if not self.functions:
            return {_ALL: draws}
        whole = np.resize(draws, (self.batch, *self.mean.shape))
        return {_ALL: draws} | _evaluated(self.functions, whole)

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
        count, squares, streams, kept = self.state
        deviations = deviations.reshape(-1, *self.mean.shape).astype(self.mean.dtype)
        values, added = self._values(deviations), len(deviations)
        if not count:
            streams = {name: _empty_stream(values[name]) for name in streams}
        for name, slots in kept.items():
            free = slots[count : count + added]
            free[:] = np.asarray(values[name])[: len(free)]
        streams = {n: (f, _streamed(f, s, values[n], added)) for n, (f, s) in streams.items()}
        self.state = _Progress(count + added, squares + np.square(deviations).sum(0), streams, kept)

    def tracked(self, name: str) -> Summary:
        count, (frame, stream) = self.state.draws, jax.device_get(self.state.streams[name])
        mean = stream.sums[0] / count
        variance = np.maximum(stream.squares - count * mean**2, 0) / max(count - 1, 1)
        found = Moments(mean, variance, np.full_like(mean, count), np.ones_like(mean))
        ends, kept = (stream.least[None], stream.most[None]), self.kept(name)[None, :, None]
        return summary_of(frame, found, stream.counts, *ends, kept, count)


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
    arrays = map(model.exact.layout.split, (mean, std, mcse, ess, draws.kept(_ALL)[None]))
    summaries = {
        name: Summary(mean, std, mcse, ess, np.ones_like(mean), Normal(mean, std), kept)
        for name, mean, std, mcse, ess, kept in zip(
            model.exact.layout.names, *(blocks.values() for blocks in arrays), strict=True
        )
    }
    summaries |= {name: draws.tracked(name) for name in request.functions if count}
    diagnostics: dict[str, float] = {"draws": count}
    diagnostics |= (
        {"log_determinant": form.log_determinant} if form else {"iterations": solver.iterations}
    )
    return Outcome(model, summaries, METHOD, failure, {k: float(v) for k, v in diagnostics.items()})
