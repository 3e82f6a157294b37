"""An op that is composed of many primitives compiles to one quick loop, but eagerly pays for each of them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.mode import engine
from minigrad.autodiff.operands import CPU, as_dtype


def numpy_shortcut(function: Callable[..., Any]) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Decorate a function of tensors, so that NumPy's `function` runs in its place wherever NumPy does the work.

    Both take the same arguments, of which the first is a tensor. No gradient flows through either.
    """
    quiet = np.errstate(all="ignore")(function)

    def decorate(composed: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @functools.wraps(composed)
        def either(*arguments: Any) -> Tensor:
            if engine(arguments[0].backend) is not CPU:
                return composed(*[x.detach() if type(x) is Tensor else x for x in arguments])
            array = quiet(*[x.array if type(x) is Tensor else x for x in arguments])
            return Tensor(array, as_dtype(array.dtype), CPU)

        return either

    return decorate
