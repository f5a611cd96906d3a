"""How several named arrays lie in the one array that solvers work on."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxinv.support.checks import Shape


@dataclasses.dataclass(frozen=True)
class Layout:
    """A lone block keeps its shape. Several are flattened, and follow each other."""

    names: tuple[str, ...]
    shapes: tuple[Shape, ...]

    @classmethod
    def of(cls, shape: "Shape | Layout") -> "Layout":
        return shape if isinstance(shape, Layout) else cls(("x",), (shape,))

    @property
    def single(self) -> bool:
        return len(self.names) == 1

    @property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes]

    @property
    def ends(self) -> list[int]:
        return list(itertools.accumulate(self.sizes))

    @property
    def shape(self) -> Shape:
        return self.shapes[0] if self.single else (sum(self.sizes),)

    def only(self, names: Sequence[str]) -> "Layout":
        return Layout(tuple(names), tuple(self.shapes[self.names.index(name)] for name in names))

    def split(self, x: Any) -> dict[str, Any]:
        """The blocks of x, which may have leading axes. One number stands for all elements."""
        if self.single or not jnp.ndim(x):
            return dict.fromkeys(self.names, x)
        ends = itertools.pairwise([0, *self.ends])
        return {
            name: x[..., start:stop].reshape(*x.shape[:-1], *shape)
            for name, shape, (start, stop) in zip(self.names, self.shapes, ends, strict=True)
        }

    def join(self, blocks: Iterable[Any], xp: Any = jnp) -> Any:
        """One array from its blocks, each of which may be one that broadcasts to its shape."""
        if self.single:
            return next(iter(blocks))
        pairs = zip(blocks, self.shapes, strict=True)
        return xp.concatenate([xp.broadcast_to(block, shape).ravel() for block, shape in pairs])

    def joined_draws(self, blocks: Sequence[np.ndarray]) -> np.ndarray:
        """`join` on the host, for blocks with the same leading axes."""
        if self.single:
            return blocks[0]
        leading = blocks[0].shape[: -len(self.shapes[0])]
        return np.concatenate(
            [b.reshape(*leading, n) for b, n in zip(blocks, self.sizes, strict=True)], -1
        )

    def taken(self, x: Any, names: Sequence[str], xp: Any = jnp) -> Any:
        """Those blocks, as `only(names)` lays them out."""
        if tuple(names) == self.names:
            return x
        return self.only(names).join(map(self.split(x).__getitem__, names), xp)

    def updated(self, x: Any, names: Sequence[str], part: Any) -> Any:
        """x with those blocks replaced."""
        if tuple(names) == self.names:
            return part
        return self.join((self.split(x) | self.only(names).split(part)).values())

    def element(self, index: int) -> str:
        """Words for the element at a flat index, such as x[3, 4]."""
        starts = itertools.accumulate(self.sizes, initial=0)
        blocks = zip(self.names, self.shapes, starts, strict=False)
        name, shape, start = [block for block in blocks if block[2] <= index][-1]
        return f"{name}{[int(i) for i in np.unravel_index(index - start, shape)]}"
