"""The distribution of each unknown on its own."""

import abc
import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

_KNEE = 2.0
_BLOCK = 2**16

Map = Callable[[np.ndarray], np.ndarray]


def bin_index(standard: Array, bins: int) -> Array:
    """Bins are narrow near 0 and widen to cover the whole line, so no shape is assumed."""
    position = (standard / (_KNEE + jnp.abs(standard)) + 1) * (bins / 2)
    return jnp.clip(position.astype(jnp.int32), 0, bins - 1)


def _bin_edge(index: np.ndarray, bins: int) -> np.ndarray:
    position = index * (2 / bins) - 1
    with np.errstate(divide="ignore"):
        return _KNEE * position / (1 - np.abs(position))


class Marginals(abc.ABC):
    @abc.abstractmethod
    def quantile(self, q: float | np.ndarray) -> np.ndarray:
        """For one probability, or one for each unknown."""

    @abc.abstractmethod
    def mapped(self, place: Map, stretch: Map) -> "Marginals":
        """After a rising affine map, which is `place` for values and `stretch` for distances."""


@dataclasses.dataclass(frozen=True)
class Normal(Marginals):
    mean: np.ndarray
    std: np.ndarray

    def quantile(self, q: float | np.ndarray) -> np.ndarray:
        return (self.mean + self.std * scipy.special.ndtri(q)).astype(self.mean.dtype)

    def mapped(self, place: Map, stretch: Map) -> "Normal":
        return Normal(place(self.mean), stretch(self.std))


@dataclasses.dataclass(frozen=True)
class Histogram(Marginals):
    """Counts of every draw, in bins of (x − origin) / scale, and the extreme draws."""

    counts: np.ndarray
    origin: np.ndarray
    scale: np.ndarray
    least: np.ndarray
    most: np.ndarray

    def quantile(self, q: float | np.ndarray) -> np.ndarray:
        levels = np.broadcast_to(q, self.origin.shape).ravel()
        blocks = (slice(start, start + _BLOCK) for start in range(0, levels.size, _BLOCK))
        values = [self._block_quantile(block, levels[block]) for block in blocks]
        return np.concatenate(values).reshape(self.origin.shape)

    def mapped(self, place: Map, stretch: Map) -> "Histogram":
        origin, least, most = map(place, (self.origin, self.least, self.most))
        return Histogram(self.counts, origin, stretch(self.scale), least, most)

    def _block_quantile(self, block: slice, q: np.ndarray) -> np.ndarray:
        counts = self.counts[block]
        origin, scale, least, most = (
            array.ravel()[block] for array in (self.origin, self.scale, self.least, self.most)
        )
        running = np.cumsum(counts, axis=1, dtype=np.uint32)
        draws = running[:, -1].astype(float)
        # The k-th of n sorted draws stands for the probability k / (n + 1).
        rank = np.clip(q * (draws + 1) - 0.5, 1e-9, draws * (1 - 1e-12))
        index = (running < rank[:, None]).sum(axis=1)
        rows = np.arange(len(counts))
        upto, inside = running[rows, index].astype(float), counts[rows, index]
        share = (rank - upto + inside) / inside
        # In a tail the distribution function is much straighter on the logit scale.
        low, middle, high = (
            scipy.special.logit(np.clip(r / draws, 1e-12, 1 - 1e-12))
            for r in (upto - inside, rank, upto)
        )
        interior = np.minimum(upto - inside, draws - upto) > inside / 4
        share = np.where(interior, (middle - low) / (high - low), share)
        left, right = (
            np.clip(origin + scale * _bin_edge(edge, counts.shape[1]), least, most)
            for edge in (index, index + 1)
        )
        return (left + share * (right - left)).astype(self.origin.dtype)
