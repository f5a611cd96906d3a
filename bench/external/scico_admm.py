"""SCICO's ADMM with its FFT subproblem solver, as shipped or with each step under `jax.jit`."""

import harness
import jax
import jax.numpy as jnp
import numpy as np
from scico import functional, linop, loss
from scico.optimize.admm import ADMM, CircularConvolveSolver


class FreeBoundaryL1(functional.Functional):
    """The FFT solver needs periodic differences, so the pairs that wrap around get no weight."""

    has_eval = False
    has_prox = True

    def __init__(self, alpha, shape):
        weights = np.full((2, *shape), alpha, "f")
        weights[0, -1, :] = weights[1, :, -1] = 0
        self.weights = jnp.asarray(weights)
        super().__init__()

    def prox(self, v, lam=1.0, **_):
        return v - jnp.clip(v, -lam * self.weights, lam * self.weights)


def set_up(case, rho=400.0, relaxation=1.8):
    data, psf = jnp.asarray(case["data"], "f"), jnp.asarray(case["psf"], "f")
    blur = linop.CircularConvolve(psf, data.shape, h_center=[k // 2 for k in psf.shape])
    solver = ADMM(
        f=loss.SquaredL2Loss(data, blur, scale=0.5 / float(case["sd"]) ** 2),
        g_list=[FreeBoundaryL1(case["alpha"], data.shape)],
        C_list=[linop.FiniteDifference(data.shape, circular=True)],
        rho_list=[rho],
        alpha=relaxation,
        x0=data,
        subproblem_solver=CircularConvolveSolver(),
    )
    start = solver.x, solver.z_list[0], solver.u_list[0]

    def step(x, z, u):
        solver.x, solver.z_list, solver.u_list = x, [z], [u]
        solver.step()
        return solver.x, solver.z_list[0], solver.u_list[0]

    advance = jax.jit(step) if case["jit"] else step

    def iterates():
        state = start
        while True:
            state = advance(*state)
            yield state[0]

    return iterates


if __name__ == "__main__":
    harness.write_result(**harness.time_solver(set_up, harness.read_problem()))
