"""Dropping what a loop carries, stacks or is given, but nothing needs."""

from collections import defaultdict
from dataclasses import replace

from minigrad.ir.graph import Graph, Loop, Node, in_order


def prune_loops(graph: Graph) -> Graph:
    """The same function. The bodies lose their own checks, as each check is also a carry that the graph checks."""
    if not any(node.op == "loop" for node in graph.nodes):
        return graph
    needed = {*graph.outputs, *graph.updates.values(), *(check.ok for check in graph.checks)}
    used: dict[Node, set[int]] = defaultdict(set)  # the numbers of each loop's needed results
    pruned: dict[Node, tuple[Loop, list[Node], list[int]]] = {}
    for node in reversed(graph.nodes):
        if node in needed and node.op == "loop":
            pruned[node] = _pruned(node, used[node])
            needed.update(pruned[node][1])
        elif node in needed:
            needed.update(node.args)
            if node.op == "result":
                used[node.args[0]].add(node.settings[0])

    new = {node: node for node in graph.inputs}
    for node in graph.nodes:
        if node in needed and node not in new:
            args, settings = list(node.args), node.settings
            if node.op == "loop":
                args, settings = pruned[node][1], (pruned[node][0],)
            elif node.op == "result":
                settings = (pruned[args[0]][2].index(settings[0]),)
            new[node] = Node(node.op, tuple([new[arg] for arg in args]), settings, node.shape, node.dtype)
    return graph.replaced(new)


def _pruned(node: Node, used: set[int]) -> tuple[Loop, list[Node], list[int]]:
    """A loop for just these results, its arguments, and the old number of each of its results."""
    (loop,) = node.settings
    body, carries = loop.body, list(loop.body.updates)
    if loop.is_rerun:
        used = used | {number for number, x in enumerate([*carries, *body.outputs]) if 0 not in x.shape}
    outputs = {number: y for number, y in enumerate(body.outputs, len(carries)) if number in used}
    kept = {carry for number, carry in enumerate(carries) if number in used or (loop.counted and not number)}
    while True:
        updates = {carry: body.updates[carry] for carry in carries if carry in kept}
        smaller = prune_loops(Graph(body.inputs, list(outputs.values()), updates, []))
        read = set(in_order([*kept, *smaller.outputs, *smaller.updates.values()]))
        if read.intersection(carries) == kept:
            break
        kept = read.intersection(carries)
    args = {x: arg for x, arg in zip(body.inputs, node.args, strict=True) if x in read}
    numbers = [*(number for number, carry in enumerate(carries) if carry in kept), *outputs]
    return replace(loop, body=replace(smaller, inputs=list(args))), list(args.values()), numbers
