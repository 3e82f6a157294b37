"""Code of many small steps that is written once, and runs either on tensors or straight on NumPy's arrays.

Compiled code and gradients of gradients need each step as an op on tensors. A plain eager call does not, and on small
arrays making those tensors takes longer than the arithmetic. A formula uses operators, the methods that tensors and
arrays share, and the functions in its first argument, `ops`.
"""

import functools
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any, TypeAlias

from minigrad.autodiff.core import Function, Tensor, attach
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import CPU, as_dtype, positions
from minigrad.backends.cpu import quiet_context

Ops: TypeAlias = SimpleNamespace
Values: TypeAlias = Any  #: a tensor or a NumPy array

#: These mean the same to an array as to a tensor. A NumPy number does not: it would make a float32 array float64.
PLAIN_SETTINGS = frozenset({int, float, tuple, FunctionType})

ON_TENSORS = Ops(detach=Tensor.detach, positions=lambda size, like: positions(size, like.backend, like.dtype))
ON_ARRAYS = Ops(detach=lambda x: x, positions=lambda size, like: CPU.arange(size, like.dtype))


def in_formulas(on_arrays: Callable[..., Any]) -> Callable[[Function], Function]:
    """Put an op in `ops`, with the function that does the same on arrays."""

    def register(op: Function) -> Function:
        setattr(ON_TENSORS, op.__name__.lstrip("_"), op)
        setattr(ON_ARRAYS, op.__name__.lstrip("_"), on_arrays)
        return op

    return register


in_formulas(lambda y, inputs, rules: y)(attach)


def formula(function: Callable[..., tuple[Any, ...]]) -> Callable[..., Any]:
    """Make an op of `function(ops, x, *others)`, which is then called without `ops`.

    The function gives its result and the gradient rule of `x`, or None. Any further results have no gradient. If one
    of the others needs a gradient too, the rule is not used, and all gradients flow through the function's own steps.
    """

    def on_tensors(x: Tensor, *others: Any) -> Any:
        y, rule, *more = function(ON_TENSORS, x, *others)
        if rule and not any(isinstance(other, Tensor) and other.requires_grad for other in others):
            y = attach(y, (x,), (rule,))
        return (y, *map(Tensor.detach, more)) if more else y

    @functools.wraps(function)
    def op(x: Tensor, *others: Any) -> Any:
        if mode.hook is not None or x.backend is not CPU:
            return on_tensors(x, *others)
        arrays = []
        for other in others:
            if type(other) is Tensor and other.history is None:
                arrays.append(other.array)
            elif type(other) in PLAIN_SETTINGS:
                arrays.append(other)
            else:
                return on_tensors(x, *others)

        def either_rule(g: Tensor, y: Tensor) -> Tensor:
            if mode.grad_enabled or mode.hook is not None:  # the steps that the rule builds on must be tensors too
                return function(ON_TENSORS, x, *others)[1](g, y)
            return Tensor(quiet_context().run(rule, g.array, y.array), x.dtype, CPU)

        y, rule, *more = quiet_context().run(function, ON_ARRAYS, x.array, *arrays)
        y = Tensor(y, as_dtype(y.dtype), CPU)
        y = attach(y, (x,), (either_rule,)) if rule else y
        return (y, *[Tensor(array, as_dtype(array.dtype), CPU) for array in more]) if more else y

    return op


def rule_formula(function: Callable[[Ops, Values, Values], Values]) -> Callable[[Tensor, Tensor], Tensor]:
    """Make a gradient rule, or a part of one, of `function(ops, g, x)`. Its result has the dtype of `g`."""

    def rule(g: Tensor, x: Tensor) -> Tensor:
        if mode.grad_enabled or mode.hook is not None or g.backend is not CPU:
            return function(ON_TENSORS, g, x)
        return Tensor(quiet_context().run(function, ON_ARRAYS, g.array, x.array), g.dtype, CPU)

    return rule
