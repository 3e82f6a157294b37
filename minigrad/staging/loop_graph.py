"""From the nodes that were recorded in a loop's body to a `Loop`.

Only what differs from step to step goes into the body. All else stays outside, and is computed once.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from typing import Any

from minigrad.ir.graph import SCANNED, Check, Graph, Loop, Node, in_order

#: A gradient's loop computes the forward body again, so that only the carries need be stored. But if the values
#: that it needs of these ops come to no more than so many bytes over all steps, the forward loop stacks them.
MOST_SAVED_BYTES = 2**23
WORTH_SAVING = ("matmul", "sum", "max", "min", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "pow", "loop")
ALWAYS_SAVED_BYTES = 64  # a step: past the limit above, this or half the size of the carries is still saved


@dataclass
class _Known:
    """Where a walk over a body's nodes stops: outside the loops, and at what is done."""

    recorded: Container[Node]
    done: Container[Node] = ()

    def __contains__(self, node: object) -> bool:
        return node not in self.recorded or node in self.done


class LoopBuilder:
    """`recorded` has every node that was made inside a loop. A gradient's loop has the `forward` loop's builder."""

    def __init__(self, recorded: set[Node], forward: LoopBuilder | None) -> None:
        self.recorded, self.forward = recorded, forward
        self.copies: dict[Node, Node] = {}  # in the body, of the recorded nodes that vary

    def build(
        self,
        carries: dict[Node, tuple[Node, Node]],
        stacks: dict[Node, Node],
        outputs: list[Node],
        checks: list[Check],
        settings: tuple[int, bool, bool],
    ) -> list[Node]:
        """The loop's results. The dicts are keyed by stand-ins; `carries` gives each one's first and next value."""
        self.varying = dict.fromkeys([*carries, *stacks], True)  # the answers of `varies` so far
        roots = [*outputs, *(following for _, following in carries.values())]
        roots += [node for check in checks for node in (check.ok, check.values)]
        if self.forward:
            stacks = stacks | self.forward.save_for(self._in_order(roots))
        args = {}  # by the input that each feeds
        for node, arg in [*((node, first) for node, (first, _) in carries.items()), *stacks.items()]:
            self.copies[node] = Node("input", (), SCANNED if node in stacks else (), node.shape, node.dtype)
            args[self.copies[node]] = arg
        fixed: dict[Node, Node] = {}

        def inside(node: Node) -> Node:
            if node not in self.copies and node not in fixed:
                fixed[node] = Node("input", (), (), node.shape, node.dtype)
                args[fixed[node]] = node
            return self.copies.get(node) or fixed[node]

        for node in self._in_order(roots):
            if node not in self.copies and any(arg in self.copies for arg in node.args):
                self.copies[node] = Node(node.op, tuple(map(inside, node.args)), node.settings, node.shape, node.dtype)
        updates = {self.copies[node]: inside(following) for node, (_, following) in carries.items()}
        checks = [Check(inside(check.ok), inside(check.values), check.error) for check in checks]
        outputs = [inside(node) for node in outputs]
        self.loop = Loop(Graph(list(args), outputs, updates, checks), *settings)
        self.results = self.loop.call(list(args.values()))
        self.recorded.update(self.results, (node.args[0] for node in self.results))
        return list(self.results)

    def _in_order(self, roots: Iterable[Node]) -> list[Node]:
        return in_order(roots, _Known(self.recorded))

    def varies(self, array: Any) -> bool:
        """Whether an array is a node that differs from step to step."""
        if type(array) is not Node or array in self.copies:
            return type(array) is Node
        for node in in_order([array], _Known(self.recorded, self.varying)):
            self.varying[node] = any(self.varying.get(arg) for arg in node.args)
        return self.varying.get(array, False)

    def save_for(self, nodes: list[Node]) -> dict[Node, Node]:
        """Stack what the nodes of a gradient's body need of this body. Returns the stack of each saved node."""
        again = [node for node in nodes if node in self.copies]
        reruns = [node for node in again if node.op == "loop" and _has_counted_loop(node)]
        # Computed again, a sum may round otherwise. That must change no choice, and no start of a loop that chooses.
        feeding = {arg for node in reruns for arg in node.args}
        decisive = feeding | set(filter(_is_choice, again))
        read = decisive | {_unviewed(arg) for node in nodes if node not in self.copies for arg in node.args}
        saved: list[Node] = []
        costly: set[Node] = set()  # to compute from what is saved
        for node in self.copies:
            if node.op in WORTH_SAVING or not costly.isdisjoint(node.args):
                if node in read and not _is_loop_or_stack(node):
                    saved.append(node)
                else:
                    costly.add(node)
        if self.loop.length * sum(map(_bytes, saved)) > MOST_SAVED_BYTES:
            saved.sort(key=lambda node: (node not in decisive, _bytes(node)))
            room = max(sum(map(_bytes, self.loop.body.updates)) // 2, ALWAYS_SAVED_BYTES)
            totals = itertools.accumulate(map(_bytes, saved))
            saved = [node for node, total in zip(saved, totals, strict=True) if total <= room or node in feeding]
        for node in reruns:
            node.settings[0].is_rerun = True
        return {node: self._stack_of(self.copies[node]) for node in saved}

    def _stack_of(self, node: Node) -> Node:
        loop = self.loop
        if node not in loop.body.outputs:
            loop.body = replace(loop.body, outputs=[*loop.body.outputs, node])
            number = len(self.results)
            self.results.append(Node("result", self.results[0].args, (number,), *loop.result_type(number)))
            self.recorded.add(self.results[-1])
        return self.results[len(loop.body.updates) + loop.body.outputs.index(node)]


def _bytes(node: Node) -> int:
    return math.prod(node.shape) * node.dtype.itemsize


def _is_choice(node: Node) -> bool:
    """Whether a tiny change in a float can make this node jump."""
    return node.op == "floor" or (node.dtype.kind != "f" and any(arg.dtype.kind == "f" for arg in node.args))


def _is_loop_or_stack(node: Node) -> bool:
    return node.op == "loop" or (node.op == "result" and node.settings[0] >= len(node.args[0].settings[0].body.updates))


def _has_counted_loop(node: Node) -> bool:
    (loop,) = node.settings
    return loop.counted or any(_has_counted_loop(inner) for inner in loop.body.nodes if inner.op == "loop")


def _unviewed(node: Node) -> Node:
    while node.op in ("reshape", "permute_dims", "broadcast_to"):
        (node,) = node.args
    return node
