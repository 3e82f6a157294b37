"""Linear algebra on small matrices, which lie along the last two axes of a tensor."""

from numpy.linalg import LinAlgError

from minigrad.autodiff.linalg.functions import cholesky, det, inv, norm, slogdet, solve, solve_triangular

__all__ = ["LinAlgError", "cholesky", "det", "inv", "norm", "slogdet", "solve", "solve_triangular"]
