"""Training rows in shapes that do not depend on how many there are, so that one program serves every fold."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

DENSE_CELLS = 2**24  # the most of a sparse matrix that is made dense at once


class Samples(NamedTuple):
    x: Any  #: an array or a CSR matrix
    weights: np.ndarray
    y: np.ndarray

    @property
    def rows(self) -> int:
        return len(self.y)

    @property
    def fits_in_memory(self) -> bool:
        """Whether `x` may be held dense as a whole."""
        return not issparse(self.x) or self.rows * self.x.shape[1] <= DENSE_CELLS

    def padded(self, batch: int, dtype: Any) -> "Samples":
        """Dense arrays with a whole number of batches. The rows that are added have no weight."""

        def pad(given: Any) -> np.ndarray:
            array = np.zeros((round_up(self.rows, batch), *given.shape[1:]), dtype)
            array[: self.rows] = given.toarray() if issparse(given) else given
            return array

        return Samples(*map(pad, self))

    def parts(self, order: np.ndarray, size: int) -> Iterator["Samples"]:
        """The rows in this order, `size` at a time."""
        for start in range(0, self.rows, size):
            yield Samples(*(column[order[start : start + size]] for column in self))


def round_up(count: int, multiple: int) -> int:
    return count + -count % multiple
