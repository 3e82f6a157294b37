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
        self.targets = np.empty((self.rows, y.shape[1] + 1), self.dtype)  #: `y`, and then a column of weights
        self.targets[:, :-1] = y
        self.targets[:, -1] = 1 if weights is None else weights

    def batches(self, order: np.ndarray, size: int) -> Iterator[tuple[int, Tensor, Tensor]]:
        """The count of rows in each batch, its part of `x`, and its part of `targets`.

        The last batch is filled up with copies of its last row, which have no weight.
        """
        for start in range(0, self.rows, size):
            chosen = order[start : start + size]
            count = len(chosen)
            if count < size:
                chosen = np.concatenate([chosen, chosen[-1:].repeat(size - count)])
            x, targets = self.x.take(chosen, 0).astype(self.dtype, copy=False), self.targets.take(chosen, 0)
            targets[count:, -1] = 0
            yield count, from_dlpack(x).to(self.device), from_dlpack(targets).to(self.device)
