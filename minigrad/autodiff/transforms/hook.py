"""The hook under which `vmap` and `jvp` run a function: what becomes of its ops, checks and variables."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from minigrad.autodiff.backward import Joint
from minigrad.autodiff.core import Tensor, next_serial
from minigrad.autodiff.mode import mode, using
from minigrad.autodiff.ops.arithmetic import where
from minigrad.autodiff.ops.shapes import ProductRules
from minigrad.autodiff.transforms import loops
from minigrad.autodiff.transforms.forward import (
    Tangents,
    forward_only,
    has_backward_graph,
    let_go,
    result_tangent,
    tangent_of,
)
from minigrad.autodiff.transforms.members import Batch, Batched, Batcher, adding_up, batches_of
from minigrad.autodiff.variable import Leaf, Variable
from minigrad.backends import Backend


@dataclass
class Transforming:
    """One hook serves all transforms that are under way. It passes the plain work on to the `outer` hook, if any."""

    outer: Any
    batches: tuple[Batch, ...] = ()  #: one for each `vmap` that is under way, from the outermost
    tangents: tuple[Tangents, ...] = ()  #: and for each `jvp`
    batching: bool = False  #: whether a tensor may be batched, as in the backward pass through a finished `vmap`
    keeps_graph: bool = True  #: false in a `jvp` whose results need no gradient
    running: Tensor | None = None  #: in a `while_loop`, whether the member has not yet left it
    batchers: dict[Any, Batcher] = field(default_factory=dict)

    @staticmethod
    def now() -> Transforming:
        return mode.hook if type(mode.hook) is Transforming else Transforming(mode.hook)

    def but(self, **fields: Any) -> Transforming:
        """A copy with some other fields."""
        return Transforming(**vars(self) | fields)

    def changed(self, **fields: Any) -> AbstractContextManager[None]:
        """A block under such a copy."""
        return using(hook=self.but(**fields))

    @staticmethod
    def resume_batching() -> None:
        """A backward pass has reached the results of a finished `vmap`: from here on, its ops may meet batches."""
        if not getattr(mode.hook, "batching", False):
            mode.hook = Transforming.now().but(batching=True)

    def has_tangent(self, x: Tensor) -> bool:
        return any(tangent_of(x, tangents) is not None for tangents in self.tangents)

    # Ops

    def on(self, backend: Backend) -> Any:
        engine = backend if self.outer is None else self.outer.on(backend)
        if not self.batching:
            return engine
        if engine not in self.batchers:
            self.batchers[engine] = Batcher(engine)
        return self.batchers[engine]

    def recorded(self, y: Tensor, primitive: str | None = None, settings: tuple[Any, ...] = ()) -> None:
        """Called when `y` gets a history. Work out its tangents, and fit its gradient rules to any batches."""
        history, running = y.history, self.running
        if running is not None and type(history.rules) is ProductRules:
            # A member that has left the loop may hold NaN, which the product's rule would add to a shared gradient.
            batches = set(batches_of(running))
            history.inputs = [where(running, x, 0) if batches.issubset(batches_of(x)) else x for x in history.inputs]
            history.serial = next_serial()
        rules = history.rules
        if not (self.keeps_graph and any(map(has_backward_graph, history.inputs))):
            history.rules = forward_only
        for depth, tangents in enumerate(self.tangents):
            given = [tangent_of(x, tangents) for x in history.inputs]
            moving = [t for t in (given[0] if type(given[0]) is list else given) if t is not None]
            if moving:  # only the outer tangents apply to a tangent
                keeps_graph = self.keeps_graph and any(map(has_backward_graph, [y, *moving]))
                hook = self.but(tangents=self.tangents[:depth], keeps_graph=keeps_graph)
                tangents[history] = _under(hook, result_tangent, y, rules, given, primitive, settings)
        if history.rules is forward_only:
            let_go(y)
            y.history = history if self.has_tangent(y) else None
        elif type(y.array) is Batched or (self.batching and isinstance(rules, Joint)):
            history.rules = adding_up(rules, primitive)

    def before_backward(self, output: Tensor) -> None:
        if self.batches or self.has_tangent(output):
            raise RuntimeError(
                "backward() cannot run inside vmap or jvp, as .grad holds one plain value; "
                "use mg.grad there, or call backward() on the result"
            )

    scan, while_loop = loops.scan, loops.while_loop

    def moving_slice(self, x: Tensor, entry: slice, axis: int) -> tuple[Tensor, slice]:
        is_batched = any(isinstance(end, Tensor) and batches_of(end.value()) for end in (entry.start, entry.stop))
        return (x, entry) if self.outer is None or is_batched else self.outer.moving_slice(x, entry, axis)

    # Variables, which all members share

    def read(self, variable: Variable) -> Tensor:
        return _under(self.outer, variable.value)

    def assign(self, variable: Variable, value: Tensor) -> None:
        _under(self.outer, variable.assign, _shared(value))

    def adopt(self, variable: Variable) -> None:
        _shared(variable.current)
        if self.outer is not None:
            self.outer.adopt(variable)

    def read_grad(self, leaf: Leaf) -> Tensor | None:
        return _under(self.outer, leaf.get)

    def write_grad(self, leaf: Leaf, grad: Tensor | None) -> None:
        _under(self.outer, leaf.set, None if grad is None else _shared(grad))

    def refuse(self, cause: str) -> None:
        if self.outer is not None:
            self.outer.refuse(cause)
        if self.batches:
            raise RuntimeError(f"vmap cannot run this function: {cause}")


def _under(hook: Any, function: Callable[..., Any], *args: Any) -> Any:
    """One call under another hook, in less time than `using` takes."""
    before = mode.hook
    try:
        mode.hook = hook
        return function(*args)
    finally:
        mode.hook = before


def _shared(value: Tensor) -> Tensor:
    if type(value.array) is Batched:
        raise RuntimeError(
            "a parameter or buffer has one value for all members of a vmap, but this value differs between them; "
            "return it from the function instead, and put a layer that keeps statistics, like BatchNorm, in eval() mode"
        )
    return value
