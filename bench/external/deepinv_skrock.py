"""One chain of DeepInverse's SK-ROCK. It has no Metropolis test, so its settings set its bias."""

from itertools import count

import deepinv
import harness
import torch
from deepinv_model import HuberTV, Misfit, as_batch


def chain(case, stages=5, step=5e-4, width=0.014):
    torch.manual_seed(int(case["seed"]))
    settings = {"step_size": step, "inner_iter": stages, "eta": 0.05, "sigma": width}
    advance = deepinv.sampling.SKRockIterator({**settings, "alpha": float(case["alpha"])})
    misfit, prior, state = Misfit(case), HuberTV(), {"x": as_batch(case["start"])}
    for iteration in count():
        state = advance(state, None, None, misfit, prior, iteration)
        yield state["x"].numpy()


if __name__ == "__main__":
    with torch.inference_mode():
        harness.write_result(**harness.time_sampler(chain, harness.read_problem()))
