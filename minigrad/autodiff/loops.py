"""`scan` and `while_loop`. Eagerly they are plain Python loops; compiled code keeps each as one loop."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import BOOL, CPU, INT64, TensorLike, as_tensor, filled, operand_for
from minigrad.autodiff.ops.arithmetic import require
from minigrad.autodiff.ops.shapes import reshaped, stack
from minigrad.autodiff.trees import Tree, leaves, map_tree, with_leaves


def scan(
    f: Callable[[Tree, Tree], tuple[Tree, Tree]],
    init: Tree,
    xs: Tree = None,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Tree, Tree]:
    """Run `carry, y = f(carry, x)` for each `x` along the first axis of `xs`; give the last carry and the stacked `y`.

    The carry, `xs` and `y` are each a tensor, None, or tuples, lists and dicts of those. The carry starts as `init`,
    and keeps its shapes and dtypes. Without `xs`, give the `length`. With `reverse`, the steps run from the last `x`
    to the first, and each `y` still lies at the place of its `x`. With no steps at all, the stacked `y` is None.

    >>> mg.scan(lambda total, x: (total + x, total + x), 0.0, mg.tensor([1.0, 2.0, 3.0]))
    (tensor(6.), tensor([1., 3., 6.]))
    """
    init, xs = _as_tensors((init, xs))
    length = _length(leaves(xs), length)
    first_y: list[Tree] = []

    def step(carry: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        result = f(with_leaves(init, carry), with_leaves(xs, row))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("scan's function must return a pair, (carry, y); with nothing to stack, (carry, None)")
        if not first_y:
            first_y.append(_as_tensors((result[1], carry, row))[0])
        return _like(init, result[0], "the carry"), _like(first_y[0], result[1], "y")

    carry, ys = (scan_eagerly if mode.hook is None or length < 2 else mode.hook.scan)(
        step, leaves(init), leaves(xs), length, bool(reverse)
    )
    return with_leaves(init, carry), with_leaves(first_y[0], ys) if length else None


def scan_eagerly(
    step: Callable[..., Any], carry: list[Tensor], xs: list[Tensor], length: int, reverse: bool
) -> tuple[list[Tensor], list[Tensor]]:
    ys: list[Any] = [None] * length
    for i in reversed(range(length)) if reverse else range(length):
        carry, ys[i] = step(carry, [x[i] for x in xs])
    return carry, [stack(column) for column in zip(*ys, strict=True)]


def while_loop(cond: Callable[[Tree], TensorLike], body: Callable[[Tree], Tree], init: Tree, *, max_steps: int) -> Tree:
    """Run `carry = body(carry)` for as long as `cond(carry)` holds, and give the last carry.

    The carry is as in `scan`. If `cond` still holds after `max_steps` steps, that is a `RuntimeError`. The time
    taken, for the gradient too, follows the steps that are run and not `max_steps`.

    >>> mg.while_loop(lambda x: x < 100, lambda x: x * 2, 1.0, max_steps=50)
    tensor(128.)
    """
    init, max_steps = _as_tensors(init), _count(max_steps, "max_steps")
    backend = next((x.backend for x in leaves(init)), CPU)

    def goes_on(carry: list[Tensor]) -> Tensor:
        answer = as_tensor(cond(with_leaves(init, carry)), backend=backend)
        if answer.size != 1:
            raise ValueError(f"cond must give one truth value, not shape {answer.shape}; use .any() or .all()")
        return reshaped(answer.astype(BOOL), ())

    def step(carry: list[Tensor]) -> list[Tensor]:
        return _like(init, body(with_leaves(init, carry)), "the carry")

    def too_long(_: Any) -> Exception:
        return RuntimeError(f"while_loop has not ended after {max_steps} steps; check its cond, or raise max_steps")

    carry, steps = leaves(init), 0
    if mode.hook is not None:
        carry, needed = mode.hook.while_loop(goes_on, step, carry, max_steps)
        require(needed <= filled((), max_steps, INT64, needed.backend), needed, too_long)
        return with_leaves(init, carry)
    while goes_on(carry):
        if steps == max_steps:
            raise too_long(steps)
        carry, steps = step(carry), steps + 1
    return with_leaves(init, carry)


def _as_tensors(tree: Tree) -> Tree:
    """Numbers and arrays go to the device of the tensors among them, and Python's floats take their float dtype."""
    tensors = [x for x in leaves(tree) if isinstance(x, Tensor)]
    backend = tensors[0].backend if tensors else CPU
    floats = [x for x in leaves(tree) if isinstance(x, Tensor | np.ndarray) and x.dtype.kind == "f"]
    dtype = as_tensor(floats[0]).dtype if floats else None
    return map_tree(lambda x: as_tensor(x, dtype if type(x) is float else None, backend), tree)


def _like(template: Tree, tree: Tree, name: str) -> list[Tensor]:
    """The leaves of what a step gave, which must have the structure, shapes and dtypes of the template."""

    def checked(old: Tensor, new: TensorLike) -> Tensor:
        new = as_tensor(new, old.dtype, old.backend) if type(new) is bool else operand_for(old, new)
        if (new.shape, new.dtype) != (old.shape, old.dtype):
            raise ValueError(
                f"{old.dtype} of shape {old.shape} became {new.dtype} of shape {new.shape}; "
                f"start from a value like mg.zeros({new.shape}, dtype='{new.dtype}'), or cast the new one"
            )
        return new

    try:
        return leaves(map_tree(checked, template, tree))
    except ValueError as error:
        raise type(error)(f"{name} must be alike in every step of a loop, but {error}") from None


def _length(xs: list[Tensor], length: int | None) -> int:
    if any(not x.shape for x in xs):
        raise ValueError("scan runs along the first axis of xs, which a single number lacks; use mg.tensor([...])")
    lengths = {len(x) for x in xs} | ({_count(length, "length")} if length is not None else set())
    if not lengths:
        raise ValueError("scan needs xs to run along, or a length=")
    if len(lengths) > 1:
        raise ValueError(f"xs and length must agree on the number of steps, but give {sorted(lengths)}")
    return lengths.pop()


def _count(number: Any, name: str) -> int:
    if not hasattr(number, "__index__"):
        raise TypeError(f"{name} must be an integer, not {number!r}")
    if not 0 <= operator.index(number) < 2**31 - 1:
        raise ValueError(f"{name} must be from 0 to {2**31 - 2}, not {number}")
    return operator.index(number)
