"""Derivatives as functions: `grad` and its relatives. They leave every `.grad` alone, and they nest."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.autodiff.backward import attach_pullback, depends_on_others, propagate
from minigrad.autodiff.core import History, Tensor, attach, next_serial
from minigrad.autodiff.interop import differentiating
from minigrad.autodiff.mode import mode, no_grad, using
from minigrad.autodiff.operands import TensorLike, as_tensor, operand_for, positions
from minigrad.autodiff.ops.arithmetic import pass_through
from minigrad.autodiff.ops.creation import ones_like, tensor, zeros, zeros_like
from minigrad.autodiff.ops.shapes import broadcast_to, stack


def _vjp(f: Callable[..., Any], first: Any, *args: Any, **kwargs: Any) -> tuple[Tensor, Callable[..., Any]]:
    """The value of `f`, and a function from a gradient of that value to the gradient of the first argument."""
    serial = next_serial()
    is_module = hasattr(first, "parameters")
    if is_module:
        sources = [(parameter.leaf, parameter) for parameter in first.parameters()]
    else:
        x = as_tensor(first)
        if x.dtype.kind != "f":
            raise ValueError(f"only floats have gradients, and the first argument is {x.dtype}")
        # A value of its own, so that other uses of the same tensor inside `f` count as constants.
        first = Tensor(x.array, x.dtype, x.backend, History(serial, (x.detach(),), (pass_through,)))
        sources = [(serial, x)]
    with using(grad_enabled=True), differentiating() as check:
        value = f(first, *args, **kwargs)
        check(value)
    if isinstance(value, tuple):
        raise ValueError("the function must return one tensor, not a tuple")
    value = as_tensor(value)

    # The results carry a graph only if some outer derivative could use one.
    nested = mode.grad_enabled and (is_module or x.requires_grad or depends_on_others(value, serial))
    if nested and not is_module:
        first.history = History(serial, (x,), (pass_through,))

    def pullback(seed: Tensor, keep_graph: bool = nested) -> Any:
        with using(grad_enabled=keep_graph):
            found = propagate(value, seed, since=serial)
        grads = [found[key] if key in found else zeros_like(source) for key, source in sources]
        return grads if is_module else grads[0]

    return value if nested else value.detach(), pullback


def value_and_grad(f: Callable[..., Any]) -> Callable[..., tuple[Tensor, Any]]:
    """A function that returns the single value of `f` and its gradient with respect to the first argument.

    If that argument is a module, the gradient is a list in the order of its `parameters()`.

    >>> mg.value_and_grad(lambda x: x * x)(3.0)
    (tensor(9.), tensor(6.))
    """

    @functools.wraps(f, updated=())
    def differentiated(first: Any, *args: Any, **kwargs: Any) -> tuple[Tensor, Any]:
        value, pullback = _vjp(f, first, *args, **kwargs)
        if value.size != 1:
            raise ValueError(f"a gradient needs a single value, not shape {value.shape}; sum it, or use jacobian")
        seed = ones_like(value)
        if hasattr(first, "parameters"):  # so that a step which releases the gradients' graph frees the value's too
            seed = attach(seed, (value,), (lambda g, y: zeros_like(g),))
        return value, pullback(seed)

    return differentiated


def grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """As `value_and_grad`, but the function returns the gradient alone.

    >>> mg.grad(mg.grad(lambda x: x**3))(2.0)
    tensor(12.)
    """
    differentiated = value_and_grad(f)
    return lambda first, *args, **kwargs: differentiated(first, *args, **kwargs)[1]


def jvp(f: Callable[[Tensor], TensorLike], x: TensorLike, direction: TensorLike = 1.0) -> tuple[Tensor, Tensor]:
    """`f(x)`, and its derivative as `x` moves in a `direction`, which is broadcast to the shape of `x`.

    A gradient is linear in its seed, and its own gradient with respect to that seed is this derivative. Compiled,
    only the second pass is left, so this is the quick way for a function of one variable with many values.

    >>> mg.jvp(lambda t: mg.stack([t, t * t]), 3.0)
    (tensor([3., 9.]), tensor([1., 6.]))
    """
    x = as_tensor(x)
    value, pullback = _vjp(f, x)
    _, transposed = _vjp(lambda seed: pullback(seed, keep_graph=True), zeros_like(value))
    direction = broadcast_to(as_tensor(operand_for(x, direction), x.dtype), x.shape)
    derivative = transposed(direction)
    return value, derivative if value.requires_grad or direction.requires_grad else derivative.detach()


def jacobian(f: Callable[..., Any]) -> Callable[..., Tensor]:
    """A function for all first derivatives of `f(x)`, of shape `f(x).shape + x.shape`.

    It takes one backward pass for each element of `f(x)`.

    >>> mg.jacobian(lambda x: x * x)(mg.tensor([1.0, 2.0]))
    tensor([[2., 0.],
            [0., 4.]])
    """

    def differentiated(x: TensorLike, *args: Any, **kwargs: Any) -> Tensor:
        x = as_tensor(x)
        value, pullback = _vjp(f, x, *args, **kwargs)
        if not value.size:
            return zeros(value.shape + x.shape, x.dtype, x.device)
        places = positions(value.size, value.backend).reshape(value.shape)
        rows = [pullback((places == i).astype(value.dtype)) for i in range(value.size)]
        return stack(rows).reshape(value.shape + x.shape)

    return differentiated


def hessian(f: Callable[..., Any]) -> Callable[..., Tensor]:
    """A function for all second derivatives of a single value `f(x)`, of shape `x.shape + x.shape`.

    >>> mg.hessian(lambda x: x[0] * x[1])(mg.tensor([1.0, 2.0]))
    tensor([[0., 1.],
            [1., 0.]])
    """
    return jacobian(grad(f))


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
        serial = next_serial()
        places = [i for i, arg in enumerate(args) if isinstance(arg, Tensor)]
        inputs = [args[i].value() for i in places]
        given = [
            attach(arg.detach(), (arg.value(),), (pass_through,)) if i in places else arg for i, arg in enumerate(args)
        ]
        arguments = [given[i] for i in places]
        read_by_f: list[Tensor] = []
        with using(floats_taken=None, values_read=read_by_f):  # with a gradient of its own, `f` is free to use NumPy
            value, rule = f(*given, **kwargs)
        value = as_tensor(value)
        if any(depends_on_others(x, serial, arguments) for x in (value, *read_by_f)):
            raise ValueError(f"{f.__name__} uses a parameter that is no positional argument, so gets no gradient")

        def refuse(g: Tensor, y: Tensor) -> Tensor:
            raise TypeError(
                f"{f.__name__} or its gradient takes values out of tensors, as for NumPy, so that gradient cannot be "
                "differentiated, which jvp and second derivatives need; write both in minigrad's ops"
            )

        def fitted(grad: TensorLike, x: Tensor, hidden: list[Tensor]) -> Tensor:
            """`hidden` are the tensors on which the gradient may depend by a way that is not in its graph."""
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


def _is_discrete(x: TensorLike) -> bool:
    return isinstance(x, Tensor | np.ndarray) and x.dtype.kind != "f"


def gradcheck(
    f: Callable[..., Any], *inputs: TensorLike, order: int = 1, step: float = 1e-6, tolerance: float = 1e-5
) -> bool:
    """Compare the derivatives of `f(*inputs)`, up to `order`, with central differences in float64.

    Returns True, or raises an `AssertionError` that names the worst entry. Arrays and tensors of integers or
    truth values, such as labels, are held fixed.

    >>> mg.gradcheck(lambda a, b: mg.tanh(a * b), [0.5, -1.0], 2.0, order=2)
    True
    """
    points = [tensor(x, dtype=None if _is_discrete(x) else "float64").detach() for x in inputs]
    floats = [(place, x) for place, x in enumerate(points) if x.dtype.kind == "f"]
    if not floats:
        raise ValueError("gradcheck needs a float input to differentiate at")
    for place, x in floats:

        def of_one(z: Tensor, place: int = place) -> Tensor:
            return as_tensor(f(*points[:place], z, *points[place + 1 :]))

        with no_grad():
            found = jacobian(of_one)(x).numpy()
            expected = np.zeros_like(found)
            for cell in np.ndindex(x.shape):
                nudge = np.zeros(x.shape)
                nudge[cell] = step
                expected[..., *cell] = ((of_one(x + nudge) - of_one(x - nudge)) / (2 * step)).numpy()
        error = np.nan_to_num(np.abs(found - expected) / (1 + np.abs(expected)), nan=np.inf)
        if (error > tolerance).any():
            worst = tuple(map(int, np.unravel_index(error.argmax(), error.shape)))
            raise AssertionError(
                f"the derivative with respect to argument {place} is {found[worst]} at {worst}, "
                f"but finite differences give {expected[worst]}"
            )
        if order > 1:

            def derivative(*values: Tensor, place: int = place) -> Tensor:
                return jacobian(lambda z: f(*values[:place], z, *values[place + 1 :]))(values[place])

            gradcheck(derivative, *points, order=order - 1, step=step, tolerance=tolerance)
    return True
