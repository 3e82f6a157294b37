"""Tensors, their ops and their gradients. Each name that is imported or assigned here is public."""

# ruff: noqa: F401, I001
# fmt: off
from math import e, inf, nan, pi
from types import ModuleType as _ModuleType
from typing import TYPE_CHECKING as _TYPE_CHECKING

from numpy import float32, float64, int8, int16, int32, int64, uint8, uint16, uint32, uint64
from numpy import can_cast, finfo, iinfo, isdtype, newaxis

from minigrad.autodiff import interop  # gives Tensor its methods for NumPy
from minigrad.autodiff.core import Tensor
from minigrad.autodiff.equations import odeint
from minigrad.autodiff.loops import scan, while_loop
from minigrad.autodiff.mode import no_grad
from minigrad.autodiff.operands import astype
from minigrad.autodiff.ops.activations import elu, gelu, leaky_relu, relu, sigmoid, silu, softplus
from minigrad.autodiff.ops.arithmetic import (
    add, bitwise_and, bitwise_left_shift, bitwise_or, bitwise_right_shift, bitwise_xor, clip, divide, equal,
    floor_divide, invert, less, less_equal, log, maximum, minimum, multiply, negative, not_equal, positive, power,
    reciprocal, remainder, require, sqrt, square, subtract, where,
)
from minigrad.autodiff.ops.arranging import (
    broadcast_arrays, broadcast_shapes, expand_dims, flip, matrix_transpose, meshgrid, moveaxis, repeat, roll, split,
    swapaxes, tile, unstack,
)
from minigrad.autodiff.ops.contractions import einsum, outer, tensordot, vecdot
from minigrad.autodiff.ops.creation import (
    arange, asarray, from_dlpack, full, full_like, linspace, ones, ones_like, result_type, tensor, zeros, zeros_like,
)
from minigrad.autodiff.ops.functions import abs, cos, exp, expm1, log1p, log2, log10, sin, tanh
from minigrad.autodiff.ops.gathering import one_hot, segment_sum, take, take_along_axis
from minigrad.autodiff.ops.indexing import pad, slice_at
from minigrad.autodiff.ops.logic import (
    greater, greater_equal, isfinite, isinf, isnan, logical_and, logical_not, logical_or, logical_xor,
)
from minigrad.autodiff.ops.matrices import diag, diagonal, eye, trace, tril, triu
from minigrad.autodiff.ops.probabilities import log_softmax, logaddexp, logsumexp, softmax
from minigrad.autodiff.ops.reductions import (
    argmax, argmin, count_nonzero, cumprod, cumsum, cumulative_prod, cumulative_sum, diff, max, mean, min, norm, prod,
    std, sum, var,
)
from minigrad.autodiff.ops.rounding import ceil, copysign, floor, nextafter, sign, signbit, trunc
from minigrad.autodiff.ops.shapes import broadcast_to, concatenate, matmul, reshape, squeeze, stack, transpose
from minigrad.autodiff.ops.special import erf, lgamma
from minigrad.autodiff.ops.trigonometry import (
    arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, cosh, hypot, sinh, tan,
)
from minigrad.autodiff.random import seed
from minigrad.autodiff.sorting import argsort, interp, isin, searchsorted, sort, topk
from minigrad.autodiff.transforms.checking import gradcheck
from minigrad.autodiff.transforms.custom import custom_gradient
from minigrad.autodiff.transforms.derivatives import grad, jvp, value_and_grad, vjp
from minigrad.autodiff.transforms.jacobians import hessian, jacobian
from minigrad.autodiff.transforms.vectorizing import vmap
# fmt: on

# NumPy's other names for the same ops.
acos, asin, atan, atan2, acosh, asinh, atanh = arccos, arcsin, arctan, arctan2, arccosh, arcsinh, arctanh
bitwise_invert, left_shift, right_shift = invert, bitwise_left_shift, bitwise_right_shift
concat, permute_dims = concatenate, transpose
conj = real = positive  # tensors hold no complex numbers
empty, empty_like = zeros, zeros_like  # and never change

if not _TYPE_CHECKING:  # a type checker cannot read this list, and without it takes every name above
    __all__ = [name for name, value in globals().items() if name[0] != "_" and not isinstance(value, _ModuleType)]
