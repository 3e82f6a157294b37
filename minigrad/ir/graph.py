"""A traced program as plain data, with its printer and its interpreter."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from minigrad.backends import Array, Backend, DType, Shape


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


def in_order(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they depend on, each after its arguments."""
    done: dict[Node, None] = {}
    stack = list(roots)[::-1]
    while stack:
        node = stack[-1]
        for arg in node.args:
            if arg not in done:
                stack.append(arg)
                break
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

    def interpret(self, backend: Backend, inputs: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        """The outputs and the updates, computed eagerly. A failed check raises its error."""
        values = dict(zip(self.inputs, inputs, strict=True))

        def evaluate(roots: Sequence[Node]) -> list[Array]:
            for node in in_order(roots):
                if node not in values:
                    run = getattr(backend, node.op)
                    values[node] = run(*(values[arg] for arg in node.args), *node.settings)
            return [values[node] for node in roots]

        for check in self.checks:
            ok, checked = evaluate([check.ok, check.values])
            backend.require(ok, checked, check.error)
        return evaluate(self.outputs), evaluate(list(self.updates.values()))
