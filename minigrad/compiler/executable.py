"""A trace made runnable. This base interprets it; each target overrides that with machine code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.variable import Variable, assign_together
from minigrad.backends import Array
from minigrad.ir.graph import Graph
from minigrad.staging.tracer import Trace

CACHED_PROGRAMS = 128
Result = TypeVar("Result")


def per_structure(compile: Callable[..., Result]) -> Callable[..., Result]:
    """Cache a function of a graph and hashable settings by the graph's structure."""
    slot = functools.lru_cache(CACHED_PROGRAMS)(lambda *key: [])

    def cached(graph: Graph, *settings: Hashable) -> Result:
        found = slot(graph.key, *settings)
        if not found:
            found.append(compile(graph, *settings))
        return found[0]

    return cached


class Executable:
    """Runs a trace on the present values of its variables, and assigns to them.

    A step happens whole or not at all: one that fails a check raises the eager error and changes nothing.
    """

    compiled = True  #: until a target finds that its code cannot be used, and leaves every step to `interpret`

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        sources = dict(zip(trace.graph.inputs[len(trace.arguments) :], trace.captured, strict=True))
        self.written: list[Variable] = [sources[state] for state in trace.graph.updates]

    def __call__(self, *arguments: Array) -> list[Array]:
        """New arrays with the outputs. The arguments must have the traced shapes and dtypes."""
        return self.interpret(*arguments)

    def interpret(self, *arguments: Array) -> list[Array]:
        """The same, one primitive at a time. Machine code leaves a step that fails a check to this."""
        backend = self.trace.backend
        captured = []
        for place, source in enumerate(self.trace.captured, len(arguments)):
            if isinstance(source, Variable):
                self.present(place, source)
                source = source.value().array
            captured.append(source)
        outputs, updates = self.trace.graph.interpret(backend, [*arguments, *captured])
        assign_together({v: Tensor(array, v.dtype, backend) for v, array in zip(self.written, updates, strict=True)})
        return outputs

    def present(self, place: int, variable: Variable) -> Array:
        """The array of the variable that is this input of the graph, once it is known to fit."""
        node = self.trace.graph.inputs[place]
        if variable.shape != node.shape or variable.dtype != node.dtype:
            raise RuntimeError(f"a tensor that was {node.dtype} when this code was compiled is now {variable.dtype}")
        variable.convert(self.trace.backend.name)  # a random stream may have moved
        return variable.current.array

    @classmethod
    def loop(cls, steps: Sequence[Callable[[], object]]) -> Callable[[int], None]:
        """A function that runs these steps in order, a given number of rounds. They take and return nothing."""

        def run(rounds: int) -> None:
            for _ in range(rounds):
                for step in steps:
                    step()

        return run

    def map_rows(self, *arguments: Array) -> list[Array]:
        """The outputs for arguments with at least the traced number of rows, computed a block of rows at a time.

        The trace must assign to nothing, and each row of every output must depend on that row of the arguments alone.
        """
        backend, block, rows = self.trace.backend, self.trace.arguments[0].shape[0], arguments[0].shape[0]

        def part(x: Array, start: int, stop: int) -> Array:
            return backend.slice(x, [range(start, stop), *map(range, x.shape[1:])])

        pieces = []
        for wanted in range(0, rows, block):
            start = min(wanted, rows - block)  # the last block overlaps the one before
            outputs = self(*(part(x, start, start + block) for x in arguments))
            pieces.append([part(y, wanted - start, block) for y in outputs])
        return [backend.concat(*column, 0) for column in zip(*pieces, strict=True)]
