"""The way into the compiler: from a graph to a program, through each pass in turn."""

from minigrad.compiler.passes.lower import lower
from minigrad.compiler.passes.row_blocks import in_blocks
from minigrad.compiler.passes.row_updates import update_by_rows
from minigrad.compiler.passes.schedule import schedule
from minigrad.compiler.passes.simplify import simplify
from minigrad.compiler.passes.split_axes import split_axes
from minigrad.compiler.program import Machine, Program
from minigrad.ir.graph import Graph
from minigrad.ir.pruning import prune_loops


def make_program(graph: Graph, machine: Machine) -> Program:
    graph = update_by_rows(prune_loops(graph))
    graph = prune_loops(simplify(graph, machine.stacked_bytes))
    graph = in_blocks(split_axes(graph), machine)
    return schedule(*lower(graph, machine), machine)
