"""Values that differ between the members of a `vmap`.

Such a tensor has the shape of one member, and its array is a `Batched`, which holds them all. Ops and gradient rules
therefore work on it unchanged. `split` and `joined` lead in and out, and are ops like any other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from minigrad.autodiff.backward import input_gradients
from minigrad.autodiff.core import History, Tensor, attach, next_serial
from minigrad.autodiff.mode import mode
from minigrad.autodiff.ops.arranging import moveaxis
from minigrad.autodiff.ops.indexing import Taken
from minigrad.autodiff.ops.reductions import summed
from minigrad.autodiff.ops.shapes import Sliced, reshape
from minigrad.backends import Array
from minigrad.ir.batching import Call, repeated
from minigrad.ir.primitives import PRIMITIVES


class Batch:
    """The members of one call of `vmap`."""

    def __init__(self, size: int) -> None:
        self.size, self.serial = size, next_serial()


class MemberValueError(RuntimeError):
    """Python was asked for the value of a `Batched`."""


class Batched(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands in for one member's array. `whole` stacks all members; under nested `vmap`s it is a `Batched` in turn."""

    __slots__ = ("batch", "shape", "whole")

    def __init__(self, batch: Batch, whole: Array) -> None:
        self.batch, self.whole, self.shape = batch, whole, tuple(whole.shape[1:])

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise MemberValueError(
            "this tensor has another value for each member of a vmap, so Python cannot read it, branch on it or "
            "slice or mask with it; use mg.where, mg.while_loop or mg.slice_at, or return it from the function"
        )

    def __getattr__(self, name: str) -> NoReturn:
        """Only a tensor that was kept after its `vmap` reaches an array library."""
        if name.startswith("_"):
            raise AttributeError(name)
        self.__array__()

    __array_ufunc__ = __array_function__ = __getitem__ = __dlpack_device__ = __array__


def batches_of(x: Tensor) -> list[Batch]:
    """The batches in which `x` differs between members, from the newest to the oldest."""
    found, array = [], x.array
    while type(array) is Batched:
        found.append(array.batch)
        array = array.whole
    return found


class Batcher:
    """The primitives of an `engine`, made to take `Batched` arrays too."""

    def __init__(self, engine: Any) -> None:
        self.engine = engine

    def to_numpy(self, x: Array) -> np.ndarray:
        return np.asarray(x) if type(x) is Batched else self.engine.to_numpy(x)

    def require(self, ok: Array, values: Array, error: Callable[[Any], Exception]) -> None:
        """A member that has left a `while_loop` still goes through the body, and passes every check there."""
        if mode.hook.running is not None and type(ok) is Batched:
            ok = self.bitwise_or(ok, (~mode.hook.running).array)  # type: ignore[attr-defined]
        while batch := _newest((ok, values)):
            ok, values = self.joined(ok, batch), self.joined(values, batch)
        self.engine.require(ok, values, error)

    def split(self, x: Array, batch: Batch) -> Batched:
        """Each member gets one entry of the first axis."""
        if type(x) is Batched and x.batch.serial > batch.serial:  # the newest batch is always on the outside
            return Batched(x.batch, self.split(self._swapped(x.whole), batch))
        return Batched(batch, x)

    def joined(self, x: Array, batch: Batch) -> Array:
        """All members, along a new first axis."""
        if type(x) is Batched and x.batch.serial > batch.serial:
            return Batched(x.batch, self._swapped(self.joined(x.whole, batch)))
        return x.whole if type(x) is Batched and x.batch is batch else repeated(self, x, batch.size)

    def _swapped(self, x: Array) -> Array:
        return self.permute_dims(x, (1, 0, *range(2, len(x.shape))))  # type: ignore[attr-defined]


def _newest(arrays: tuple[Any, ...]) -> Batch | None:
    newest = None
    for x in arrays:
        if type(x) is Batched and (newest is None or x.batch.serial > newest.serial):
            newest = x.batch
    return newest


