"""One traced call of a function: how its arguments reach the program, and how its result is made from the outputs."""

from collections.abc import Callable, Sequence
from operator import is_not, itemgetter
from typing import Any, TypeAlias

import numpy as np

from minigrad.autodiff.backward import is_live, used_up_history
from minigrad.autodiff.core import Tensor
from minigrad.autodiff.variable import Leaf
from minigrad.backends import Array
from minigrad.staging.cache import Entry, RunEagerly
from minigrad.staging.guards import PLAIN
from minigrad.staging.host_array import HostArray
from minigrad.staging.trees import children, describe, is_branch, is_numeric_array, maker, map_leaves, parts

#: From the program's outputs and the call's NumPy arguments to a part of the result.
Builder: TypeAlias = Callable[[Sequence[Array], Sequence[np.ndarray]], Any]


class TracedCall:
    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any, entry: Entry) -> None:
        tensors: dict[int, Tensor] = {}
        describe((args, kwargs), [], tensors, [], depth=-1)
        leaves = [part for part in parts((args, kwargs)) if not is_branch(part)]
        entry.kept = [leaf for leaf in leaves if type(leaf) is not Tensor and not is_numeric_array(leaf)]
        with entry.recording(function, *entry.kept) as self.tracer:
            result = self._call(function, args, kwargs, tensors)

        self.outputs: list[Tensor] = []
        self.build = self._builder(result)
        self.cleared: list[Leaf] = []
        self.gradients: list[tuple[Leaf, Builder]] = []
        for leaf, grad in self.tracer.grads.items():
            if leaf not in self.tracer.own_leaves and grad is not None:
                self.gradients.append((leaf, self._builder(grad)))
            elif leaf not in self.tracer.own_leaves and self.tracer.grads_found.get(leaf, True) is not None:
                self.cleared.append(leaf)
        self.trace = self.tracer.finish(self.outputs)

        found = (_gradient_feed(leaf) for leaf, grad in self.tracer.grads_found.items() if grad is not None)
        self.feeds = [self.tracer.feeds.get(node) or next(found) for node in self.trace.arguments[len(tensors) :]]

    def _call(self, function: Callable[..., Any], args: Any, kwargs: Any, tensors: dict[int, Tensor]) -> Any:
        stand_ins = {key: self.tracer.argument(x) for key, x in tensors.items()}
        for key, x in tensors.items():
            stand_ins[key].history = x.history  # None, or a graph that is used up
        arrays: list[HostArray] = []

        def stand_in(leaf: Any) -> Any:
            if not is_numeric_array(leaf):
                return stand_ins.get(id(leaf), leaf)
            arrays.append(HostArray(self.tracer, leaf, itemgetter(len(arrays))))
            return arrays[-1]

        given = map_leaves(stand_in, (args, kwargs))
        before = parts(given)
        result = function(*given[0], **given[1])
        after = parts(given)
        if len(after) != len(before) or any(map(is_not, after, before)):
            self.tracer.refuse("a list or dict among the arguments is changed")
        return result

    def _builder(self, value: Any) -> Builder:
        if type(value) is Tensor:
            return self._output(value)
        if type(value) is HostArray:
            compute = value.compute
            return lambda outputs, arrays: compute(arrays)
        if is_branch(value):
            make, builders = maker(value), [self._builder(child) for child in children(value)]
            return lambda outputs, arrays: make([build(outputs, arrays) for build in builders])
        if isinstance(value, PLAIN) or id(value) in self.tracer.snapshot.seen:
            return lambda outputs, arrays: value
        if is_numeric_array(value) and value.base is None:
            saved = value.copy()
            return lambda outputs, arrays: saved.copy()
        if isinstance(value, Tensor) and value.requires_grad:
            raise RunEagerly("a parameter is made and returned")
        self.tracer.refuse(f"it returns a new {type(value).__name__}; return tensors in tuples, lists or dicts")

    def _output(self, x: Tensor) -> Builder:
        if is_live(x):
            raise RunEagerly("a gradient may flow back from the result; use mg.no_grad() if none is wanted")
        place, dtype, backend = len(self.outputs), x.dtype, x.backend
        self.outputs.append(x)
        if x.history is None:
            return lambda outputs, arrays: Tensor(outputs[place], dtype, backend)
        return lambda outputs, arrays: Tensor(outputs[place], dtype, backend, used_up_history())

    def compile(self) -> Callable[[dict[int, Tensor], Sequence[np.ndarray]], Any]:
        """A function of the tensors and the NumPy arrays that `describe` finds in a later call."""
        graph = self.trace.graph
        if not (graph.outputs or graph.updates or graph.checks) or self.trace.backend.target is None:
            raise RunEagerly("there is nothing to compile")
        execute = self.trace.compile().__call__
        feeds, cleared, gradients, build = self.feeds, self.cleared, self.gradients, self.build

        def run(tensors: dict[int, Tensor], arrays: Sequence[np.ndarray]) -> Any:
            inputs = []
            for x in tensors.values():
                inputs.append(x.array)
            for feed in feeds:
                inputs.append(feed(arrays))
            outputs = execute(*inputs)
            for leaf in cleared:
                leaf.stored = None
            for leaf, gradient in gradients:
                leaf.stored = gradient(outputs, arrays)
            return build(outputs, arrays)

        return run


def _gradient_feed(leaf: Leaf) -> Callable[[Any], Array]:
    def feed(arrays: Any) -> Array:
        if leaf.stored is None or leaf.stored.history is not None:
            raise RunEagerly("a gradient has a graph of its own")
        return leaf.stored.array

    return feed
