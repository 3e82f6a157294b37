"""Attention between the positions of sequences, of shape (n, time, size)."""

import math
from typing import Any

from minigrad.autodiff import Tensor, ones, softmax, swapaxes, tril, where, zeros
from minigrad.autodiff.operands import BOOL, TensorLike, as_tensor
from minigrad.autodiff.variable import Parameter
from minigrad.backends import Backend, Shape
from minigrad.nn.checks import count_of
from minigrad.nn.init import glorot_uniform
from minigrad.nn.layers import part_of
from minigrad.nn.module import Layer


class MultiHeadAttention(Layer):
    """Each position of `x` takes a weighted mean over the positions of `context`, which by default is `x` itself.

    `layer(x, context=None, mask=None)` takes (n, queries, size) and (n, keys, size), and gives the shape of `x`. Each
    head computes `softmax(q @ k.mT / sqrt(size / heads)) @ v` on its share of the projected queries, keys and values.

    `mask` is True where a query may look at a key. It broadcasts to (n, queries, keys) or, with four axes, to
    (n, heads, queries, keys). With `causal`, query i sees no key after i. A query that may see none takes zeros.

    `in_weight` is (3 * size, size), for the queries, keys and values in turn, and `out_weight` is (size, size). As in
    PyTorch, each has a row for each output.

    >>> mg.nn.MultiHeadAttention(8, heads=2, causal=True)(mg.ones((5, 10, 8))).shape
    (5, 10, 8)
    """

    def __init__(self, size: int, heads: int, *, causal: bool = False) -> None:
        self.heads = count_of("heads", heads)
        size = part_of("size", size, "heads", heads) * self.heads
        self.in_weight = Parameter(glorot_uniform((3 * size, size)))
        self.in_bias = Parameter(zeros(3 * size))
        self.out_weight = Parameter(glorot_uniform((size, size)))
        self.out_bias = Parameter(zeros(size))
        self.causal = bool(causal)

    def forward(self, x: TensorLike, context: TensorLike = None, mask: TensorLike = None) -> Tensor:
        x = self._sequences("x", x)
        context = x if context is None else self._sequences("context", context)
        if context.shape[:-2] != x.shape[:-2]:
            raise ValueError(f"x and context must have the same rows, not shapes {x.shape} and {context.shape}")
        queries, keys, values = self._project(x, 0), self._project(context, 1), self._project(context, 2)
        scores = (queries * queries.shape[-1] ** -0.5) @ swapaxes(keys, -1, -2)

        if self.causal:
            scores = where(tril(ones(scores.shape[-2:], BOOL, x.device)), scores, -math.inf)
        if mask is None:
            weights = softmax(scores)
        else:
            scores = where(_mask_for(scores.shape, mask, x.backend), scores, -math.inf)
            weights = where(scores == -math.inf, 0, softmax(scores))  # with nothing to see, softmax gives NaN
        mixed = swapaxes(weights @ values, -2, -3).reshape(x.shape)
        return mixed @ self.out_weight.T + self.out_bias

    def _sequences(self, name: str, given: TensorLike) -> Tensor:
        x, size = as_tensor(given, self.in_weight.dtype, self.in_weight.backend), len(self.out_bias)
        if x.ndim < 2 or x.shape[-1] != size:
            raise ValueError(f"{name} must have the shape (n, time, {size}), not {x.shape}")
        return x

    def _project(self, x: Tensor, part: int) -> Tensor:
        """The queries (part 0), keys (1) or values (2), of shape (n, heads, time, size / heads)."""
        size = x.shape[-1]
        rows = slice(part * size, (part + 1) * size)
        y = x @ self.in_weight[rows].T + self.in_bias[rows]
        return swapaxes(y.reshape(*x.shape[:-1], self.heads, size // self.heads), -2, -3)

    def config(self) -> dict[str, Any]:
        return {"size": len(self.out_bias), "heads": self.heads, "causal": self.causal}


def _mask_for(scores: Shape, given: TensorLike, backend: Backend) -> Tensor:
    """A mask that broadcasts to scores of shape (n, heads, queries, keys)."""
    mask = as_tensor(given, backend=backend)
    if mask.dtype.kind == "f":
        raise ValueError(f"a mask is True where a query may look, and not {mask.dtype}; compare it, as in mask == 1")
    for_each_head = mask.ndim >= len(scores)
    wanted = scores if for_each_head else (*scores[:-3], *scores[-2:])
    if mask.ndim > len(wanted) or any(a not in (1, b) for a, b in zip(mask.shape[::-1], wanted[::-1], strict=False)):
        advice = "for one of shape (n, keys), pass mask[:, None]"
        raise ValueError(f"a mask of shape {mask.shape} does not broadcast to {wanted}, (..., queries, keys); {advice}")
    return mask if for_each_head or mask.ndim < 3 else mask[..., None, :, :]
