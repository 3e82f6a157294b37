"""A traced program as plain data, with its checker, its printer and its interpreter."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from textwrap import indent
from typing import Any, NamedTuple

from minigrad.ir.primitives import PRIMITIVES, Result
from minigrad.ir.types import BOOL, INT64, Array, DType, Shape


class Node:
    """An `"input"`, or one call of a primitive. It stands in for an array while a function is traced.

    A `"loop"` has several results, and no value of its own. A `"result"` node picks one of them, by its number.
    """

    __slots__ = ("args", "dtype", "op", "settings", "shape")

    def __init__(self, op: str, args: tuple[Node, ...], settings: tuple[Any, ...], shape: Shape, dtype: DType):
        self.op = op
        self.args = args
        self.settings = settings
        self.shape = shape
        self.dtype = dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_args(self, args: Iterable[Node]) -> Node:
        return Node(self.op, tuple(args), self.settings, self.shape, self.dtype)

    @property
    def is_table(self) -> bool:
        """Whether this input is only gathered from, at rows known to exist, so that its length does not matter."""
        return self.op == "input" and self.settings == ("table",)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError("this tensor was kept from a trace and has no value; return it from the function instead")


class Check(NamedTuple):
    """A call of `require`."""

    ok: Node
    values: Node
    error: Callable[[Any], Exception]


def in_order(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The roots and all that they depend on, each after its arguments. The walk stops short of `known` nodes."""
    done: dict[Node, None] = {}
    path: list[Node] = []
    unvisited = [iter(roots)]  # the roots, and then the arguments of each node on the path
    while unvisited:
        for node in unvisited[-1]:
            if node not in done and node not in known:
                path.append(node)
                unvisited.append(iter(node.args))
                break
        else:
            unvisited.pop()
            if path:
                done[path.pop()] = None
    return list(done)


