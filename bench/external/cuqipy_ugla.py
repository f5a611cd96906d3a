"""One chain of CUQIpy's UGLA. It has no Metropolis test, so its settings set its bias."""

import cuqi
import harness
import numpy as np
import scipy.fft


def chain(case, inner_iterations=20, smoothing=1.2e-3):
    np.random.seed(int(case["seed"]))
    shape, transfer = case["data"].shape, harness.transfer_function(case).astype("F")
    image = cuqi.geometry.Image2D(shape)

    def filtered(gain):
        return lambda x: scipy.fft.irfft2(gain * scipy.fft.rfft2(x.astype("f")), shape)

    blur = cuqi.model.LinearModel(filtered(transfer), filtered(transfer.conj()), image, image)
    x = cuqi.distribution.LMRF(0, 1 / float(case["alpha"]), "neumann", geometry=image, name="x")
    y = cuqi.distribution.Gaussian(blur(x), float(case["sd"]) ** 2, name="y")
    posterior = cuqi.distribution.JointDistribution(x, y)(y=case["data"].ravel())
    start = case["start"].astype(float).ravel()
    sampler = cuqi.sampler.UGLA(posterior, start, maxit=inner_iterations, beta=smoothing)
    sampler.initialize()
    while True:
        sampler.step()
        yield sampler.current_point


if __name__ == "__main__":
    harness.write_result(**harness.time_sampler(chain, harness.read_problem()))
