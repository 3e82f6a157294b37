"""Running a function so that it can be differentiated, and deciding which graphs outlive the run."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from minigrad.autodiff.backward import ancestry, gradients, has_graph
from minigrad.autodiff.core import Tensor, attach, next_serial
from minigrad.autodiff.interop import differentiating
from minigrad.autodiff.mode import mode, using
from minigrad.autodiff.ops.arithmetic import pass_through
from minigrad.autodiff.ops.creation import zeros_like
from minigrad.autodiff.transforms.arguments import as_tensors, floats, is_module, tensors_of
from minigrad.autodiff.transforms.forward import has_backward_graph, own_copy
from minigrad.autodiff.transforms.hook import Transforming
from minigrad.autodiff.trees import Tree, leaves, map_tree, with_leaves


class Linearized:
    """One run of `f(x)` that keeps its graph, for backward passes from its `outputs` to the `sources` in `x`."""

    def __init__(self, f: Callable[[Tree], Any], x: Tree, has_aux: bool = False) -> None:
        self.since = next_serial()
        self.sources: list[Tensor] = []
        self.has_module = False
        with _keeping_graph():
            self.x = map_tree(self._as_source, floats(x))
            self.value, self.aux, self.outputs = evaluate(f, self.x, has_aux)
        # The results carry a graph only if some outer derivative could use one.
        behind = ancestry([*self.outputs, *filter(_is_result, leaves(self.aux))] if has_aux else self.outputs)
        self.is_nested = wants_graph() and (self.has_module or any(map(self._is_outer, behind)))
        if not self.is_nested:
            self.value = map_tree(without_graph, self.value)
            if has_aux and any(map(_is_result, leaves(self.aux))):
                self.aux = map_tree(without_graph, self.aux)

    def _as_source(self, leaf: Any) -> Any:
        if is_module(leaf):
            self.has_module = True
            self.sources += leaf.parameters()
            return leaf
        self.sources.append(own_copy(leaf))
        return self.sources[-1]

    def _is_outer(self, x: Tensor) -> bool:
        return has_backward_graph(x) and (not has_graph(x) or x.history.serial < self.since)

    def pull(self, seeds: Sequence[Any]) -> list[Tensor]:
        """From the gradient of each output, or None, to that of each source."""
        is_nested = self.is_nested or any(seed is not None and has_backward_graph(seed) for seed in seeds)
        with contextlib.nullcontext() if is_nested else _keeping_no_graph():
            found = gradients(self.outputs, seeds, self.sources, self.since)
        return [zeros_like(x) if grad is None else grad for x, grad in zip(self.sources, found, strict=True)]

    def like_x(self, tensors: Sequence[Tensor]) -> Tree:
        """One tensor for each source, in the form of a gradient."""
        return tensors[0] if type(self.x) is Tensor else with_leaves(tensors_of(self.x), tensors)


def evaluate(f: Callable[[Tree], Any], x: Tree, has_aux: bool) -> tuple[Tree, Any, list[Tensor]]:
    """The value of `f` as a tree of tensors, its `aux` or None, and the value's leaves."""
    with differentiating() as check:
        result = f(x)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError("with has_aux=True, the function must return a pair, (value, aux)")
        value, aux = result if has_aux else (result, None)
        value = as_tensors(value, "only tensors have derivatives")
        outputs = leaves(value)
        for y in outputs:
            check(y)
    if value is None:
        raise ValueError("the function returned None; it must return the value to differentiate")
    return value, aux, outputs


def wants_graph() -> bool:
    return mode.grad_enabled and getattr(mode.hook, "keeps_graph", True)


def _keeping_graph() -> contextlib.AbstractContextManager[None]:
    """A block that records its graph even under `no_grad`, though `no_grad` still stops the tangents of a `jvp`."""
    hook = mode.hook
    if type(hook) is Transforming:
        hook = hook.but(keeps_graph=True, tangents=hook.tangents if mode.grad_enabled else ())
    return using(grad_enabled=True, hook=hook)


def _keeping_no_graph() -> contextlib.AbstractContextManager[None]:
    """As `no_grad`, but the tangents of a `jvp` go on."""
    return mode.hook.changed(keeps_graph=False) if is_pushing() else using(grad_enabled=False)


def _is_result(x: Any) -> bool:
    return type(x) is Tensor and x.requires_grad


def without_graph(y: Any) -> Any:
    """`y` detached, but with its tangents."""
    if not _is_result(y):
        return y
    if not is_pushing():
        return y.detach()
    with _keeping_no_graph():
        return attach(y.detach(), (y,), (pass_through,))


def is_pushing() -> bool:
    """Whether a `jvp` is under way."""
    return bool(getattr(mode.hook, "tangents", ()))
