"""Tensors, their ops and their gradients."""

# ruff: noqa: F401
from math import e, inf, nan, pi
from types import ModuleType as _ModuleType
from typing import TYPE_CHECKING as _TYPE_CHECKING

from minigrad.autodiff import interop  # gives Tensor its methods for NumPy
from minigrad.autodiff.core import Tensor
from minigrad.autodiff.loops import scan, while_loop
from minigrad.autodiff.mode import no_grad
from minigrad.autodiff.operands import astype
from minigrad.autodiff.ops.arithmetic import clip, log, maximum, minimum, require, sqrt, where
from minigrad.autodiff.ops.arranging import (
    broadcast_arrays,
    broadcast_shapes,
    expand_dims,
    flip,
    matrix_transpose,
    meshgrid,
    moveaxis,
    repeat,
    roll,
    split,
    swapaxes,
    tile,
    unstack,
)
from minigrad.autodiff.ops.creation import (
    arange,
    from_dlpack,
    full,
    linspace,
    ones,
    ones_like,
    tensor,
    zeros,
    zeros_like,
)
from minigrad.autodiff.ops.functions import (
    abs,
    cos,
    elu,
    exp,
    expm1,
    gelu,
    leaky_relu,
    log1p,
    relu,
    sigmoid,
    silu,
    sin,
    softplus,
    tanh,
)
from minigrad.autodiff.ops.gathering import one_hot, segment_sum, take, take_along_axis
from minigrad.autodiff.ops.indexing import pad, slice_at
from minigrad.autodiff.ops.matrices import diag, diagonal, eye, trace, tril, triu
from minigrad.autodiff.ops.probabilities import log_softmax, logsumexp, softmax
from minigrad.autodiff.ops.reductions import argmax, argmin, cumsum, max, mean, min, norm, prod, std, sum, var
from minigrad.autodiff.ops.shapes import broadcast_to, concatenate, matmul, reshape, stack, transpose
from minigrad.autodiff.random import seed
from minigrad.autodiff.sorting import argsort, interp, isin, searchsorted, sort, topk
from minigrad.autodiff.transforms import custom_gradient, grad, gradcheck, hessian, jacobian, jvp, value_and_grad

if not _TYPE_CHECKING:  # a type checker cannot read this list, and without it takes every name above
    __all__ = [name for name, value in globals().items() if name[0] != "_" and not isinstance(value, _ModuleType)]
