"""Statistics of independent draws, gathered in constant memory."""

from typing import NamedTuple

import jax
import numpy as np

from jaxinv.sampling.streaming import histogram_layout
from jaxinv.statistics.marginals import Histogram, bin_index
from jaxinv.statistics.summaries import Summary

_bin_index = jax.jit(bin_index, static_argnums=1)


class Tally(NamedTuple):
    """Sums and histograms of (value − origin) / scale."""

    origin: np.ndarray
    scale: np.ndarray
    sums: np.ndarray
    squares: np.ndarray
    least: np.ndarray
    most: np.ndarray
    counts: np.ndarray

    @classmethod
    def framed_by(cls, values: np.ndarray) -> "Tally":
        """An empty tally, for draws like these."""
        origin, spread = values.mean(0), values.std(0, dtype=float).astype(values.dtype)
        scale = np.where(spread > 0, spread, np.where(origin != 0, 1e-3 * np.abs(origin), 1))
        counts = np.zeros((origin.size, histogram_layout(origin.size)[0]), np.uint32)
        zero = np.zeros(origin.shape)
        return cls(np.asarray(origin), scale, zero, zero, zero + np.inf, zero - np.inf, counts)

    def added(self, values: np.ndarray) -> "Tally":
        standard = (values - self.origin) / self.scale
        size, bins = self.counts.shape
        index = np.asarray(_bin_index(standard, bins)).reshape(len(values), size)
        np.add.at(self.counts, (np.arange(size), index), 1)
        return self._replace(
            sums=self.sums + standard.sum(0, dtype=float),
            squares=self.squares + (standard**2).sum(0, dtype=float),
            least=np.minimum(self.least, values.min(0)),
            most=np.maximum(self.most, values.max(0)),
        )

    def summary(self, kept: np.ndarray) -> Summary:
        count = int(self.counts[0].sum())
        mean = self.sums / count
        std = self.scale * np.sqrt(
            np.maximum(self.squares - count * mean**2, 0) / max(count - 1, 1)
        )
        fields = (
            self.origin + self.scale * mean,
            std,
            std / count**0.5,
            count + 0 * std,
            1 + 0 * std,
        )
        mean, std, mcse, ess, rhat, least, most = (
            np.asarray(field, self.origin.dtype) for field in (*fields, self.least, self.most)
        )
        histogram = Histogram(self.counts, self.origin, self.scale, least, most)
        return Summary(mean, std, mcse, ess, rhat, histogram, kept[None])
