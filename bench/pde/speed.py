"""Conductivity at 64² from 121 sensors at 1% noise, with three scalars."""

import jax
import numpy as np

import jaxinv as ji
from bench import peers
from bench.__main__ import in_own_process
from bench.pde import SCALARS, measured, posterior_of
from bench.problems import timed
from bench.race import effective_draws


def _quick(name):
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


class _Whitened:
    """NUTS gets the priors' white coordinates, as an expert would write the model."""

    def __init__(self, posterior):
        (term,) = posterior.priors[0].prior.terms((64, 64))
        self.posterior, self.term, self.sds = posterior, term, np.array(list(SCALARS.values()))

    def field(self, white):
        return self.term.operator.left_inverse()(white[:-3].reshape(64, 64)) / self.term.scale

    def energy(self, white):
        values = dict(zip(SCALARS, white[-3:] * self.sds, strict=True)) | {"m": self.field(white)}
        return self.posterior.likelihoods[0].energy(values) + white @ white / 2

    def of(self, draws):
        fields = jax.jit(jax.vmap(self.term.operator))(draws["m"]) * self.term.scale
        scalars = np.transpose([draws[name] for name in SCALARS]) / self.sds
        return np.hstack([fields.reshape(len(fields), -1), scalars]).astype(np.float32)


def _race(cm, seconds, nuts_seconds):
    """By the real error in the field; a second run is the reference."""
    other, model = _sampled(64, 1)[0], _Whitened(cm.posterior)
    draws = model.of(cm.joint_draws())
    nuts = peers.nuts(model, draws, nuts_seconds, 15, jax.jit(jax.vmap(model.field)))
    ours, theirs = effective_draws(cm, other, nuts)
    times = {"whole call": seconds, "after warm-up": cm.diagnostics["sampling_seconds"]}
    rows = [
        {"task": name, "effective draws / s": ours / taken}
        | {"× NUTS": ours / taken / (theirs / nuts.seconds)}
        for name, taken in times.items()
    ]
    return [*rows, {"task": "NUTS, after warm-up", "effective draws / s": theirs / nuts.seconds}]


def run(quick):
    rows = [in_own_process(_quick, name) for name in ("map_estimate", "laplace_estimate")]
    cm, seconds = _sampled(64)
    rows += [_row(64, cm, seconds), *_race(cm, seconds, 60)]
    return rows + [_row(n, *_sampled(n)) for n in ([] if quick else [32, 128])]
