"""Code of many small steps that is written once, and runs either on tensors or straight on NumPy's arrays.

Compiled code and gradients of gradients need each step as an op on tensors. A plain eager call does not, and on small
arrays making those tensors takes longer than the arithmetic. A formula uses operators, the methods that tensors and
arrays share, and the functions in its first argument, `ops`.
"""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeAlias

from minigrad.autodiff.core import Function, Tensor, attach
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import CPU, as_dtype, positions
from minigrad.backends.cpu import quiet_context

Ops: TypeAlias = SimpleNamespace
Values: TypeAlias = Any  #: a tensor or a NumPy array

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

    The function gives its result and the gradient rule of `x`, or None. Any further results have no gradient.
    """

    @functools.wraps(function)
    def op(x: Tensor, *others: Any) -> Any:
        if mode.hook is not None or x.backend is not CPU:
            y, rule, *more = function(ON_TENSORS, x, *others)
            y = attach(y, (x,), (rule,)) if rule else y
            return (y, *map(Tensor.detach, more)) if more else y

        def either_rule(g: Tensor, y: Tensor) -> Tensor:
            if mode.grad_enabled or mode.hook is not None:  # the steps that the rule builds on must be tensors too
                return function(ON_TENSORS, x, *others)[1](g, y)
            return Tensor(quiet_context().run(rule, g.array, y.array), x.dtype, CPU)

        arrays = others and [other.array if type(other) is Tensor else other for other in others]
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
