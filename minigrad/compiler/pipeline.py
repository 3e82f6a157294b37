"""The way into the compiler: from a graph to a program, through each pass in turn."""

from minigrad.compiler.passes.lower import lower
from minigrad.compiler.passes.row_blocks import in_blocks
from minigrad.compiler.passes.schedule import schedule
from minigrad.compiler.passes.simplify import simplify
from minigrad.compiler.passes.split_axes import split_axes
from minigrad.compiler.program import Machine, Program
from minigrad.ir.graph import Graph


def make_program(graph: Graph, machine: Machine) -> Program:
    graph = in_blocks(split_axes(simplify(graph, machine.stacked_bytes)), machine)
    return schedule(*lower(graph, machine), machine)
