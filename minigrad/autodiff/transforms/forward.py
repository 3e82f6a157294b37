"""Forward mode: as each op is recorded, the tangent of its result is worked out from its gradient rules.

Unless a backward pass could need them, the result then lets go of its inputs, so a long computation keeps no graph.
"""

import functools
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from minigrad.autodiff.backward import Joint, gradients, has_graph, input_gradients
from minigrad.autodiff.core import History, Tensor, attach, next_serial
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import apply, as_tensor
from minigrad.autodiff.ops.arithmetic import add, pass_through, where
from minigrad.autodiff.ops.creation import zeros_like
from minigrad.autodiff.ops.indexing import Taken, take_rows
from minigrad.autodiff.ops.shapes import Sliced, broadcast_to, matmul, window
from minigrad.ir.primitives import PRIMITIVES

#: The tangents of one call of `jvp`, by the history of the tensor that has each.
Tangents: TypeAlias = "WeakKeyDictionary[Any, Any]"

_NO_INPUTS = (as_tensor(0.0),)  # a history with none at all would be used up


def _source(g: Tensor, y: Tensor, wanted: list[bool]) -> tuple[()]:
    """The rules of a tensor at which a graph begins."""
    return ()


def forward_only(g: Tensor, y: Tensor, wanted: list[bool]) -> tuple[()]:
    """The rules of a tensor that has a history only so that it can have a tangent."""
    return ()


def has_backward_graph(x: Tensor) -> bool:
    """Whether a backward pass from `x` could get anywhere."""
    return x.history is not None and (not has_graph(x) or x.history.rules is not forward_only)


def tangent_of(x: Tensor, tangents: Tangents) -> Any:
    return None if x.history is None else tangents.get(x.history)


def own_copy(x: Tensor, rules: Any = _source) -> Tensor:
    """`x` with a history of its own, so that its derivatives can be told from those of other uses of `x`."""
    copy = attach(x.detach(), (x,), (pass_through,))
    if copy.history is None:
        copy.history = History(next_serial())
    if not copy.history.inputs or not has_backward_graph(copy):
        let_go(copy, rules)
    copy.activation = x.activation
    return copy


def with_tangent(x: Tensor, tangent: Tensor, tangents: Tangents) -> Tensor:
    x = own_copy(x, forward_only)
    tangents[x.history] = tangent
    return x


def let_go(y: Tensor, rules: Any = forward_only) -> None:
    """Forget how `y` was computed."""
    y.history.inputs, y.history.rules = _NO_INPUTS, rules


def result_tangent(y: Tensor, rules: Any, given: list[Any], primitive: str | None, settings: tuple[Any, ...]) -> Any:
    """The tangent of `y`, from those `given` for its inputs, some of which may be None."""
    if type(given[0]) is list:  # `y` is one result of a `Joint`, which has the tangents of all
        ((place, _),) = rules[0](y, y)
        return given[0][place]
    kind = primitive and PRIMITIVES[primitive].kind
    if primitive and (kind == "view" or primitive in ("sum", "astype")):  # linear: its own derivative
        return apply(primitive, given, rules, settings, y.dtype)
    moving = [(place, tangent) for place, tangent in enumerate(given) if tangent is not None]
    if kind == "elementwise":  # a rule multiplies by a slope, which is the same in either direction
        terms = [rules[place](broadcast_to(tangent, y.shape), y) for place, tangent in moving]
    elif primitive == "matmul":
        terms = [matmul(y.inputs[0], tangent) if place else matmul(tangent, y.inputs[1]) for place, tangent in moving]
    else:
        return _by_transposing(y, rules, given)
    return functools.reduce(add, terms)


def _by_transposing(y: Tensor, rules: Any, given: list[Any]) -> Any:
    """A rule is linear in the gradient that it gets, so a backward pass through the rule leads forward."""
    since, wanted = next_serial(), [tangent is not None for tangent in given]
    with mode.hook.changed(keeps_graph=True):
        if isinstance(rules, Joint):
            seeds = {place: _seed_for(value) for place, value in enumerate(rules.values) if value.dtype.kind == "f"}
            grads = rules(list(seeds.items()), y, wanted)
        else:
            seeds = {0: _seed_for(y)}
            grads = input_gradients(rules, seeds[0], y, wanted)
    pairs = [_paired(grad, t) for grad, t in zip(grads, given, strict=True) if grad is not None and t is not None]
    found = gradients([grad for grad, _ in pairs], [tangent for _, tangent in pairs], list(seeds.values()), since)
    by_place = dict(zip(seeds, found, strict=True))
    return [by_place.get(place) for place in range(len(rules.values))] if isinstance(rules, Joint) else found[0]


def _seed_for(y: Tensor) -> Tensor:
    """Zeros like `y`. The `where` gives each member of a `vmap` its own, if `y` differs between them."""
    return own_copy(where(False, y.detach(), zeros_like(y)))


def _paired(grad: Any, tangent: Tensor) -> tuple[Tensor, Tensor]:
    """What a rule gave for an input, and the matching part of that input's tangent."""
    if isinstance(grad, Sliced):
        return grad.grad, window(tangent, grad.ranges)
    if isinstance(grad, Taken):
        return grad.grad, take_rows(tangent, grad.rows, grad.axes)
    return grad.value(), broadcast_to(tangent, grad.shape)
