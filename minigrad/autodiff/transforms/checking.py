"""`gradcheck`: derivatives against finite differences."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.mode import no_grad
from minigrad.autodiff.operands import TensorLike, as_tensor
from minigrad.autodiff.ops.creation import tensor
from minigrad.autodiff.transforms.arguments import varying
from minigrad.autodiff.transforms.jacobians import jacobian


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

    def value(*arguments: Tensor) -> Tensor:
        return as_tensor(f(*arguments))

    for place, x in floats:
        derivative, (of_one, _) = jacobian(value, place), varying(value, place, points, {})
        with no_grad():
            found = derivative(*points).numpy()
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
            gradcheck(derivative, *points, order=order - 1, step=step, tolerance=tolerance)
    return True
