"""Tensors, their ops and their gradients."""

from minigrad.autodiff.arithmetic import clip, log, maximum, minimum, require, sqrt, where
from minigrad.autodiff.core import Tensor
from minigrad.autodiff.creation import arange, from_dlpack, full, linspace, ones, ones_like, tensor, zeros, zeros_like
from minigrad.autodiff.functions import (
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
from minigrad.autodiff.indexing import pad
from minigrad.autodiff.mode import no_grad
from minigrad.autodiff.operands import astype
from minigrad.autodiff.probabilities import log_softmax, logsumexp, softmax
from minigrad.autodiff.random import seed
from minigrad.autodiff.reductions import argmax, argmin, cumsum, max, mean, min, norm, prod, std, sum, var
from minigrad.autodiff.shapes import broadcast_to, concatenate, matmul, reshape, stack, transpose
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
    "zeros",
    "zeros_like",
]