def _batching(op: str) -> Callable[..., Array]:
    """The batcher's method for a primitive. It deals with the newest batch; the rule's own calls do the rest."""
    count, rule = PRIMITIVES[op].arrays, PRIMITIVES[op].batch

    def run(batcher: Batcher, *arguments: Any) -> Array:
        arrays = arguments[:count]
        batch = _newest(arrays)
        if batch is None or rule is None:
            return getattr(batcher.engine, op)(*arguments)
        batched = [type(x) is Batched and x.batch is batch for x in arrays]
        wholes = [x.whole if is_batched else x for x, is_batched in zip(arrays, batched, strict=True)]
        return Batched(batch, rule(Call(batcher, op, batch.size, batched), *wholes, *arguments[count:]))

    return run


for _op in PRIMITIVES:
    setattr(Batcher, _op, _batching(_op))


def split(x: Tensor, batch: Batch) -> Tensor:
    """Each member gets one entry of the first axis of `x`."""
    member = Tensor(mode.hook.on(x.backend).split(x.array, batch), x.dtype, x.backend)
    member.activation = x.activation
    return attach(member, (x,), (lambda g, y: joined(g, batch),))


def joined(x: Tensor, batch: Batch) -> Tensor:
    """All members of `x`, along a new first axis."""
    resume_batching = mode.hook.resume_batching

    def rule(g: Tensor, y: Tensor) -> Tensor:
        resume_batching()
        return for_input(split(g, batch), x)

    whole = Tensor(mode.hook.on(x.backend).joined(x.array, batch), x.dtype, x.backend)
    whole.activation = x.activation
    return attach(whole, (x,), (rule,))


# The gradient of what all members share. A derivative that is taken inside the `vmap` gives each member its own.
# One that is taken outside, when that `vmap` is over, gets their sum.


def _to_add_up(grad: Tensor, x: Tensor) -> list[Batch]:
    return [batch for batch in batches_of(grad) if batch not in mode.hook.batches and batch not in batches_of(x)]


def _merged(x: Tensor, batch: Batch, axis: int) -> Tensor:
    """All members of `x`, end to end along an axis."""
    shape = (*x.shape[:axis], batch.size * x.shape[axis], *x.shape[axis + 1 :])
    return reshape(moveaxis(joined(x, batch), 0, axis), shape)


def for_input(grad: Any, x: Tensor) -> Any:
    """What a rule gave for `x`, added up over the members of each finished `vmap` that share `x`."""
    if isinstance(grad, Tensor):
        grad = grad.value()
        for batch in _to_add_up(grad, x):
            grad = summed(joined(grad, batch), (0,), False)
    elif isinstance(grad, Sliced):
        grad = grad._replace(grad=for_input(grad.grad, x))
    elif isinstance(grad, Taken):
        for batch in _to_add_up(grad.grad, x):
            grad = grad._replace(rows=_merged(grad.rows, batch, 0), grad=_merged(grad.grad, batch, 0))
    return grad


def adding_up(rules: Any, primitive: str | None) -> Callable[..., list[Any]]:
    """The rules of an op with a batched result, as one function that applies `for_input` to all that they give."""
    resume_batching = mode.hook.resume_batching

    def all_rules(g: Any, y: Tensor, wanted: list[bool]) -> list[Any]:
        resume_batching()
        grads: Sequence[Any]
        if primitive == "matmul":
            grads = [_product_rule(rules, place, g, y) if wants else None for place, wants in enumerate(wanted)]
        else:
            grads = input_gradients(rules, g, y, wanted)
        return [for_input(grad, x) for grad, x in zip(grads, y.inputs, strict=True)]

    return all_rules


def _product_rule(rules: Any, place: int, g: Tensor, y: Tensor) -> Tensor:
    """A shared matrix's gradient in one product, which sums over the members too, and not as a matrix for each."""
    inputs, other = list(y.inputs), 1 - place
    from_the_end = 1 + place
    for batch in _to_add_up(g, inputs[place]):
        g = _merged(g, batch, g.ndim - from_the_end)
        inputs[other] = _merged(inputs[other], batch, inputs[other].ndim - from_the_end)
    return rules[place](g, Tensor(y.array, y.dtype, y.backend, History(y.history.serial, inputs)))
