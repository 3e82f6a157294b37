"""Tensors, their ops and their gradients."""

from minigrad.autodiff import interop  # noqa: F401  (gives Tensor its methods for NumPy)
from minigrad.autodiff.core import Tensor
from minigrad.autodiff.loops import scan, while_loop
from minigrad.autodiff.mode import no_grad
from minigrad.autodiff.operands import astype
from minigrad.autodiff.ops.arithmetic import clip, log, maximum, minimum, require, sqrt, where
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
from minigrad.autodiff.ops.indexing import pad
from minigrad.autodiff.ops.probabilities import log_softmax, logsumexp, softmax
from minigrad.autodiff.ops.reductions import argmax, argmin, cumsum, max, mean, min, norm, prod, std, sum, var
from minigrad.autodiff.ops.shapes import broadcast_to, concatenate, matmul, reshape, stack, transpose
from minigrad.autodiff.random import seed
from minigrad.autodiff.transforms import custom_gradient, grad, gradcheck, hessian, jacobian, jvp, value_and_grad

__all__ = [
    "Tensor",
    "abs",
    "arange",
    "argmax",
    "argmin",
    "astype",
    "broadcast_to",
    "clip",
    "concatenate",
    "cos",
    "cumsum",
    "custom_gradient",
    "elu",
    "exp",
    "expm1",
    "from_dlpack",
    "full",
    "gelu",
    "grad",
    "gradcheck",
    "hessian",
    "jacobian",
    "jvp",
    "leaky_relu",
    "linspace",
    "log",
    "log1p",
    "log_softmax",
    "logsumexp",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "no_grad",
    "norm",
    "ones",
    "ones_like",
    "pad",
    "prod",
    "relu",
    "require",
    "reshape",
    "scan",
    "seed",
    "sigmoid",
    "silu",
    "sin",
    "softmax",
    "softplus",
    "sqrt",
    "stack",
    "std",
    "sum",
    "tanh",
    "tensor",
    "transpose",
    "value_and_grad",
    "var",
    "where",
    "while_loop",
    "zeros",
    "zeros_like",
]
