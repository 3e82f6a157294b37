"""The backward pass: one loop over results, from the newest to the oldest."""

import functools
from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from typing import Any

from minigrad.autodiff.core import Tensor, method
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import TensorLike, as_tensor, operand_for
from minigrad.autodiff.ops.arithmetic import add
from minigrad.autodiff.ops.reductions import summed
from minigrad.autodiff.ops.shapes import reshaped
from minigrad.autodiff.variable import Leaf
from minigrad.backends import Shape


def propagate(output: Tensor, seed: Tensor, since: int = 0, keep: bool = True) -> dict[Any, Tensor]:
    """The gradient at each `Leaf` behind `output`, and at the result numbered `since`, under that number.

    Older results count as constants. Unless `keep` is set, each result lets go of its inputs once passed.
    """
    grads: dict[Any, Tensor] = {}
    waiting: list[tuple[int, Tensor]] = []

    def send(x: Tensor, grad: Tensor) -> None:
        key = x.history
        if grad.shape != x.shape:
            grad = _sum_to(grad, x.shape)
        if type(key) is tuple:
            key = key[0]
            if key > since and key not in grads:
                heappush(waiting, (-key, x))
        if key in grads:
            if grads[key].dtype is not grad.dtype or grads[key].backend is not grad.backend:
                raise RuntimeError("a parameter was moved or cast in the middle of this computation")
            grad = add(grads[key], grad)
        grads[key] = grad

    if output.history is not None:
        send(output, seed)
    while waiting:
        result = heappop(waiting)[1]
        serial, inputs, rules = result.history
        if not inputs:
            raise RuntimeError(
                "this graph was already used by backward or an optimizer step, and has let go of its arrays; "
                "compute the value again, or pass retain_graph=True to the first backward"
            )
        grad = grads.pop(serial)
        for place, x in enumerate(inputs):
            if x.history is not None and (type(x.history) is not tuple or x.history[0] >= since):
                send(x, rules[place](grad, result))
        if not keep:
            result.history = (serial, (), ())
    return grads


def _sum_to(grad: Tensor, shape: Shape) -> Tensor:
    """Undo broadcasting."""
    return reshaped(summed(grad, _repeated_axes(grad.shape, shape), len(grad.shape) == len(shape)), shape)


@functools.lru_cache(maxsize=512)
def _repeated_axes(broadcast: Shape, shape: Shape) -> Shape:
    extra = len(broadcast) - len(shape)
    return tuple(i for i, size in enumerate(broadcast) if i < extra or size != shape[i - extra])


@method()
def backward(output: Tensor, gradient: TensorLike = None, retain_graph: bool = False) -> None:
    """Add this value's gradient to the `.grad` of every parameter that it depends on.

    A value of several elements needs `gradient`, of its shape, to weigh them. The graph is used up,
    so that its arrays are freed, unless `retain_graph` is set.
    """
    output = output.value()
    if output.history is None:
        raise ValueError("this value has no gradient: it depends on no parameter, or was computed under no_grad")
    if gradient is None and output.size != 1:
        raise ValueError(f"backward needs a single value, not shape {output.shape}; take its sum or mean first")
    before = mode.grad_enabled
    try:
        mode.grad_enabled = False
        if gradient is None:
            seed = reshaped(operand_for(output, 1), output.shape)
        else:
            seed = as_tensor(operand_for(output, gradient), output.dtype).detach()
        if seed.shape != output.shape:
            raise ValueError(f"a gradient of shape {seed.shape} does not fit a value of shape {output.shape}")
        for leaf, grad in propagate(output, seed, keep=retain_graph).items():
            earlier = leaf.get()
            leaf.set(grad if earlier is None else earlier + grad)
    finally:
        mode.grad_enabled = before


def _ancestry(tensors: Iterable[Tensor], barriers: Iterable[Tensor] = ()) -> Iterator[tuple[Tensor, Any]]:
    """Each tensor in the graph behind these, with its history, stopping short of the `barriers`."""
    stack, seen = list(tensors), set(map(id, barriers))
    while stack:
        x = stack.pop()
        if x.history is not None and id(x) not in seen:
            seen.add(id(x))
            history = x.history
            yield x, history
            if type(history) is tuple:
                stack += history[1]


def release(tensors: Iterable[Tensor]) -> None:
    """Use up the graph behind these tensors, as `backward` does, so that its arrays are freed."""
    for x, history in list(_ancestry(tensors)):
        if type(history) is tuple:
            x.history = (history[0], (), ())


def is_live(x: Tensor) -> bool:
    """Whether `backward` from `x` could succeed: it has a graph, and no part of that is used up."""
    return x.history is not None and all(type(h) is Leaf or h[1] for _, h in _ancestry([x]))


def depends_on_others(output: Tensor, serial: int, barriers: Iterable[Tensor] = ()) -> bool:
    """Whether a gradient from `output` could get round the `barriers` to a parameter or a result before `serial`."""
    return any(type(history) is Leaf or history[0] < serial for _, history in _ancestry([output], barriers))
