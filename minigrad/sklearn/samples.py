"""Training rows, served in batches of one shape, so that one program serves every fold of a search."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse

from minigrad.autodiff import Tensor, from_dlpack
from minigrad.sklearn.network import Design

BLOCK = 256  # rows
SMALL_NETWORK = 2**14  # weights; up to this, a block of padding costs less than compiling for another size
LEAST_DENSITY = 0.2
FEW_COLUMNS, FEW_CELLS = 128, 2**24


def is_too_sparse(x: Any) -> bool:
    """Whether sparse products would be quicker than dense ones, or a dense copy far larger than `x`."""
    if not issparse(x):
        return False
    rows, columns = x.shape
    is_small = columns <= FEW_COLUMNS and rows * columns <= FEW_CELLS
    return not is_small and x.nnz < LEAST_DENSITY * rows * columns


def padded_size(rows: int, design: Design, incremental: bool = False) -> int:
    """The size of a batch that holds all the rows: a multiple of `BLOCK`, or a smaller power of two if that pays."""
    whole_blocks = rows + -rows % BLOCK
    if design.weight_count <= SMALL_NETWORK and not incremental:
        return whole_blocks
    return min(whole_blocks, 2 ** (rows - 1).bit_length())


class Samples:
    """Features, targets and sample weights, in the dtype that NumPy's arithmetic gives them in scikit-learn."""

    def __init__(self, estimator: Any, x: Any, y: np.ndarray, weights: np.ndarray | None) -> None:
        if weights is not None and not weights.any():
            raise ValueError("the sample weights of the training rows are all zero; give some rows a weight")
        if estimator.out_activation_ == "exp" and y.min() < 0:
            raise ValueError(f"loss='poisson' needs targets of 0 or more, but y has {y.min()}")
        self.rows, self.device = len(y), estimator.device
        coef_dtype = np.float64 if estimator.solver == "lbfgs" else estimator.coefs_[0].dtype
        is_single = np.result_type(x.dtype, y.dtype, coef_dtype) == np.float32
        self.dtype = np.dtype(np.float32 if is_single else np.float64)
        self.x = x.toarray(order="C") if issparse(x) else np.ascontiguousarray(x)
        self.y = np.ascontiguousarray(y)
        self.weights = np.ones(self.rows, self.dtype) if weights is None else np.ascontiguousarray(weights)

    def batches(self, order: np.ndarray, size: int) -> Iterator[tuple[int, list[Tensor]]]:
        """The count of rows in each batch, and its features, targets and weights.

        The last batch is filled up with copies of its last row, which have no weight.
        """
        for start in range(0, self.rows, size):
            chosen = order[start : start + size]
            count = len(chosen)
            if count < size:
                chosen = np.concatenate([chosen, chosen[-1:].repeat(size - count)])
            x, y, weights = self.x.take(chosen, 0), self.y.take(chosen, 0), self.weights.take(chosen)
            weights[count:] = 0
            yield count, [from_dlpack(part.astype(self.dtype, copy=False)).to(self.device) for part in (x, y, weights)]
