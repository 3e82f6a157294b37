"""Operators, comparisons and choices between values, each beside its gradient.

A gradient rule may return the broadcast shape; the backward pass sums it down to the input's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.autodiff.core import Rule, Tensor, attach, method
from minigrad.autodiff.formulas import in_formulas, rule_formula
from minigrad.autodiff.mode import engine, mode
from minigrad.autodiff.operands import (
    BOOL,
    CPU,
    INT64,
    TensorLike,
    apply,
    as_tensor,
    astype,
    filled,
    floating,
    operand_for,
    promote,
)
from minigrad.backends.cpu import quiet_context


def pass_through(g: Tensor, y: Tensor) -> Tensor:
    """The rule of an input that gets the result's gradient unchanged."""
    return g


def _opposite(g: Tensor, y: Tensor) -> Tensor:
    return negative(g)


@method("__add__", "__radd__")
def add(a: TensorLike, b: TensorLike) -> Tensor:
    """`a + b`."""
    return apply("add", (a, b), (pass_through, pass_through))


@method("__sub__", "__rsub__")
def subtract(a: TensorLike, b: TensorLike) -> Tensor:
    """`a - b`."""
    difference = apply("subtract", (a, b), (pass_through, _opposite))
    if difference.dtype is BOOL:
        raise ValueError("truth values cannot be subtracted or negated; use ^ or ~, or cast them with astype")
    return difference


@method("__neg__")
def negative(x: TensorLike) -> Tensor:
    """`-x`."""
    x = as_tensor(x)
    return subtract(False, x) if x.dtype is BOOL else apply("negative", (x,), (_opposite,))


@method("__pos__")
def positive(x: TensorLike) -> Tensor:
    """`+x`, which is `x`."""
    return as_tensor(x)


@method("__mul__", "__rmul__")
def multiply(a: TensorLike, b: TensorLike) -> Tensor:
    """`a * b`."""
    return apply("multiply", (a, b), _PRODUCT_RULES)


@in_formulas(CPU.chain)
def chain(a: TensorLike, b: TensorLike) -> Tensor:
    """`a * b`, but zero wherever either is zero. Rules multiply with this, so an unused NaN stays unused."""
    return apply("chain", (a, b), _PRODUCT_RULES)


_times = rule_formula(lambda ops, g, factor: ops.chain(g, factor))
_PRODUCT_RULES: tuple[Rule, Rule] = (lambda g, y: _times(g, y.inputs[1]), lambda g, y: _times(g, y.inputs[0]))


def multiply_add(
    a: Tensor, b: Tensor, bias: Tensor, primitive: str = "multiply", rules: Any = _PRODUCT_RULES
) -> Tensor:
    """`a * b + bias`, or with "matmul" and its rules `a @ b + bias`. A plain eager call records it as one op."""
    if mode.hook is None and a.backend is b.backend is bias.backend is CPU and a.dtype is b.dtype is bias.dtype:
        total = quiet_context().run(np.add, getattr(CPU, primitive)(a.array, b.array), bias.array)
        return attach(Tensor(total, a.dtype, CPU), (a, b, bias), (*rules, pass_through))
    return apply(primitive, (a, b), rules) + bias


@method("__truediv__", "__rtruediv__")
def divide(a: TensorLike, b: TensorLike) -> Tensor:
    """`a / b`."""
    if type(a) is not Tensor or a.dtype.kind != "f":
        a, b = promote(a, b)
        a = floating(a)
    return apply("divide", (a, b), _QUOTIENT_RULES)


_QUOTIENT_RULES = (lambda g, y: chain(g, 1 / y.inputs[1]), lambda g, y: -chain(g, y / y.inputs[1]))


@method("__floordiv__", "__rfloordiv__")
def floor_divide(a: TensorLike, b: TensorLike) -> Tensor:
    """`a // b`: the quotient, rounded down."""
    a, b = promote(a, b)
    if a.dtype.kind != "f":
        return apply("floor_divide", (a, b))
    a, b = a.detach(), b.detach()
    rest, wraps = _truncated_remainder(a, b)
    nearly_whole = (a - rest) / b - astype(wraps, a.dtype)
    whole = apply("floor", (nearly_whole,))
    whole = where(nearly_whole - whole > 0.5, whole + 1, whole)
    return where(b == 0, a / b, where(nearly_whole == 0, a / b * 0, whole))  # a zero has the sign of the quotient


