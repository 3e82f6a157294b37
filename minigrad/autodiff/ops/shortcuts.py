"""An op that is composed of many primitives compiles to one quick loop, but eagerly pays for each of them."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from minigrad.autodiff.core import Tensor, attach
from minigrad.autodiff.mode import engine
from minigrad.autodiff.operands import CPU, TensorLike, as_dtype, broadcast_shape, floating, promote
from minigrad.autodiff.ops.arithmetic import chain

Op: TypeAlias = Callable[..., Tensor]


def runs_on_numpy(x: Tensor) -> bool:
    return engine(x.backend) is CPU


def numpy_shortcut(function: Callable[..., Any]) -> Callable[[Op], Op]:
    """Decorate a function of tensors, so that NumPy's `function` runs in its place wherever NumPy does the work.

    Both take the same arguments, of which the first is a tensor. No gradient flows through either.
    """
    quiet = np.errstate(all="ignore")(function)

    def decorate(composed: Op) -> Op:
        @functools.wraps(composed)
        def either(*arguments: Any) -> Tensor:
            if runs_on_numpy(arguments[0]):
                try:
                    array = quiet(*[x.array if type(x) is Tensor else x for x in arguments])
                    return Tensor(array, as_dtype(array.dtype), CPU)
                except np.linalg.LinAlgError:  # the composed function can say which matrix is at fault
                    pass
            return composed(*[x.detach() if type(x) is Tensor else x for x in arguments])

        return either

    return decorate


def elementwise(function: Callable[..., Any] | None, *slopes: Callable[..., TensorLike]) -> Callable[[Op], Op]:
    """Make an op of a function of one or two float tensors, with NumPy's `function`, if any, as its shortcut.

    There is a slope for each operand: the derivative, as a function of the operands and the result.
    """
    rules = [lambda g, y, slope=slope: chain(g, slope(*y.inputs, y)) for slope in slopes]

    def decorate(composed: Op) -> Op:
        value_of = numpy_shortcut(function)(composed) if function else lambda *xs: composed(*[x.detach() for x in xs])

        @functools.wraps(composed)
        def op(*operands: TensorLike) -> Tensor:
            if len(operands) != len(slopes):
                raise TypeError(f"{composed.__name__} takes {len(slopes)} operand(s), not {len(operands)}")
            inputs = [floating(x) for x in (promote(*operands) if len(operands) == 2 else operands)]
            if inputs[0].shape != inputs[-1].shape:
                broadcast_shape(composed.__name__, inputs[0].shape, inputs[-1].shape)
            return attach(value_of(*inputs), inputs, rules)

        return op

    return decorate
