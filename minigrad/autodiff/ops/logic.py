"""Tests of values, and logic on truth values. Any number but zero counts as true."""

import math

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.operands import BOOL, TensorLike, as_tensor, astype
from minigrad.autodiff.ops.arithmetic import less, less_equal
from minigrad.autodiff.ops.arranging import on_one_device


def greater(a: TensorLike, b: TensorLike) -> Tensor:
    """`a > b`."""
    return less(b, a)


def greater_equal(a: TensorLike, b: TensorLike) -> Tensor:
    """`a >= b`."""
    return less_equal(b, a)


def logical_and(a: TensorLike, b: TensorLike) -> Tensor:
    """Whether both are true."""
    a, b = on_one_device((a, b))
    return astype(a, BOOL) & astype(b, BOOL)


def logical_or(a: TensorLike, b: TensorLike) -> Tensor:
    """Whether either is true."""
    a, b = on_one_device((a, b))
    return astype(a, BOOL) | astype(b, BOOL)


def logical_xor(a: TensorLike, b: TensorLike) -> Tensor:
    """Whether just one is true."""
    a, b = on_one_device((a, b))
    return astype(a, BOOL) ^ astype(b, BOOL)


def logical_not(x: TensorLike) -> Tensor:
    """Whether `x` is false."""
    return as_tensor(x) == 0


def isnan(x: TensorLike) -> Tensor:
    """Whether `x` is NaN."""
    x = as_tensor(x)
    return x != x


def isinf(x: TensorLike) -> Tensor:
    """Whether `x` is plus or minus infinity."""
    return abs(as_tensor(x).detach()) == math.inf


def isfinite(x: TensorLike) -> Tensor:
    """Whether `x` is neither infinite nor NaN."""
    return abs(as_tensor(x).detach()) < math.inf
