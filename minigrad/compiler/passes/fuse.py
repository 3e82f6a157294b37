"""Which nodes share a kernel, and an order for the kernels in which state can be updated in place.

A node is a *root* if its value may have to be stored: a reduction, say, or anything that is used twice or through a
view. Other nodes are evaluated inside their one user. A root joins the group of another that it reads element for
element, unless that makes a cycle. So a bias, an activation or an optimizer's update ends up in the product beside it.
For large arrays, what is stored is chosen to spare trips to memory, and sums over the same array share a kernel.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from minigrad.compiler.passes.rewriter import is_matrix_product
from minigrad.compiler.passes.tiling import DEAR, instructions
from minigrad.ir.graph import Graph, Node, in_order
from minigrad.ir.primitives import ELEMENTWISE, REDUCTIONS

STRIDED = ("view", "windows", "reshape", "result")  # these compute nothing, and only say where to look in memory
ALONE = ("scatter_add", "put", "concat")  # nothing else joins their kernels
OWN_KERNEL = (*REDUCTIONS, *ALONE, "loop")  # these read at other indices than they write
MOST_INSTRUCTIONS = 600  # in an expression or a group, since LLVM's time grows faster than a kernel's length
LARGE = 2**15  # elements: for so many, a trip to memory costs more than a few instructions do
MIDDLING = 2**12
MOST_REPEATED = 40  # instructions, that each user of a large value may spend to work it out again
SLOW = DEAR.keys() - {"chain"}
MOST_SEARCHED = 200  # groups, in looking for a cycle: past that, one is assumed, so that compile time stays linear


@dataclass(eq=False)
class Group:
    """Roots of one shape that one kernel computes. If there is a reduction or the like, the first is one."""

    number: int
    roots: list[Node] = field(default_factory=list)
    instructions: int = 0
    needs: set[Group] = field(default_factory=set)  #: the groups that it waits for directly
    needed_by: list[Group] = field(default_factory=list)
    reads: set[Node] = field(default_factory=set)  #: the stored nodes and inputs that it reads
    reads_elsewhere: set[Node] = field(default_factory=set)  #: those that it reads at another index than it writes

    @property
    def reductions(self) -> list[Node]:
        return [root for root in self.roots if root.op in REDUCTIONS]


@dataclass
class Fused:
    groups: list[Group]
    roots: set[Node]
    #: For each `store` or `put`: ("input", i) to update a state, ("output", i), or ("ok", 0) for the check.
    destinations: dict[Node, tuple[str, int]]


def bases(nodes: Iterable[Node]) -> dict[Node, Node]:
    """For each view among some nodes in order, the node whose memory it looks at."""
    found: dict[Node, Node] = {}
    for node in nodes:
        if node.op in STRIDED:
            found[node] = found.get(node.args[0], node.args[0])
    return found


def _like(op: str, node: Node) -> Node:
    return Node(op, (node,), (), node.shape, node.dtype)


def fuse(graph: Graph, most_siblings: int) -> Fused:
    """A group may have up to `most_siblings` reductions, if they pass over the same array."""
    results = {_like("store", node): ("output", i) for i, node in enumerate(graph.outputs) if 0 not in node.shape}
    verdict = [_like("store", check.ok) for check in graph.checks]
    results.update(dict.fromkeys(verdict, ("ok", 0)))
    # A `put` into a table is that table stored in the state, and then some rows written over it.
    new_states = {state: x.args[2] if x.op == "put" else x for state, x in graph.updates.items()}
    puts = {Node(x.op, x.args[:2], (), x.shape, x.dtype): state for state, x in graph.updates.items() if x.op == "put"}
    # A new state is always computed first and stored second, so that `a, b = b, a` can be ordered.
    updates = {
        _like("store", _like("copy", value) if value.op in (*STRIDED, "input", "full", "arange") else value): state
        for state, value in new_states.items()
        if 0 not in state.shape and value is not state
    }
    updates |= puts
    nodes = [node for node in in_order([*results, *updates]) if node not in updates]
    first = [arg for store in updates for arg in store.args]
    grouper = _Grouper(_roots(nodes, first), bases(nodes), most_siblings)
    for node in nodes:
        if node in grouper.roots:
            grouper.place(node)

    checks = {grouper.group_of[store] for store in verdict}
    for store, state in updates.items():
        readers = grouper.readers[state]
        grouper.place(store, readers, checks | {group for group in readers if state in group.reads_elsewhere})
        grouper.readers[state].add(grouper.group_of[store])  # a `put` must follow
    places = {node: i for i, node in enumerate(graph.inputs)}
    results.update({store: ("input", places[state]) for store, state in updates.items()})
    return Fused(grouper.ordered(), {*grouper.roots, *updates}, results)


def _roots(nodes: list[Node], new_states: list[Node]) -> dict[Node, int]:
    """The roots, each with the instructions of its expression."""
    uses = Counter(arg for node in nodes for arg in set(node.args))
    inner = {arg for node in nodes if node.op == "concat" for arg in node.args if arg.op == "concat" and uses[arg] == 1}
    roots = {node for node in nodes if node.op in (*OWN_KERNEL, "store")} - inner
    roots.update(new_states, (node.args[0] for node in nodes if node.op in (*STRIDED, "take")))
    roots.update(arg for node in nodes if node.op == "loop" for arg in node.args)
    lengths: dict[Node, int] = {}
    reads: dict[Node, set[Node]] = {}  # the arrays of about its size that each node's expression loads
    origins: dict[Node, Node | None] = {}  # the array from which all of those are computed, if there is just one

    def is_better_repeated(node: Node) -> bool:
        """Whether a large node is a cheap function of one stored array, so that each user can compute it again."""
        is_cheap = node.op in ELEMENTWISE and node.op not in SLOW and lengths[node] <= MOST_REPEATED
        is_kept = len(reads[node]) < 2 and all(x.op == "input" or uses[x] > 1 for x in reads[node])
        return is_cheap and is_kept and node.size >= LARGE

    def is_better_early(node: Node, user: Node) -> bool:
        """Whether storing a node spares a later kernel from loading several arrays, as an activation's slope does."""
        return len(reads[node]) > 1 and origins[node] not in (None, origins[user]) and node.size >= MIDDLING

    for node in nodes:
        if node.op not in ELEMENTWISE:
            is_small = node.op == "full" or (node.op == "view" and 3 * node.args[0].size < 2 * node.size)
            reads[node], origins[node] = set() if is_small else {node}, node
        else:
            found = {origins[arg] for arg in node.args if reads[arg]}
            origins[node] = found.pop() if len(found) == 1 else None
            roots.update(arg for arg in node.args if is_better_early(arg, node))
            reads[node] = {x for arg in node.args if reads[arg] for x in ([arg] if arg in roots else reads[arg])}
        inlined = [] if node.op in STRIDED else [lengths[arg] for arg in set(node.args) if arg not in roots]
        lengths[node] = instructions([node]) + sum(inlined)
        if lengths[node] > MOST_INSTRUCTIONS or (uses[node] > 1 and not is_better_repeated(node)):
            roots.add(node)
    return {node: lengths[node] for node in roots if node.op not in (*STRIDED, "input", "full", "arange")}


