"""All tables of a network as one vector."""

import numpy as np

from ..variable import Variables


class Parameters:
    """Where each table and each row lies in the vector. Further axes hold several vectors."""

    def __init__(self, variables: Variables) -> None:
        self.shapes = {name: variable.table.shape for name, variable in variables.items()}
        ends = np.cumsum([variable.table.size for variable in variables.values()]).tolist()
        self.slices = dict(zip(variables, map(slice, [0, *ends], ends), strict=True))
        self.size = ends[-1]
        self._lengths = np.concatenate(
            [np.full(shape[:-1], shape[-1]).ravel() for shape in self.shapes.values()]
        )
        self._starts = self._lengths.cumsum() - self._lengths

    def tables(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """The vector cut into tables."""
        return {
            name: vector[self.slices[name]].reshape(shape + vector.shape[1:])
            for name, shape in self.shapes.items()
        }

    def per_row(self, reduction: np.ufunc, vector: np.ndarray) -> np.ndarray:
        """One number for each row."""
        return reduction.reduceat(vector, self._starts)

    def per_entry(self, reduction: np.ufunc, vector: np.ndarray) -> np.ndarray:
        """For each entry, the number of its row."""
        return self.per_row(reduction, vector).repeat(self._lengths, axis=0)

    def normalise(self, weights: np.ndarray) -> np.ndarray:
        """Each row divided by its sum; a row of zeros becomes uniform."""
        weights = weights + (self.per_entry(np.add, weights) == 0)
        return weights / self.per_entry(np.add, weights)

    def softmax(self, logits: np.ndarray) -> np.ndarray:
        """Rows in proportion to exp(logits)."""
        return self.normalise(np.exp(logits - self.per_entry(np.maximum, logits)))
