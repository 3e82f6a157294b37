"""One traced call of a function: how its arguments reach the program, and how its result and effects leave it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import is_not, itemgetter
from typing import Any, TypeAlias

import numpy as np

from minigrad.autodiff.backward import is_live, is_used_up, used_up_history
from minigrad.autodiff.core import Tensor
from minigrad.autodiff.mode import mode
from minigrad.autodiff.random import streams
from minigrad.autodiff.variable import Leaf, Variable
from minigrad.backends import Array
from minigrad.nn.modes import OwnModes, mode_of, this_thread
from minigrad.staging.arguments import children, describe, is_branch, is_numeric_array, maker, map_leaves, parts
from minigrad.staging.bytecode import following
from minigrad.staging.gradients import Gradients
from minigrad.staging.guards import PLAIN, Guards
from minigrad.staging.host_array import HostArray
from minigrad.staging.objects import is_a
from minigrad.staging.refusal import Untraceable
from minigrad.staging.trace import Compiled
from minigrad.staging.tracer import Tracer
from minigrad.staging.watch import Watch

#: From the program's outputs and the call's NumPy arguments to a part of the result.
Builder: TypeAlias = Callable[[Sequence[Any], Sequence[np.ndarray]], Any]

BYTES_AN_OP = 10_000  # comparing this much of an array takes less time than one eager op


class TracedCall:
    """Tracing changes nothing: variables, gradients and modes are kept aside, and any other effect is refused."""

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, roots: Sequence[Any] | None, guards: Guards
    ) -> None:
        self.tracer, self.guards = Tracer(), guards
        self.watch = Watch(guards, self.tracer.refuse)
        self.feeds: dict[Any, Callable[[Any], Array]] = {}  # how to get an input from a call's NumPy arguments
        self.outputs: list[Tensor] = []
        self.backward: Gradients | None = None
        self._compiled: Compiled | None = None
        given = self._stand_ins(args, kwargs)
        try:
            self.result = self._call(function, given, roots)
            self.build = self._builder(self.result)
            self._note_gradients()
            if any(map(is_live, self.outputs)):
                with self.tracer, following(self.watch):
                    self.backward = Gradients(self.outputs, self.arguments, self.tracer)
            self.trace = self.tracer.finish(self.outputs)
        finally:
            self._guard_variables()
            if self.tracer.refusal and self.tracer.backend and not self.tracer.backend.target:
                self.tracer.refusal.is_expected = True

    def _stand_ins(self, args: Any, kwargs: Any) -> Any:
        """The arguments, with an input of the program in place of each tensor and NumPy array."""
        signature: list[Any] = []
        tensors: dict[int, Tensor] = {}
        describe((args, kwargs), signature, tensors, [], depth=-1)
        if "too deep" in signature:
            raise Untraceable("the arguments are nested too deeply")
        stand_ins = {key: self.tracer.argument(x) for key, x in tensors.items()}
        for key, x in tensors.items():
            stand_ins[key].history = x.history if x.history is None or is_used_up(x) else Leaf()
        self.arguments = list(stand_ins.values())
        arrays: list[HostArray] = []

        def stand_in(leaf: Any) -> Any:
            if not is_numeric_array(leaf):
                return stand_ins.get(id(leaf), leaf)
            arrays.append(HostArray(self.tracer, self.feeds, leaf, itemgetter(len(arrays))))
            return arrays[-1]

        return map_leaves(stand_in, (args, kwargs))

    def _call(self, function: Callable[..., Any], given: Any, roots: Sequence[Any] | None) -> Any:
        before, outer_modes = parts(given), this_thread.modes
        objects = [part for part in before if not is_branch(part) and type(part) not in (Tensor, HostArray)]
        self.guards.kept += objects  # the signature holds their `id`
        for root in [function, *objects] if roots is None else roots:
            self.watch.use(self.watch.know(root, getattr(root, "__name__", type(root).__name__)), callable(root))

        def guarded_mode(module: Any) -> bool:
            training = mode_of(module, outer_modes)
            if self.watch.is_known(module):
                self.guards.expect(training, "{0}.training", module)
            return training

        try:
            with self.tracer, OwnModes(guarded_mode) as modes, following(self.watch):
                result = function(*given[0], **given[1])
        finally:
            used_up = [(x, history) for x, history in self.watch.histories if x.history is not history]
            for x, history in used_up:  # by a `backward` that has not really happened
                x.history = history
        self.modes = [
            (module, training)
            for module, training in modes.changed.values()
            if self.watch.is_known(module) and training != guarded_mode(module)
        ]
        after = parts(given)
        if self.tracer.refusal:  # the traced code caught it
            raise self.tracer.refusal
        if len(after) != len(before) or any(map(is_not, after, before)):
            raise Untraceable("a list or dict among the arguments is changed")
        if used_up or any(x.history in self.tracer.grads for x in self.arguments):
            raise Untraceable("`backward` reaches a tensor that was computed outside it; compute that inside")
        return result

    def _guard_variables(self) -> None:
        """Guard the variables and gradients. This comes last, since an optimizer may cast its state in the trace."""
        for x in [*(thing for thing, _ in self.watch.known.values()), *self.tracer.states]:
            if is_a(x, Variable):
                self.guards.add_variable(x)
        for leaf, grad in self.tracer.grads_found.items():
            has_no_graph = "{0}.stored is not None and {0}.stored.history is None"
            self.guards.add("{0}.stored is None" if grad is None else has_no_graph, leaf)
        if any(stream.counter in self.tracer.states for stream in streams().values()):
            self.guards.expect(mode.streams, "{0}.streams", mode)

    def _note_gradients(self) -> None:
        """Each `.grad` that the call reads is one more input, and each that it leaves is one more output."""
        tracer, self.cleared, self.gradients = self.tracer, [], []
        for leaf, grad in tracer.grads.items():
            if leaf not in tracer.own_leaves and grad is not None:
                self.gradients.append((leaf, self._builder(grad)))
            elif leaf not in tracer.own_leaves and tracer.grads_found.get(leaf, True) is not None:
                self.cleared.append(leaf)
        read = [leaf for leaf, grad in tracer.grads_found.items() if grad is not None]
        inputs = [node for node in tracer.arguments[len(self.arguments) :] if node not in self.feeds]
        for node, leaf in zip(inputs, read, strict=True):
            if tracer.grads_found[leaf].history is not None:  # type: ignore[union-attr]
                raise Untraceable("a `.grad` that it reads has a gradient graph of its own; detach it")
            self.feeds[node] = lambda arrays, leaf=leaf: leaf.stored.array  # type: ignore[misc]

    def _builder(self, value: Any) -> Builder:
        if is_a(value, Tensor) and not isinstance(value, Variable):
            return self._output(value.value())
        if type(value) is HostArray:
            compute = value.compute
            return lambda outputs, arrays: compute(arrays)
        if isinstance(value, PLAIN) or self.watch.is_known(value):
            return lambda outputs, arrays: value
        if is_branch(value):
            make, builders = maker(value), [self._builder(child) for child in children(value)]
            return lambda outputs, arrays: make([build(outputs, arrays) for build in builders])
        if is_numeric_array(value):
            saved = value.copy()
            return lambda outputs, arrays: saved.copy()
        raise Untraceable(f"it returns a new {type(value).__name__}; return tensors in tuples, lists or dicts")

    def _output(self, x: Tensor) -> Builder:
        place, dtype, backend, activation = len(self.outputs), x.dtype, x.backend, x.activation
        self.outputs.append(x)
        if is_live(x):
            return lambda outputs, arrays: outputs[place]  # `Gradients` has made it a tensor
        was_used_up = x.history is not None

        def build(outputs: Sequence[Array], arrays: Any) -> Tensor:
            y = Tensor(outputs[place], dtype, backend, used_up_history() if was_used_up else None)
            y.activation = activation
            return y

        return build

    def require_cheap_guards(self) -> None:
        """Refuse if the guards would take longer than the eager call, with its ops and its copies of arrays."""
        graph = self.trace.graph
        copied = sum(math.prod(x.shape) * x.dtype.itemsize for x in graph.inputs if x.settings == ("constant",))
        if self.guards.compared_bytes > Guards.CHEAP_BYTES + BYTES_AN_OP * len(graph.nodes) + 4 * copied:
            name = self.guards.largest[1]
            raise Untraceable(f"`{name}` is too large to check for changes at each call; pass a tensor or a part")

    @property
    def compiled(self) -> Compiled:
        """Compiled at first use. Not a `cached_property`, whose lock in Python 3.11 would hold up other threads."""
        self._compiled = self._compiled or self.trace.compile()
        return self._compiled

    def replayer(self) -> tuple[Callable[..., Any] | None, Compiled | None]:
        """An entry's `run`, which takes the tensors and NumPy arrays of a later call, and its `step`."""
        graph = self.trace.graph
        if not (graph.outputs or graph.updates or graph.checks) or self.trace.backend.target is None:
            return None, None  # there is nothing to compile, or nothing to compile it for
        execute, build, backward = self.compiled.run, self.build, self.backward
        feeds = [self.feeds[node] for node in self.trace.arguments[len(self.arguments) :]]
        cleared, gradients, modes = self.cleared, self.gradients, self.modes
        has_effects = bool(backward or cleared or gradients or modes)

        def run(tensors: dict[int, Tensor], arrays: Sequence[np.ndarray]) -> Any:
            inputs = []
            for x in tensors.values():
                inputs.append(x.array)
            for feed in feeds:
                inputs.append(feed(arrays))
            outputs = execute(inputs)
            if has_effects:
                if backward:
                    backward.attach(outputs, tensors)
                for leaf in cleared:
                    leaf.stored = None
                for leaf, gradient in gradients:
                    leaf.stored = gradient(outputs, arrays)
                for module, training in modes:
                    module.training = training
            return build(outputs, arrays)

        return run, None if self.trace.arguments or graph.outputs or modes else self.compiled