@dataclass(eq=False)
class Graph:
    """A pure function: from inputs to outputs, and to the next value of those inputs that are state."""

    inputs: list[Node]
    outputs: list[Node]
    updates: dict[Node, Node]
    checks: list[Check]

    @cached_property
    def nodes(self) -> list[Node]:
        checked = [check.ok for check in self.checks]
        return in_order([*self.inputs, *checked, *self.outputs, *self.updates.values()])

    @cached_property
    def key(self) -> tuple[Any, ...]:
        """Equal for graphs that can share machine code."""
        number = {node: i for i, node in enumerate(self.nodes)}
        calls = [
            (
                node.op,
                node.dtype.char,
                node.shape[1:] if node.is_table else node.shape,
                _settings_key(node),
                *[number[arg] for arg in node.args],
            )
            for node in self.nodes
        ]
        results = (self.outputs, self.updates, self.updates.values(), [check.ok for check in self.checks])
        return tuple(calls), *[tuple([number[node] for node in nodes]) for nodes in results]

    def replaced(self, new: Mapping[Node, Node]) -> Graph:
        """The graph that a pass has made, given the new node for each old one."""
        inputs, outputs = [new[x] for x in self.inputs], [new[y] for y in self.outputs]
        # The values that a check reports need not be among the nodes, as compiled code never computes them.
        checks = [Check(new[ok], new.get(values, values), error) for ok, values, error in self.checks]
        return Graph(inputs, outputs, {new[state]: new[value] for state, value in self.updates.items()}, checks)

    def __str__(self) -> str:
        name = {node: f"%{i}" for i, node in enumerate(self.nodes)}
        lines = []
        for node in self.nodes:
            arguments = ", ".join([*(name[arg] for arg in node.args), *map(str, node.settings)])
            kind = "" if node.op == "loop" else f": {node.dtype}{list(node.shape)}"
            lines.append(f"{name[node]}{kind} = {node.op}({arguments})")
        lines += [f"require {name[check.ok]}" for check in self.checks]
        lines += [f"assign {name[state]} <- {name[value]}" for state, value in self.updates.items()]
        return "\n".join([*lines, f"return {', '.join(name[node] for node in self.outputs)}".rstrip()])

    def check(self) -> None:
        """Raise a `TypeError` unless every node is what its primitive's record makes of its arguments."""
        inputs = set(self.inputs)
        for node in self.nodes:
            if node.op == "input":
                if node not in inputs:
                    raise TypeError("a node is read that is not among the graph's inputs")
            elif node.op == "loop":
                node.settings[0].check(node.args)
            elif node.op == "result":
                if node.args[0].settings[0].result_type(*node.settings) != (node.shape, node.dtype):
                    raise TypeError(f"a loop does not give {node.dtype}{list(node.shape)}")
            else:
                _check_call(node)
        for state, value in self.updates.items():
            if state not in inputs or (state.shape, state.dtype) != (value.shape, value.dtype):
                raise TypeError("an update does not fit an input")
        if any(check.ok.dtype != BOOL for check in self.checks):
            raise TypeError("a check is not of truth values")

    @cached_property
    def _schedule(self) -> list[tuple[Node, set[Node]]]:
        """The nodes to evaluate, the checks first, each with the values that are not needed after it."""
        checked = [node for check in self.checks for node in (check.ok, check.values)]
        results = [*checked, *self.outputs, *self.updates.values()]
        schedule, needed = [], set(results)
        for node in reversed(in_order(results, set(self.inputs))):
            schedule.append((node, set(node.args) - needed))
            needed.update(node.args)
        return schedule[::-1]

    def interpret(self, backend: Any, inputs: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        """The outputs and the updates, from a backend's primitives. On a tracer, this inlines the graph.

        A failed check raises its error. Each value is freed after its last use.
        """
        values, schedule = dict(zip(self.inputs, inputs, strict=True)), iter(self._schedule)

        def evaluate(roots: Sequence[Node]) -> list[Array]:
            for root in roots:
                while root not in values:
                    node, unneeded = next(schedule)
                    values[node] = _run(node, backend, [values[arg] for arg in node.args])
                    for arg in unneeded:
                        del values[arg]
            return [values[node] for node in roots]

        for check in self.checks:
            backend.require(*evaluate([check.ok, check.values]), check.error)
        return evaluate(self.outputs), evaluate(list(self.updates.values()))


SCANNED = ("scanned",)  #: the settings of an input of a loop's body that takes one slice of its argument in each step


@dataclass(eq=False)
class Loop:
    """The setting of a `"loop"` node, which runs a body `length` times. Each argument feeds one input of the body.

    An input is `SCANNED`, or else a carry if the body updates it, or else fixed. The results are the last value of
    each carry, and then each of the body's outputs, stacked.

    A `counted` loop may run fewer steps. Its first input is their number, which the body may raise as it goes.
    Past that number, nothing of a stack is written or read.
    """

    body: Graph
    length: int
    reverse: bool = False  #: whether the steps go through the stacks from back to front
    counted: bool = False
    #: Whether the gradient of an enclosing loop runs this one again. It must then round just as it did the first
    #: time, or it might take other steps, so it is compiled alike wherever it is and whatever is read of it.
    is_rerun: bool = False

    def result_type(self, number: int) -> Result:
        carries = list(self.body.updates)
        if number < len(carries):
            return carries[number].shape, carries[number].dtype
        output = self.body.outputs[number - len(carries)]
        return (self.length, *output.shape), output.dtype

    def call(self, args: Sequence[Node]) -> list[Node]:
        """The results of a new node for this loop."""
        node = Node("loop", tuple(args), (self,), (), BOOL)
        count = len(self.body.updates) + len(self.body.outputs)
        return [Node("result", (node,), (number,), *self.result_type(number)) for number in range(count)]

    def __str__(self) -> str:
        steps = f"{'up to ' * self.counted}{self.length} steps{' in reverse' * self.reverse}"
        return f"{steps} of\n{indent(str(self.body), '    ')}\n"

    def check(self, args: Sequence[Node]) -> None:
        self.body.check()
        wanted = [((self.length,) * (x.settings == SCANNED) + x.shape, x.dtype) for x in self.body.inputs]
        if wanted != [(x.shape, x.dtype) for x in args] or (self.counted and wanted[0] != ((), INT64)):
            raise TypeError("the arguments of a loop do not fit its body")

    def interpret(self, backend: Any, args: Sequence[Array]) -> list[Array]:
        """The results. The stacks of a counted loop are only as long as the steps that it ran."""
        body, values = self.body, dict(zip(self.body.inputs, args, strict=True))

        def steps() -> int:
            return min(int(backend.to_numpy(values[body.inputs[0]])), self.length) if self.counted else self.length

        def one_slice(x: Node, place: int) -> Array:
            return backend.reshape(backend.slice(values[x], (range(place, place + 1), *map(range, x.shape))), x.shape)

        stacks = [[backend.full((0, *y.shape), 0, y.dtype)] for y in body.outputs]
        done = 0
        while done < steps():
            place = steps() - 1 - done if self.reverse else done
            inputs = [one_slice(x, place) if x.settings == SCANNED else values[x] for x in body.inputs]
            outputs, carries = body.interpret(backend, inputs)
            values.update(zip(body.updates, carries, strict=True))
            for stack, y in zip(stacks, outputs, strict=True):
                stack.append(backend.reshape(y, (1, *y.shape)))
            done += 1
        stacked = [backend.concat(*(stack[::-1] if self.reverse else stack), 0) for stack in stacks]
        return [*(values[carry] for carry in body.updates), *stacked]


def _settings_key(node: Node) -> Any:
    if node.op == "loop":
        (loop,) = node.settings
        return loop.body.key, loop.length, loop.reverse, loop.counted, loop.is_rerun
    return repr(node.settings[1]) if node.op == "full" else node.settings  # NaN and -0.0 are constants too


def _check_call(node: Node) -> None:
    primitive = PRIMITIVES[node.op]
    if primitive.result(*node.args, *node.settings) != (node.shape, node.dtype):
        raise TypeError(f"`{node.op}` does not give {node.dtype}{list(node.shape)} for its arguments")
    operands = node.args[1:] if node.op == "where" else node.args
    if primitive.kind == "elementwise" and len({x.dtype for x in operands}) > 1:
        raise TypeError(f"the operands of `{node.op}` differ in dtype")
    if (operands or [node])[0].dtype.kind not in primitive.takes:
        raise TypeError(f"`{node.op}` does not take {(operands or [node])[0].dtype}")


def _run(node: Node, backend: Any, args: list[Any]) -> Any:
    if node.op == "result":
        return args[0][node.settings[0]]
    if node.op == "loop" and not hasattr(type(backend), "loop"):  # a tracer has that method, and keeps the loop whole
        return node.settings[0].interpret(backend, args)
    return getattr(backend, node.op)(*args, *node.settings)
