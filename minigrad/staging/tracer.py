"""The backend that computes nothing and records everything."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import CPU, INT64
from minigrad.autodiff.ops.arithmetic import require, where
from minigrad.autodiff.ops.indexing import slice_at
from minigrad.autodiff.variable import Leaf, Variable
from minigrad.backends import Array, Backend, DType, Shape
from minigrad.ir.distance import fixed_distance
from minigrad.ir.graph import Check, Graph, Node, in_order
from minigrad.ir.primitives import PRIMITIVES
from minigrad.staging.loops import record_scan, record_while
from minigrad.staging.refusal import Untraceable, outside_frame
from minigrad.staging.trace import Trace
from minigrad.staging.unrolling import OPS_BETWEEN_LOOKS, UnrollingWatch


class Effects:
    """What a block under `Tracer.set_aside` has done."""

    def __init__(self) -> None:
        self.assigned: dict[Variable, Tensor] = {}
        self.checks: list[Check] = []
        self.changed_grads: set[Leaf] = set()


class Tracer:
    """Records the ops of this thread inside its `with` block.

    Assignments and gradients go to the tracer alone, so tracing changes no variable, even if it fails.
    """

    def __init__(self) -> None:
        self.backend: Backend | None = None
        self.arguments: list[Node] = []
        self.captured: dict[Node, Variable | Array] = {}
        self.constants: dict[int, Node] = {}  # by the id of an array that `captured` keeps alive
        self.states: dict[Variable, Node] = {}  # each variable's value on entry
        self.values: dict[Variable, Tensor] = {}  # and now
        self.grads: dict[Leaf, Tensor | None] = {}  # each `.grad` now
        self.grads_found: dict[Leaf, Tensor | None] = {}  # those read on entry; each tensor is one more argument
        self.own_leaves: set[Leaf] = set()  # of parameters made during the trace
        self.checks: list[Check] = []
        self.refusal: Untraceable | None = None
        self.loop_depth = 0  # how many loops are being recorded, one inside another
        self.in_loops: set[Node] = set()  # all that was recorded in the body of a loop
        self.unrolling = UnrollingWatch()

    def __enter__(self) -> Tracer:
        self._outer, mode.hook = mode.hook, self
        return self

    def __exit__(self, *exception: object) -> None:
        mode.hook = self._outer

    def refuse(self, cause: str) -> NoReturn:
        """Give up, and blame the innermost line of the user's code."""
        frame, _ = outside_frame()
        self.refusal = Untraceable(cause, frame.f_code.co_filename, frame.f_lineno)
        raise self.refusal

    def finish(self, outputs: Sequence[Tensor]) -> Trace:
        """The program that computes these outputs, and makes every assignment and check that was recorded."""
        if self.refusal:  # the traced code caught it
            raise self.refusal
        for x in outputs:
            self.on(x.backend)
        results = [self.lift((self.read(x) if isinstance(x, Variable) else x).array) for x in outputs]
        updates = {node: self.lift(self.values[variable].array) for variable, node in self.states.items()}
        updates = {state: value for state, value in updates.items() if value is not state}
        checked = [node for check in self.checks for node in (check.ok, check.values)]
        inputs = {node for node in in_order([*results, *updates, *updates.values(), *checked]) if node.op == "input"}
        captured = {node: source for node, source in self.captured.items() if node in inputs}
        if inputs.difference(self.arguments, captured):
            self.refuse("a tensor that was kept from another trace is used")
        graph = Graph([*self.arguments, *captured], results, updates, self.checks)
        return Trace(graph, self.backend or CPU, list(captured.values()))

    # Inputs and state

    def argument(self, like: Tensor) -> Tensor:
        """A stand-in for the next argument of the program, with this tensor's shape, dtype and device."""
        self.on(like.backend)
        self.arguments.append(Node("input", (), (), like.shape, like.dtype))
        return Tensor(self.arguments[-1], like.dtype, like.backend)

    def table(self, x: Tensor) -> Tensor:
        """`x` as a constant that only `take_rows` may read. The machine code then serves any number of rows."""
        self.on(x.backend)
        return Tensor(self._capture(x.array, x.shape, x.dtype, "table"), x.dtype, x.backend)

    def _capture(self, source: Variable | Array, shape: Shape, dtype: DType, kind: str) -> Node:
        node = Node("input", (), (kind,), shape, dtype)
        self.captured[node] = source
        return node

    def lift(self, array: Array) -> Node:
        """The node for an array, which becomes a constant of the program if it is a real one."""
        if type(array) is Node:
            return array
        if id(array) not in self.constants:
            dtype = np.dtype(str(array.dtype).rpartition(".")[2])  # every library names its dtypes alike
            self.constants[id(array)] = self._capture(array, array.shape, dtype, "constant")
        return self.constants[id(array)]

    def inline(self, graph: Graph, arguments: Sequence[Array]) -> list[Node]:
        """Record a graph that has no updates, checks or loops, and give its outputs. It is quicker than `interpret`."""
        copies = dict(zip(graph.inputs, map(self.lift, arguments), strict=True))
        for node in graph.nodes[len(copies) :]:
            copies[node] = Node(node.op, tuple([copies[x] for x in node.args]), node.settings, node.shape, node.dtype)
        return [copies[node] for node in graph.outputs]

    def adopt(self, variable: Variable) -> None:
        """A variable made during the trace is a local value, not state."""
        self.values[variable] = variable.current
        self.grads[variable.leaf] = None
        self.own_leaves.add(variable.leaf)

    def read(self, variable: Variable) -> Tensor:
        if variable not in self.values:
            self.on(variable.backend)
            node = self.states[variable] = self._capture(variable, variable.shape, variable.dtype, "state")
            self.values[variable] = Tensor(node, variable.dtype, variable.backend, variable.history)
        return self.values[variable]

    def assign(self, variable: Variable, value: Tensor) -> None:
        self.read(variable)
        self.values[variable] = Tensor(value.array, variable.dtype, variable.backend, variable.history)

    def read_grad(self, leaf: Leaf) -> Tensor | None:
        if leaf not in self.grads:
            found = self.grads_found[leaf] = leaf.stored
            self.grads[leaf] = None if found is None else self.argument(found)
        return self.grads[leaf]

    def write_grad(self, leaf: Leaf, grad: Tensor | None) -> None:
        self.grads[leaf] = grad

    # Loops

    scan, while_loop = record_scan, record_while

    @contextmanager
    def set_aside(self) -> Iterator[Effects]:
        """A block whose assignments, checks and gradients do not count, and are handed over instead."""
        effects, values, grads, checks = Effects(), dict(self.values), dict(self.grads), len(self.checks)
        own_leaves = set(self.own_leaves)
        try:
            yield effects
        finally:
            for variable, value in self.values.items():
                before = values[variable].array if variable in values else self.states.get(variable, value.array)
                if value.array is not before:
                    effects.assigned[variable] = value
                    self.values[variable] = Tensor(before, variable.dtype, variable.backend, variable.history)
            effects.checks, self.checks[checks:] = self.checks[checks:], []
            for leaf in self.grads.keys() - (self.own_leaves - own_leaves):
                if self.grads[leaf] is not grads.get(leaf, self.grads_found.get(leaf, leaf.stored)):
                    effects.changed_grads.add(leaf)
                    self.grads[leaf] = grads.get(leaf)

    def loop(self, *arrays_then_loop: Any) -> list[Node]:
        """Record a loop node, which `Graph.interpret` has met."""
        *arrays, loop = arrays_then_loop
        results = loop.call([self.lift(x) for x in arrays])
        if self.loop_depth:
            self.in_loops.update(results, results[0].args)
        return results

    def moving_slice(self, x: Tensor, entry: slice, axis: int) -> tuple[Tensor, slice]:
        """Take a slice such as `x[i : i + 3]`, where `i` is a tensor. Gives the result and the slice still to take."""
        ends = [end.value() for end in (entry.start, entry.stop) if isinstance(end, Tensor)]
        if len(ends) < 2 or any(end.shape or end.dtype.kind != "i" for end in ends) or (entry.step or 1) < 0:
            return x, entry
        (start, stop), size = ends, x.shape[axis]
        length = fixed_distance(self.lift(start.array), self.lift(stop.array))
        if length is None or not 0 <= length <= size:
            return x, entry
        start = start.astype(INT64)
        fits = where(start < 0, (start >= -size) & (start < -length), start <= size - length)
        require(fits, start, lambda _: IndexError("the slice is cut short"))  # the call then runs eagerly
        return slice_at(x, where(start < 0, start + size, start), length, axis), slice(None, None, entry.step)

    # The primitives

    def on(self, backend: Backend) -> Tracer:
        """The tracer as the stand-in for a device."""
        if backend is not self.backend:
            if self.backend is not None:
                self.refuse(f"tensors on both {self.backend.name!r} and {backend.name!r} are used")
            self.backend = backend
        return self

    def to_numpy(self, x: Array) -> np.ndarray:
        if type(x) is Node or self.backend is None:
            self.refuse("a tensor's value is read, to branch on, to convert or to index with")
        return self.backend.to_numpy(x)

    def require(self, ok: Array, values: Array, error: Callable[[Any], Exception]) -> None:
        self.checks.append(Check(self.lift(ok), self.lift(values), error))


def _recorder(op: str) -> Callable[..., Node]:
    """The tracer's method for a primitive."""
    count, result = PRIMITIVES[op].arrays, PRIMITIVES[op].result

    def record(tracer: Tracer, *arguments: Any) -> Node:
        args = tuple([x if type(x) is Node else tracer.lift(x) for x in arguments[:count]])
        settings = arguments[count:]
        node = Node(op, args, settings, *result(*args, *settings))
        if tracer.loop_depth:
            tracer.in_loops.add(node)
        tracer.unrolling.ops += 1
        if not tracer.unrolling.ops % OPS_BETWEEN_LOOKS:
            tracer.unrolling.look()
        return node

    return record


for _op in PRIMITIVES:
    setattr(Tracer, _op, _recorder(_op))
