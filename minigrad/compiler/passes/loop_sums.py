"""Taking the sums that a loop accumulates, such as the gradient of a weight, out of its body.

A carry that only has terms added to it need not be exact until the loop ends. So the operands of a matrix product
are stacked, and multiplied once for all steps. Any other sum is accumulated element by element, and reduced after the
loop. Either way, the rows of a batch no longer meet inside the loop.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from minigrad.backends import Shape
from minigrad.compiler.passes.rewriter import Rewriter, is_product_of_views
from minigrad.ir.graph import SCANNED, Graph, Loop, Node

SHORTEST_STRETCH = 8  # steps
TINY_PRODUCT = 64  # elements: no more are better added up in registers


class _Term(NamedTuple):
    carry: Node
    node: Node
    wrappers: tuple[Node, ...]  #: the linear ops between the node and the addition, innermost first


def call_loop(outer: Rewriter, loop: Loop, args: Sequence[Node], stretch_bytes: float = math.inf) -> list[Node]:
    """Nodes for the results of a loop. The body and the arguments are in normal form.

    A loop that would stack several times `stretch_bytes` runs in stretches, with the products after each.
    """
    body = loop.body
    terms = list(_terms(body))
    stacked = {term for term in terms if not loop.counted and _operands(term.node)}
    operands = {x for term in stacked for x in _operands(term.node) if x.op != "input" or x in body.updates}
    steps = max(stretch_bytes / max(sum(x.size * x.dtype.itemsize for x in operands), 1), SHORTEST_STRETCH)
    if operands and loop.length > 2 * steps + 1:
        return _in_stretches(outer, loop, args, int(steps))
    if stacked:  # what is stacked in any case is summed from its stack
        stacked |= {term for term in terms if term.node.op == "sum" and term.node.args[0] in operands}
    moved = [term for term in terms if term in stacked or (term.node.op == "sum" and not _operands(term.node))]
    return _Splitter(outer, loop, args).results(terms, moved, stacked) if moved else loop.call(args)


def _terms(body: Graph) -> Iterator[_Term]:
    """The terms that are added to the carries that only accumulate: those that nothing else in the body reads."""
    uses = Counter([*body.outputs, *body.updates.values(), *(arg for node in body.nodes for arg in node.args)])
    for carry, following in body.updates.items():
        found: list[_Term] = []
        stack = [_Term(carry, following, ())]
        while stack:
            term = stack.pop()
            node, varying = term.node, [arg for arg in term.node.args if arg.op != "full"]
            is_scaling = node.op == "multiply" or (node.op == "divide" and node.args[1].op == "full")
            if node.op == "add" and uses[node] == 1:
                stack += [term._replace(node=arg) for arg in node.args]
            elif len(varying) == 1 and (is_scaling or node.op in ("negative", "reshape")) and uses[node] == 1:
                stack.append(_Term(carry, varying[0], (node, *term.wrappers)))
            else:
                found.append(term)
        if uses[carry] == 1 and _Term(carry, carry, ()) in found:
            yield from (term for term in found if term.node is not carry)


def _operands(node: Node) -> list[Node]:
    """The operands of a matrix product or a `scatter_add`, if stacking them is far cheaper than doing it each step."""
    if node.op == "scatter_add":
        return [node.args[0], _base(node.args[1])]
    product = node.args[0] if node.op == "sum" else node
    if not is_product_of_views(product):
        return []
    operands = [_base(x) for x in product.args]
    return operands if product.size > max(3 * sum(x.size for x in operands), TINY_PRODUCT) else []


def _base(node: Node) -> Node:
    return node.args[0] if node.op == "view" else node


def _wrapped(rewriter: Rewriter, x: Node, wrappers: Sequence[Node]) -> Node:
    for node in wrappers:
        if node.op == "reshape":
            x = rewriter.reshape(x, node.shape)
        else:
            x = rewriter.elementwise(node.op, tuple([arg if arg.op == "full" else x for arg in node.args]), x.dtype)
    return x


class _Splitter:
    """Makes a loop without some of its terms, and adds those to its results."""

    def __init__(self, outer: Rewriter, loop: Loop, args: Sequence[Node]) -> None:
        self.outer, self.inner, self.loop = outer, Rewriter(), loop
        self.args = dict(zip(loop.body.inputs, args, strict=True))
        self.updates, self.outputs = dict(loop.body.updates), list(loop.body.outputs)

    def results(self, terms: list[_Term], moved: list[_Term], stacked: set[_Term]) -> list[Node]:
        body, outer = self.loop.body, self.outer
        self.updates |= {term.carry: term.carry for term in moved}
        changed, leaving = {term.carry for term in moved}, set(moved)
        for term in terms:
            if term.carry in changed and term not in leaving:
                self.add(term.carry, _wrapped(self.inner, term.node, term.wrappers))
        totals: dict[object, tuple[_Term, Node, Shape]] = {}  # alike sums share one running total
        for term in moved:
            if term in stacked:
                self.outputs += [x for x in _operands(term.node) if x not in self.outputs]
                continue
            x, axes = self.unreduced(term.node)
            key = (term.carry, term.wrappers, x.shape, axes)
            if key not in totals:
                total = Node("input", (), (), x.shape, x.dtype)
                totals[key] = term, total, axes
                self.args[total], self.updates[total] = outer.full(x.shape, 0, x.dtype), total
            self.add(totals[key][1], x)

        loop = replace(self.loop, body=Graph(list(self.args), self.outputs, self.updates, []))
        results = loop.call(list(self.args.values()))
        last = dict(zip(self.updates, results, strict=False))
        stacks = results[len(last) :]
        self.stacks = dict(zip(self.outputs, stacks, strict=True))
        sums = [(term, outer.reduce("sum", last[total], axes)) for term, total, axes in totals.values()]
        sums += [(term, self.over_all_steps(term.node)) for term in moved if term in stacked]
        for term, x in sums:
            last[term.carry] = outer.elementwise("add", (last[term.carry], _wrapped(outer, x, term.wrappers)), x.dtype)
        return [*(last[carry] for carry in body.updates), *stacks[: len(body.outputs)]]

    def unreduced(self, node: Node) -> tuple[Node, Shape]:
        """The array that a sum reduces, and along which axes. For a product those come first, as a batch's rows do."""
        (x,), axes = node.args, node.settings
        if not is_product_of_views(x):
            return x, axes
        order = [*axes, *(axis for axis in range(len(x.shape)) if axis not in axes)]
        return self.inner.transposed_product(x, order), tuple(range(len(axes)))

    def add(self, carry: Node, x: Node) -> None:
        self.updates[carry] = self.inner.elementwise("add", (self.updates[carry], x), x.dtype)

    def stacked(self, node: Node) -> Node:
        """The values of an operand, or of a view of one, with the steps along a new first axis."""
        base = _base(node)
        inside = node.settings if node.op == "view" else [(axis, 0, 1) for axis in range(len(node.shape))]
        walks = [(None if axis is None else axis + 1, start, step) for axis, start, step in inside]
        shape = (self.loop.length, *node.shape)
        if base.op != "input" or base in self.updates:
            return self.outer.view(self.stacks[base], [(0, 0, 1), *walks], shape)
        return self.outer.view(self.args[base], [(0, 0, 1)] * (base.settings == SCANNED) + walks, shape)

    def over_all_steps(self, node: Node) -> Node:
        outer = self.outer
        if node.op == "scatter_add":
            values, rows = self.stacks[node.args[0]], self.stacked(node.args[1])
            columns = node.shape[1:]
            leading = rows.shape[: len(rows.shape) - len(columns)]
            walks = [(axis if axis < len(leading) else None, 0, 1) for axis in range(len(rows.shape))]
            rows = outer.reshape(outer.view(rows, walks, leading), (math.prod(leading),))
            shape = (*rows.shape, *columns)
            args = (outer.reshape(values, shape), outer.view(rows, [(0, 0, 1)], shape))
            return outer.make(node.op, args, (), node.shape, node.dtype)
        product, axes = (node.args[0], node.settings) if node.op == "sum" else (node, ())
        if _operands(node):
            terms = outer.elementwise("multiply", tuple(map(self.stacked, product.args)), node.dtype)
        else:
            terms = self.stacked(product)
        return outer.reduce("sum", terms, [0, *(axis + 1 for axis in axes)])


