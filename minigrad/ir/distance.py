"""Whether two integers of a graph lie a fixed distance apart, as the ends of `x[i : i + 3]` do."""

from collections import Counter

from minigrad.ir.graph import Node

MOST_OPS = 64  # that are looked through


def fixed_distance(start: Node, stop: Node) -> int | None:
    """`stop - start`, if it is the same whatever the graph's inputs."""
    factors: Counter[Node | None] = Counter()  # of each unknown, and under None the constant
    terms = [(stop, 1), (start, -1)]
    for number, (node, factor) in enumerate(terms):
        constants = [arg.settings[1] for arg in node.args if arg.op == "full"]
        if node.op == "full":
            factors[None] += factor * node.settings[1]
        elif number < MOST_OPS and node.op in ("add", "subtract"):
            terms += [(node.args[0], factor), (node.args[1], factor if node.op == "add" else -factor)]
        elif number < MOST_OPS and node.op == "multiply" and len(constants) == 1:
            terms += [(arg, factor * constants[0]) for arg in node.args if arg.op != "full"]
        else:
            factors[node] += factor
    distance = factors.pop(None, 0)
    return None if any(factors.values()) else distance