def _truncated_remainder(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The exact remainder with the sign of `a`, and where that is not the sign of `b`. It has no gradient."""
    rest = apply("fmod", (a, b))
    return rest, (rest != 0) & ((rest < 0) != (b < 0))


@method("__mod__", "__rmod__")
def remainder(a: TensorLike, b: TensorLike) -> Tensor:
    """`a % b`, which has the sign of `b`."""
    a, b = promote(a, b)
    if a.dtype.kind != "f":
        return where(b == 0, 0, a - a // b * b)
    rest, wraps = _truncated_remainder(a, b)
    divisor = b.detach()
    rest = where(wraps, rest + divisor, where(rest == 0, 0 / divisor, rest))  # a zero has the sign of `b`
    return attach(rest, (a, b), (pass_through, lambda g, y: -chain(g, a // b)))


@method("__pow__", "__rpow__")
def power(a: TensorLike, b: TensorLike) -> Tensor:
    """`a ** b`."""
    if type(b) in (int, float) and b in (1, 2, 3, 4):  # products are quicker, and as exact
        a, _ = promote(a, b)
        return a if b == 1 else a * power(a, b - 1)
    if type(b) is float and b == 0.5:  # as in NumPy, down to the result at minus infinity
        return sqrt(a)
    a, b = promote(a, b)
    if a.dtype.kind != "f":
        return _integer_power(a, b)
    rules = (
        lambda g, y: chain(g, chain(b, a ** (b - 1))),
        lambda g, y: chain(g, chain(y, log(where(a == 0, 1, a)))),
    )
    return apply("pow", (a, b), rules)


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """By squaring. Six bits of exponent are enough: any larger power of 2 or more overflows."""
    require(exponent >= 0, exponent, lambda value: ValueError(f"an integer cannot take the negative power {value}"))
    exponent = where(exponent < 64, exponent, 62 + (exponent & 1))
    result = filled((), 1, base.dtype, base.backend)
    for bit in range(6):
        result = where((exponent >> bit) & 1, result * base, result)
        base = base * base
    return result


def square(x: TensorLike) -> Tensor:
    """`x * x`."""
    x = as_tensor(x)
    return x * x


def reciprocal(x: TensorLike) -> Tensor:
    """`1 / x`."""
    return 1 / floating(x)


@method()
@in_formulas(np.sqrt)
def sqrt(x: TensorLike) -> Tensor:
    """The square root. Its gradient at zero is infinite.

    >>> mg.sqrt(mg.tensor([4.0, 9.0]))
    tensor([2., 3.])
    """
    return apply("sqrt", (floating(x),), (lambda g, y: chain(g, 0.5 / y),))


@method()
@in_formulas(np.log)
def log(x: TensorLike) -> Tensor:
    """The natural logarithm.

    >>> mg.log(mg.tensor([1.0, 0.0]))
    tensor([  0., -inf])
    """
    x = floating(x)
    return apply("log", (x,), (lambda g, y: chain(g, 1 / x),))


@method("__eq__")
def equal(a: TensorLike, b: TensorLike) -> Tensor:
    """`a == b`."""
    return NotImplemented if b is None or isinstance(b, str) else apply("equal", (a, b), (), (), BOOL)


@method("__ne__")
def not_equal(a: TensorLike, b: TensorLike) -> Tensor:
    """`a != b`."""
    return NotImplemented if b is None or isinstance(b, str) else apply("not_equal", (a, b), (), (), BOOL)


@method("__lt__", "__gt__")
def less(a: TensorLike, b: TensorLike) -> Tensor:
    """`a < b`."""
    return apply("less", (a, b), (), (), BOOL)


@method("__le__", "__ge__")
def less_equal(a: TensorLike, b: TensorLike) -> Tensor:
    """`a <= b`."""
    return apply("less_equal", (a, b), (), (), BOOL)


def _bit_operands(a: TensorLike, b: TensorLike) -> tuple[Tensor, Tensor]:
    a, b = promote(a, b)
    if a.dtype.kind == "f":
        raise ValueError(f"&, |, ^, ~, << and >> take truth values or integers, not {a.dtype}")
    return a, b


@method("__and__", "__rand__")
def bitwise_and(a: TensorLike, b: TensorLike) -> Tensor:
    """`a & b`."""
    return apply("bitwise_and", _bit_operands(a, b))


@method("__or__", "__ror__")
def bitwise_or(a: TensorLike, b: TensorLike) -> Tensor:
    """`a | b`."""
    return apply("bitwise_or", _bit_operands(a, b))


@method("__xor__", "__rxor__")
def bitwise_xor(a: TensorLike, b: TensorLike) -> Tensor:
    """`a ^ b`."""
    return apply("bitwise_xor", _bit_operands(a, b))


@method("__rshift__", "__rrshift__")
def bitwise_right_shift(a: TensorLike, b: TensorLike) -> Tensor:
    """`a >> b`."""
    return apply("bitwise_right_shift", _bit_operands(a, b))


@method("__lshift__", "__rlshift__")
def bitwise_left_shift(a: TensorLike, b: TensorLike) -> Tensor:
    """`a << b`."""
    a, b = _bit_operands(a, b)
    places = astype(b, INT64)
    power_of_two = where(places == 63, -(2**63), bitwise_right_shift(2**62, (62 - places) & 63))
    power_of_two = where((places < 0) | (places > 63), 0, power_of_two)
    return astype(astype(a, INT64) * power_of_two, a.dtype)


@method("__invert__")
def invert(x: TensorLike) -> Tensor:
    """`~x`."""
    x = as_tensor(x)
    all_bits = np.iinfo(x.dtype).max if x.dtype.kind == "u" else -1
    return x ^ filled((), all_bits, x.dtype, x.backend)


@in_formulas(CPU.where)
def where(condition: TensorLike, a: TensorLike, b: TensorLike) -> Tensor:
    """`a` where the condition holds, else `b`. The branch not taken gets no gradient, even if it is NaN.

    >>> x = mg.tensor([-1.0, 4.0])
    >>> mg.where(x > 0, mg.sqrt(x), 0.0)
    tensor([0., 2.])
    """
    if not isinstance(a, Tensor) and not isinstance(b, Tensor) and isinstance(condition, Tensor):
        a = operand_for(astype(condition, BOOL), a)
    a, b = promote(a, b)
    if type(condition) is not Tensor or condition.dtype is not BOOL or condition.backend is not a.backend:
        condition = operand_for(a, condition) if isinstance(condition, Tensor) else condition
        condition = as_tensor(condition, BOOL, a.backend)
    return apply("where", (condition, a, b), _WHERE_RULES)


_WHERE_RULES = (pass_through, lambda g, y: where(y.inputs[0], g, 0), lambda g, y: where(y.inputs[0], 0, g))


def _share(g: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return where(loses, 0, where(ties, g * 0.5, g))


def maximum(a: TensorLike, b: TensorLike) -> Tensor:
    """The larger of each pair, or NaN if either is. A tie shares the gradient evenly.

    >>> mg.maximum(mg.tensor([1.0, 5.0]), 2.0)
    tensor([2., 5.])
    """
    a, b = promote(a, b)
    return apply("maximum", (a, b), (lambda g, y: _share(g, a < b, a == b), lambda g, y: _share(g, b < a, a == b)))


def minimum(a: TensorLike, b: TensorLike) -> Tensor:
    """The smaller of each pair, or NaN if either is. A tie shares the gradient evenly.

    >>> mg.minimum(mg.tensor([1.0, 5.0]), 2.0)
    tensor([1., 2.])
    """
    a, b = promote(a, b)
    return apply("minimum", (a, b), (lambda g, y: _share(g, b < a, a == b), lambda g, y: _share(g, a < b, a == b)))


@method()
def clip(x: TensorLike, min: TensorLike = None, max: TensorLike = None) -> Tensor:
    """`x` limited to [`min`, `max`]. On a bound itself, the gradient goes to `x`.

    >>> mg.clip(mg.tensor([-2.0, 0.5, 2.0]), 0, 1)
    tensor([0. , 0.5, 1. ])
    """
    x = as_tensor(x)
    if min is not None:
        x = where((x >= min) | (x != x), x, min)
    if max is not None:
        x = where((x <= max) | (x != x), x, max)
    return x


@in_formulas(CPU.require)
def require(ok: Tensor, values: Tensor, error: Callable[[Any], Exception]) -> None:
    """Raise `error(value)` for the first of `values` where `ok`, of the same shape, is false.

    Unlike an `if`, this can be compiled; compiled code makes all its checks before it changes any state.
    """
    engine(ok.backend).require(ok.value().array, values.value().array, error)