class _Grouper:
    def __init__(self, roots: dict[Node, int], bases: dict[Node, Node], most_siblings: int) -> None:
        self.roots, self.bases, self.most_siblings = roots, bases, most_siblings
        self.groups: list[Group] = []
        self.group_of: dict[Node, Group] = {}
        self.readers: dict[Node, set[Group]] = defaultdict(set)

    def sources(self, root: Node) -> tuple[set[Node], set[Node]]:
        """The stored nodes that a root's expression reads at the root's own index, and those it reads elsewhere."""
        here: set[Node] = set()
        elsewhere: set[Node] = set()
        stack, seen = [root], {root}
        while stack:
            node = stack.pop()
            for arg in set(node.args):
                if arg.op in STRIDED or (node.op == "take" and arg is node.args[0]):
                    elsewhere.add(self.bases.get(arg, arg))
                elif arg in self.roots or arg.op == "input":
                    (elsewhere if root.op in OWN_KERNEL else here).add(arg)
                elif arg not in seen:
                    seen.add(arg)
                    stack.append(arg)
        return here, elsewhere

    def groups_of(self, nodes: Iterable[Node]) -> set[Group]:
        return {self.group_of[node] for node in nodes if node in self.group_of}

    def siblings(self, root: Node, reads: set[Node], earlier: set[Group]) -> list[Group]:
        """The groups that reduce as this root does, and over an array that it reads too."""
        if root.op not in REDUCTIONS or is_matrix_product(root):
            return []

        def kind(node: Node) -> tuple[object, ...]:
            return node.op, node.settings, node.dtype, node.args[0].shape

        found = {group for x in reads if x.size == root.args[0].size for group in self.readers[x]} - earlier
        alike = [
            group for group in found if kind(group.roots[0]) == kind(root) and not is_matrix_product(group.roots[0])
        ]
        return sorted([x for x in alike if len(x.reductions) < self.most_siblings], key=lambda group: -group.number)

    def place(self, root: Node, not_before: Iterable[Group] = (), strictly_after: Iterable[Group] = ()) -> None:
        here, elsewhere = self.sources(root)
        earlier = self.groups_of(elsewhere).union(strictly_after)
        needs = self.groups_of(here).union(earlier, not_before)
        candidates = sorted(self.groups_of(here) - earlier, key=lambda group: -group.number)
        home = next(
            (group for group in candidates or self.siblings(root, elsewhere, earlier) if _can_join(group, needs)), None
        )
        if home is None:
            home = Group(len(self.groups))
            self.groups.append(home)
        for other in candidates:
            if _can_merge(other, home):
                needs = (needs | other.needs) - {other}
                self.absorb(home, other)
        self.absorb(home, Group(-1, [root], self.roots.get(root, 1), reads=here | elsewhere, reads_elsewhere=elsewhere))
        for group in needs - home.needs - {home}:
            home.needs.add(group)
            group.needed_by.append(home)

    def absorb(self, home: Group, group: Group) -> None:
        """Move the roots of a group that nothing waits for into `home`, and leave that group empty."""
        home.roots += group.roots
        home.instructions += group.instructions
        home.reads |= group.reads
        home.reads_elsewhere |= group.reads_elsewhere
        self.group_of |= dict.fromkeys(group.roots, home)
        for node in group.reads:
            self.readers[node].discard(group)
            self.readers[node].add(home)
        for needed in group.needs:
            needed.needed_by.remove(group)
        group.roots = []

    def ordered(self) -> list[Group]:
        """Each group after those that it needs."""
        depths: dict[Group, int] = {}
        for group in TopologicalSorter({group: group.needs for group in self.groups}).static_order():
            depths[group] = 1 + max([depths[needed] for needed in group.needs], default=0)
        return sorted((group for group in self.groups if group.roots), key=depths.__getitem__)


def _can_merge(group: Group, home: Group) -> bool:
    """Whether two elementwise branches that meet in one root can share a kernel, so that neither is stored."""
    if group is home or group.needed_by or home in group.needs or not home.roots:
        return False
    is_elementwise = not any(each.roots[0].op in OWN_KERNEL for each in (group, home))
    return (
        is_elementwise and home.instructions + group.instructions < MOST_INSTRUCTIONS and _can_join(home, group.needs)
    )


def _can_join(group: Group, needs: set[Group]) -> bool:
    """Whether a group has room for a root with these needs, none of which may in turn wait for the group."""
    if group.roots[0].op in ALONE or group.instructions >= MOST_INSTRUCTIONS:
        return False
    if needs <= {group, *group.needs}:
        return True
    later, seen = [group], {group}
    for waiting in later:
        for following in waiting.needed_by:
            if following in needs or len(later) > MOST_SEARCHED:
                return False
            if following not in seen:
                seen.add(following)
                later.append(following)
    return True
