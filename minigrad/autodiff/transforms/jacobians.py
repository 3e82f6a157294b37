"""All derivatives at once: `jacobian` and `hessian`."""

import functools
from collections.abc import Callable
from typing import Any

from minigrad.autodiff.backward import ancestry
from minigrad.autodiff.core import Tensor
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import floating, positions
from minigrad.autodiff.ops.arranging import moveaxis
from minigrad.autodiff.ops.creation import zeros, zeros_like
from minigrad.autodiff.ops.shapes import concatenate, reshaped, stack
from minigrad.autodiff.transforms.arguments import varying
from minigrad.autodiff.transforms.derivatives import grad
from minigrad.autodiff.transforms.linearized import Linearized
from minigrad.autodiff.transforms.members import MemberValueError
from minigrad.autodiff.transforms.vectorizing import vmap
from minigrad.autodiff.trees import with_leaves

#: `jacobian` takes as many rows at once as keep each of its tensors within this many elements.
ELEMENTS_AT_ONCE = 2**23


def jacobian(f: Callable[..., Any], argnums: Any = 0) -> Callable[..., Any]:
    """A function for all first derivatives of `f(x)`, of shape `f(x).shape + x.shape`.

    `f` runs once. The rows are found together by `vmap`, or the columns if they are fewer. If the value is a tuple,
    list or dict, so is the result, and each of its entries has the form of a gradient.

    >>> mg.jacobian(lambda x: x * x)(mg.tensor([1.0, 2.0]))
    tensor([[2., 0.],
            [0., 4.]])
    """

    @functools.wraps(f, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        run = Linearized(*varying(f, argnums, args, kwargs))
        return with_leaves(run.value, map(run.like_x, _blocks(run)))

    return differentiated


def _blocks(run: Linearized) -> list[list[Tensor]]:
    """For each output, its derivatives with respect to each source."""
    outputs, sources = run.outputs, run.sources
    largest = max([x.size for x in (*ancestry(outputs, since=run.since), *outputs, *sources)], default=0)
    at_once = max(ELEMENTS_AT_ONCE // max(largest, 1), 1)
    is_custom = mode.last_custom_gradient > run.since  # such a rule may not be linear, or have no derivative
    if is_custom or sum(y.size for y in outputs) <= sum(x.size for x in sources):
        rows = [_images(run.pull, outputs, place, sources, at_once) for place in range(len(outputs))]
    else:  # the pullback is linear, and its own pullback leads forward
        transposed = Linearized(run.pull, [floating(zeros_like(y)) for y in outputs])
        columns = [_images(transposed.pull, sources, place, outputs, at_once) for place in range(len(sources))]
        rows = [[moveaxis(column[place], 0, -1) for column in columns] for place in range(len(outputs))]
    return [
        [reshaped(block, y.shape + x.shape).astype(x.dtype) for x, block in zip(sources, row, strict=True)]
        for y, row in zip(outputs, rows, strict=True)
    ]


def _images(linear: Any, inputs: list[Tensor], place: int, results: list[Tensor], at_once: int) -> list[Tensor]:
    """What a linear function makes of each unit vector of its input at `place`, stacked for each of its results."""
    x = inputs[place]
    if not x.size:
        return [zeros((0, *y.shape), y.dtype, y.device) for y in results]
    numbers = positions(x.size, x.backend)

    def image(number: Tensor) -> list[Tensor]:
        unit = (reshaped(numbers, x.shape) == number).astype(x.dtype)
        return linear([unit if i == place else None for i in range(len(inputs))])

    try:
        parts = [vmap(image)(numbers[start : start + at_once]) for start in range(0, x.size, at_once)]
    except MemberValueError:  # a custom gradient hands its rows to NumPy, and must have them one at a time
        return [stack(column) for column in zip(*map(image, numbers), strict=True)]
    return [concatenate(column) for column in zip(*parts, strict=True)]


def hessian(f: Callable[..., Any], argnums: Any = 0) -> Callable[..., Any]:
    """A function for all second derivatives of a single value `f(x)`, of shape `x.shape + x.shape`.

    >>> mg.hessian(lambda x: x[0] * x[1])(mg.tensor([1.0, 2.0]))
    tensor([[0., 1.],
            [1., 0.]])
    """
    return jacobian(grad(f, argnums), argnums)
