"""Loops under `vmap` and `jvp`.

Eagerly, Python runs a loop step by step, and the transforms see ordinary ops. But the tracer (the `outer` hook) records
a loop as a whole, and knows only plain tensors. It is handed a loop that carries all members in one tensor, and each
tangent as one more value.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.loops import scan_eagerly
from minigrad.autodiff.mode import mode, using
from minigrad.autodiff.operands import INT64, filled
from minigrad.autodiff.ops.arithmetic import where
from minigrad.autodiff.ops.arranging import moveaxis
from minigrad.autodiff.ops.creation import zeros_like
from minigrad.autodiff.transforms.forward import tangent_of, with_tangent
from minigrad.autodiff.transforms.members import Batch, batches_of, joined, split

Tensors: TypeAlias = list[Tensor]
#: From the carries and one slice of each stack, to the next carries and the outputs.
Body: TypeAlias = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]
#: From a body, the first carries and the stacks, to the last carries and the stacked outputs.
Loop: TypeAlias = Callable[[Body, Tensors, Tensors], tuple[Tensors, Tensors]]


def scan(hook: Any, body: Body, init: Tensors, xs: Tensors, length: int, reverse: bool) -> tuple[Tensors, Tensors]:
    if hook.outer is None:
        return scan_eagerly(body, init, xs, length, reverse)
    return plain_loop(lambda *parts: hook.outer.scan(*parts, length, reverse), body, init, xs)


def while_loop(
    hook: Any, goes_on: Callable[[Tensors], Tensor], step: Callable[[Tensors], Tensors], init: Tensors, max_steps: int
) -> tuple[Tensors, Tensor]:
    """The last carries, and the steps that were needed. The loop goes on while any member is running."""

    needed: Any = 0

    def body(carry: Tensors, _: Tensors) -> tuple[Tensors, Tensors]:
        running, *old = carry
        if not batches_of(running):
            new = step(old)
            return [is_running(new), *new], []
        with mode.hook.changed(running=running):
            new = [x if x is y else where(running, x, y) for x, y in zip(step(old), old, strict=True)]
            return [running & goes_on(new), *new], []

    def is_running(carry: Tensors) -> Tensor:
        answer = goes_on(carry)
        return answer & hook.running if hook.running is not None and batches_of(answer) else answer

    def outer_loop(body: Body, init: Tensors, _: Tensors) -> tuple[Tensors, Tensors]:
        nonlocal needed
        last, needed = hook.outer.while_loop(_any_running, lambda carry: body(carry, [])[0], init, max_steps)
        return last, []

    carry = [is_running(init), *init]
    if hook.outer is not None:
        return plain_loop(outer_loop, body, carry, [])[0][1:], needed
    while _any_running(carry):
        needed += 1
        if needed > max_steps:
            break
        carry, _ = body(carry, [])
    return carry[1:], filled((), needed, INT64, carry[0].backend)


def _any_running(carry: Tensors) -> Tensor:
    running = _whole(carry[0], batches_of(carry[0]))
    return running.any() if running.shape else running


def plain_loop(loop: Loop, body: Body, init: Tensors, xs: Tensors) -> tuple[Tensors, Tensors]:
    """`loop(body, init, xs)`, with the transforms that are under way hidden from `loop`."""
    if getattr(mode.hook, "tangents", ()):
        return _carrying_tangents(loop, body, init, xs)
    if getattr(mode.hook, "batching", False):
        return _carrying_members(loop, body, init, xs)
    return loop(body, init, xs)


def _carrying_tangents(loop: Loop, body: Body, init: Tensors, xs: Tensors) -> tuple[Tensors, Tensors]:
    """The tangents of the innermost `jvp` follow their values in each list."""
    hook = mode.hook
    tangents = hook.tangents[-1]

    def moving(values: Tensors) -> list[int]:
        return [place for place, x in enumerate(values) if tangent_of(x, tangents) is not None]

    def apart(values: Tensors, places: list[int]) -> Tensors:
        found = [(values[place], tangent_of(values[place], tangents)) for place in places]
        return [*values, *(zeros_like(x) if tangent is None else tangent for x, tangent in found)]

    def together(parts: Tensors, places: list[int]) -> Tensors:
        values = parts[: len(parts) - len(places)]
        for place, tangent in zip(places, parts[len(values) :], strict=True):
            values[place] = with_tangent(values[place], tangent, tangents)
        return values

    in_carry = [place for place, x in enumerate(init) if x.dtype.kind == "f"]
    in_xs = moving(xs)
    in_ys: list[int] = []

    def plain_body(carry: Tensors, row: Tensors) -> tuple[Tensors, Tensors]:
        with using(hook=hook):
            carry, ys = body(together(carry, in_carry), together(row, in_xs))
        in_ys[:] = moving(ys)
        return apart(carry, in_carry), apart(ys, in_ys)

    with hook.changed(tangents=hook.tangents[:-1]):
        last, ys = plain_loop(loop, plain_body, apart(init, in_carry), apart(xs, in_xs))
    return together(last, in_carry), together(ys, in_ys)


def _carrying_members(loop: Loop, body: Body, init: Tensors, xs: Tensors) -> tuple[Tensors, Tensors]:
    """The members lie along the first axes of each carry, and behind the first axis of each stack."""
    in_carry, in_xs = _settled_batches(body, init, xs), list(map(batches_of, xs))
    in_ys: list[list[Batch]] = []

    def plain_body(carry: Tensors, row: Tensors) -> tuple[Tensors, Tensors]:
        carry, ys = body(list(map(_member, carry, in_carry)), list(map(_member, row, in_xs)))
        in_ys[:] = map(batches_of, ys)
        return list(map(_whole, carry, in_carry)), list(map(_whole, ys, in_ys))

    stacks = [moveaxis(_whole(x, batches), len(batches), 0) for x, batches in zip(xs, in_xs, strict=True)]
    last, ys = loop(plain_body, list(map(_whole, init, in_carry)), stacks)
    ys = [_member(moveaxis(y, 0, len(batches)), batches) for y, batches in zip(ys, in_ys, strict=True)]
    return list(map(_member, last, in_carry)), ys


def _settled_batches(body: Body, init: Tensors, xs: Tensors) -> list[list[Batch]]:
    """The batches of each carry, which may gain some in any step. Trial steps find them, and have no effect."""
    found = list(map(batches_of, init))
    while True:
        with mode.hook.outer.set_aside():
            carry = [_member(_whole(x, batches), batches) for x, batches in zip(init, found, strict=True)]
            following, _ = body(carry, [x[0] for x in xs])
        both = [{*old, *batches_of(x)} for old, x in zip(found, following, strict=True)]
        if both == list(map(set, found)):
            return found
        found = [sorted(batches, key=lambda batch: -batch.serial) for batches in both]


def _whole(x: Tensor, batches: list[Batch]) -> Tensor:
    for batch in batches:
        x = joined(x, batch)
    return x


def _member(x: Tensor, batches: list[Batch]) -> Tensor:
    for batch in reversed(batches):
        x = split(x, batch)
    return x
