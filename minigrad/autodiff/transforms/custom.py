"""`custom_gradient`: a function with a gradient that its author gives."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.autodiff.backward import ancestry, attach_pullback, has_graph
from minigrad.autodiff.core import Tensor, attach, next_serial
from minigrad.autodiff.mode import mode, using
from minigrad.autodiff.operands import TensorLike, as_tensor, operand_for
from minigrad.autodiff.ops.arithmetic import pass_through
from minigrad.autodiff.ops.creation import zeros_like
from minigrad.autodiff.transforms.forward import has_backward_graph, own_copy
from minigrad.autodiff.transforms.hook import Transforming


def custom_gradient(f: Callable[..., tuple[Tensor, Callable[[Tensor], Any]]]) -> Callable[..., Tensor]:
    """Give a function a gradient of your own.

    `f` returns its value and a function from that value's gradient to the gradient of each positional argument:
    one tensor, or a tuple with None for an argument that gets none. Written in tensor ops, that function can
    itself be differentiated and compiled. Both may use NumPy, but then a derivative that would need to see through
    NumPy is refused. Pass parameters as arguments: those in a closure are refused too.

    >>> @mg.custom_gradient
    ... def reversed_gradient(x):
    ...     return x, lambda g: -g
    >>> mg.grad(reversed_gradient)(1.0)
    tensor(-1.)
    """

    @functools.wraps(f)
    def wrapped(*args: Any, **kwargs: Any) -> Tensor:
        serial = mode.last_custom_gradient = next_serial()
        places = [i for i, arg in enumerate(args) if isinstance(arg, Tensor)]
        inputs = [args[i].value() for i in places]
        given = [_argument(arg.value()) if i in places else arg for i, arg in enumerate(args)]
        arguments = [given[i] for i in places]
        read_by_f: list[Tensor] = []
        with using(floats_taken=None, values_read=read_by_f):  # with a gradient of its own, `f` is free to use NumPy
            value, rule = f(*given, **kwargs)
        value = as_tensor(value)
        if any(_is_from_outside(x, serial) for x in ancestry([value, *read_by_f], arguments)):
            raise ValueError(f"{f.__name__} uses a parameter that is no positional argument, so gets no gradient")

        def refuse(g: Tensor, y: Tensor) -> Tensor:
            raise TypeError(
                f"{f.__name__} or its gradient takes values out of tensors, as for NumPy, so that gradient cannot be "
                "differentiated, which jvp and second derivatives need; write both in minigrad's ops"
            )

        def fitted(grad: TensorLike, x: Tensor, hidden: list[Tensor]) -> Tensor:
            """The checked gradient. NumPy has read the `hidden` tensors, so a derivative by them is refused."""
            grad = zeros_like(x) if grad is None else as_tensor(operand_for(x, grad), x.dtype)
            if np.broadcast_shapes(grad.shape, x.shape) != grad.shape:
                raise ValueError(f"the gradient of {f.__name__} has shape {grad.shape}, not {x.shape}")
            return attach(grad, (grad, *hidden), (pass_through, *[refuse] * len(hidden))) if hidden else grad

        def pullback(seeds: list[Any], results: list[Tensor], wanted: list[bool]) -> list[Tensor | None]:
            read: list[Tensor] = []
            with using(floats_taken=None, values_read=read):
                grads = rule(seeds[0])
            hidden = list(arguments) if read_by_f or read else []
            if not all(any(x.array is known.array for known in (*inputs, value)) for x in read):
                hidden.append(seeds[0])
            grads = grads if isinstance(grads, tuple | list) else (grads,)
            if len(grads) not in (len(args), len(places)):
                raise ValueError(f"the gradient of {f.__name__} gave {len(grads)} values for {len(args)} arguments")
            grads = [grads[place] for place in places] if len(grads) == len(args) else grads
            return [
                fitted(grad, x, hidden) if wants else None for grad, x, wants in zip(grads, inputs, wanted, strict=True)
            ]

        return attach_pullback([value], inputs, pullback)[0]

    return wrapped


def _argument(x: Tensor) -> Tensor:
    return own_copy(x) if x.requires_grad and mode.grad_enabled else x.detach()


def _is_from_outside(x: Tensor, serial: int) -> bool:
    """Whether `x` brings a derivative into a function that began at `serial`."""
    if has_graph(x) and x.history.serial > serial:
        return not has_backward_graph(x) and Transforming.now().has_tangent(x)
    return True