def _in_stretches(outer: Rewriter, loop: Loop, args: Sequence[Node], most: int) -> list[Node]:
    """A loop over stretches of up to `most` steps with this loop inside, and then one for the steps left over."""
    stretch = next((steps for steps in range(most, most // 2, -1) if not loop.length % steps), most)
    body, (count, rest) = loop.body, divmod(loop.length, stretch)
    if rest == 1:  # no loop has a single step
        count, rest = count - 1, rest + stretch
    carries = len(body.updates)

    def with_stacks(change: Callable[[Node], Node]) -> dict[Node, Node]:
        return {x: change(arg) if x.settings == SCANNED else arg for x, arg in zip(body.inputs, args, strict=True)}

    def part(stack: Node, start: int, length: int) -> Node:
        walks = [(axis, start if axis == 0 else 0, 1) for axis in range(len(stack.shape))]
        return outer.view(stack, walks, (length, *stack.shape[1:]))

    start = rest if loop.reverse else 0
    given = with_stacks(lambda x: outer.reshape(part(x, start, count * stretch), (count, stretch, *x.shape[1:])))
    inputs = {x: Node("input", (), x.settings, arg.shape[x.settings == SCANNED :], x.dtype) for x, arg in given.items()}
    inside = call_loop(Rewriter(), replace(loop, length=stretch), list(inputs.values()))
    updates = {inputs[x]: following for x, following in zip(body.updates, inside, strict=False)}
    around = Loop(Graph(list(inputs.values()), inside[carries:], updates, []), count, loop.reverse)
    results = around.call(list(given.values()))
    stacks = [outer.reshape(y, (count * stretch, *y.shape[2:])) for y in results[carries:]]
    if not rest:
        return [*results[:carries], *stacks]

    given = with_stacks(lambda x: part(x, 0 if loop.reverse else count * stretch, rest))
    given.update(zip(body.updates, results, strict=False))
    results = call_loop(outer, replace(loop, length=rest), list(given.values()))
    for place, stack in enumerate(stacks, carries):
        parts = (results[place], stack) if loop.reverse else (stack, results[place])
        settings = (0, tuple([x.shape[0] for x in parts]))
        results[place] = outer.make("concat", parts, settings, (loop.length, *stack.shape[1:]), stack.dtype)
    return results
