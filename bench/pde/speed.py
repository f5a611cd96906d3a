"""Conductivity at 64² from 121 sensors at 1% noise, with three scalars."""

import warnings

import jax
import numpy as np

import jaxinv as ji
from bench import peers
from bench.__main__ import in_own_process
from bench.pde import SCALARS, measured, posterior_of
from bench.problems import timed
from bench.race import effective_draws


def _quick(name):
    warnings.simplefilter("ignore", ji.ConvergenceWarning)  # that the Gaussian is poor
    measured()
    (found, first), (_, again) = (timed(getattr(ji, name), posterior_of(64)) for _ in range(2))
    steps = found.iterations if name == "map_estimate" else found.diagnostics["map_iterations"]
    return {"task": name, "seconds": first, "compiled": again, "Gauss–Newton steps": int(steps)}


def _sampled(n, seed=0):
    measured()
    return timed(ji.cm_estimate, posterior_of(n), jax.random.key(seed), progress=False)


def _row(n, cm, seconds):
    gradients = cm.diagnostics["draws"] * cm.diagnostics["steps"]
    return {
        "task": f"cm_estimate, {n}²",
        "seconds": seconds,
        "converged": cm.converged,
        "gradients / median ESS": gradients / float(np.median(cm.ess)),
        "/ least scalar's": gradients / min(float(cm[name].ess) for name in SCALARS),
    }


class _Flat:
    """The model as NUTS takes it: as it is written, or in the priors' white coordinates."""

    def __init__(self, posterior, white):
        (self.term,) = posterior.priors[0].prior.terms((64, 64))
        self.posterior, self.white, self.sds = posterior, white, np.array(list(SCALARS.values()))

    def field(self, x):
        m = x[:-3].reshape(64, 64)
        return self.term.operator.left_inverse()(m) / self.term.scale if self.white else m

    def energy(self, x):
        values = dict(zip(SCALARS, x[-3:] * self.sds, strict=True)) | {"m": self.field(x)}
        if self.white:
            return self.posterior.likelihoods[0].energy(values) + x @ x / 2
        return self.posterior.energy(values)

    def of(self, draws):
        m = jax.vmap(self.term.operator)(draws["m"]) * self.term.scale if self.white else draws["m"]
        scalars = np.transpose([draws[name] for name in SCALARS]) / self.sds
        return np.hstack([m.reshape(len(m), -1), scalars]).astype(np.float32)


def _race(cm, seconds, white):
    """By the real error in the field; a second run is the reference."""
    other, taken = _sampled(64, 1)
    rows = [_row(64, other, taken) | {"task": "the same, compiled, with another key"}]
    times = np.array([seconds, cm.diagnostics["sampling_seconds"]])
    for model in (_Flat(cm.posterior, each) for each in white):
        nuts = peers.nuts(
            model, model.of(cm.joint_draws()), 120, 12, jax.jit(jax.vmap(model.field))
        )
        ours, theirs = effective_draws(cm, other, nuts)
        whole, warm = ours / times / (theirs / nuts.seconds)
        row = {"task": "NUTS" + ", in white coordinates" * model.white, "seconds": nuts.seconds}
        rows.append(row | {"our whole call, ×": whole, "after warm-up, ×": warm})
    return rows


def run(quick):
    names = "map_estimate", *["laplace_estimate"] * 3
    rows = [in_own_process(_quick, name) for name in names]
    cm, seconds = _sampled(64)
    rows += [_row(64, cm, seconds), *_race(cm, seconds, [False] if quick else [False, True])]
    more = [] if quick else [(32, 0), (32, 1), (32, 2), (32, 3), (64, 2), (128, 0)]
    return rows + [_row(n, *_sampled(n, seed)) for n, seed in more]
