"""The posterior's two terms for DeepInverse, in forms that are faster than its stock ones."""

import deepinv
import harness
import torch
from deepinv.models import TVDenoiser

differences, differences_adjoint = TVDenoiser.nabla, TVDenoiser.nabla_adjoint


def as_batch(image):
    return torch.tensor(image, dtype=torch.float32)[None, None]


class Misfit(deepinv.optim.DataFidelity):
    """One FFT pair a call, where `L2` with `BlurFFT` takes two, as it recomputes Aᵀy."""

    def __init__(self, case):
        super().__init__()
        transfer = torch.tensor(harness.transfer_function(case) / case["sd"], dtype=torch.cfloat)
        self.curvature = transfer.abs() ** 2
        self.pull = transfer.conj() * torch.fft.rfft2(as_batch(case["data"] / case["sd"]))

    def grad(self, x, *_):
        return torch.fft.irfft2(self.curvature * torch.fft.rfft2(x) - self.pull, x.shape[-2:])

    def prox(self, x, *_, gamma):
        spectrum = (torch.fft.rfft2(x) + gamma * self.pull) * (1 / (1 + gamma * self.curvature))
        return torch.fft.irfft2(spectrum, x.shape[-2:])


class DifferencesL1(deepinv.optim.Prior):
    """α‖·‖₁ for the primal–dual solver. Having no value, it is not evaluated at each step."""

    def __init__(self, alpha):
        super().__init__()
        self.alpha = float(alpha)

    def prox_conjugate(self, u, *_, **__):
        return u.clamp(-self.alpha, self.alpha)


class HuberTV(deepinv.optim.Prior):
    """TV smoothed over `width`, whose gradient needs none of `TVL1Denoiser`'s inner iterations."""

    def grad(self, x, width):
        return differences_adjoint((differences(x) / width).clamp(-1, 1))
