"""DeepInverse's Chambolle–Pock solver, with the data term's exact prox."""

from itertools import count

import deepinv
import harness
import torch
from deepinv_model import DifferencesL1, Misfit, as_batch, differences, differences_adjoint


def set_up(case, step=5e-4):
    torch.set_num_threads(int(case["threads"]))
    data = as_batch(case["data"])
    solver = deepinv.optim.PDCP(
        K=differences,
        K_adjoint=differences_adjoint,
        data_fidelity=Misfit(case),
        prior=DifferencesL1(case["alpha"]),
        stepsize=step,
        stepsize_dual=0.99 / (8 * step),
        g_first=True,
    )

    def iterates():
        state = solver.init_iterate_fn(data, None, (data, data, 0 * differences(data)))
        for iteration in count():
            state = solver.fixed_point.single_iteration(state, iteration, data, None)
            yield state["est"][0].numpy()

    return iterates


if __name__ == "__main__":
    with torch.inference_mode():
        harness.write_result(**harness.time_solver(set_up, harness.read_problem()))
