"""A traced program as plain data, with its checker, its printer and its interpreter."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from minigrad.ir.primitives import PRIMITIVES
from minigrad.ir.types import BOOL, Array, DType, Shape


class Node:
    """One call of a primitive, or an `"input"`. It stands in for an array while a function is traced."""

    __slots__ = ("args", "dtype", "op", "settings", "shape")

    def __init__(self, op: str, args: tuple[Node, ...], settings: tuple[Any, ...], shape: Shape, dtype: DType):
        self.op = op
        self.args = args
        self.settings = settings
        self.shape = shape
        self.dtype = dtype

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
    stack = list(roots)[::-1]
    while stack:
        node = stack[-1]
        if node in done or node in known:
            stack.pop()
        elif missing := [arg for arg in node.args if arg not in done and arg not in known]:
            stack += missing[::-1]
        else:
            done[stack.pop()] = None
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
                repr(node.settings[1]) if node.op == "full" else node.settings,  # NaN and -0.0 are constants too
                *[number[arg] for arg in node.args],
            )
            for node in self.nodes
        ]
        results = (self.outputs, self.updates, self.updates.values(), [check.ok for check in self.checks])
        return tuple(calls), *[tuple([number[node] for node in nodes]) for nodes in results]

    def __str__(self) -> str:
        name = {node: f"%{i}" for i, node in enumerate(self.nodes)}
        lines = []
        for node in self.nodes:
            arguments = ", ".join([*(name[arg] for arg in node.args), *map(str, node.settings)])
            lines.append(f"{name[node]}: {node.dtype}{list(node.shape)} = {node.op}({arguments})")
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
                continue
            primitive = PRIMITIVES[node.op]
            if primitive.result(*node.args, *node.settings) != (node.shape, node.dtype):
                raise TypeError(f"`{node.op}` does not give {node.dtype}{list(node.shape)} for its arguments")
            operands = node.args[1:] if node.op == "where" else node.args
            if primitive.kind == "elementwise" and len({x.dtype for x in operands}) > 1:
                raise TypeError(f"the operands of `{node.op}` differ in dtype")
            if (operands or [node])[0].dtype.kind not in primitive.takes:
                raise TypeError(f"`{node.op}` does not take {(operands or [node])[0].dtype}")
        for state, value in self.updates.items():
            if state not in inputs or (state.shape, state.dtype) != (value.shape, value.dtype):
                raise TypeError("an update does not fit an input")
        if any(check.ok.dtype != BOOL for check in self.checks):
            raise TypeError("a check is not of truth values")

    def interpret(self, backend: Any, inputs: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        """The outputs and the updates, from a backend's primitives. On a tracer, this inlines the graph.

        A failed check raises its error. Each value is freed after its last use.
        """
        checked = [node for check in self.checks for node in (check.ok, check.values)]
        results = [*checked, *self.outputs, *self.updates.values()]
        uses = Counter([*results, *(arg for node in in_order(results) for arg in node.args)])
        values = dict(zip(self.inputs, inputs, strict=True))
        done = set(values)

        def evaluate(roots: Sequence[Node]) -> list[Array]:
            for node in in_order(roots, done):
                values[node] = getattr(backend, node.op)(*[values[arg] for arg in node.args], *node.settings)
                done.add(node)
                for arg in node.args:
                    uses[arg] -= 1
                    if not uses[arg]:
                        del values[arg]
            return [values[node] for node in roots]

        for check in self.checks:
            backend.require(*evaluate([check.ok, check.values]), check.error)
        return evaluate(self.outputs), evaluate(list(self.updates.values()))
