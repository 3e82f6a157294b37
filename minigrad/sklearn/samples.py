"""Training rows, served in batches of one shape, so that one program serves every fold of a search."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse

from minigrad.autodiff import Tensor, from_dlpack

BLOCK = 256  # rows
LEAST_DENSITY = 0.05  # the share of a sparse matrix that must be filled for a dense product to be the quicker one


def is_too_sparse(x: Any) -> bool:
    return issparse(x) and x.nnz < LEAST_DENSITY * x.shape[0] * x.shape[1]


def padded_size(rows: int) -> int:
    """The next power of two, or the next multiple of `BLOCK` if that is less."""
    return min(2 ** (rows - 1).bit_length(), rows + -rows % BLOCK)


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
