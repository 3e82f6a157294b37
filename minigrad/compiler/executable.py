"""What each target makes of a graph: code that reads its inputs where they lie, and updates state in place."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from minigrad.backends import Array, Backend
from minigrad.ir.graph import Graph

CACHED_PROGRAMS = 128
Result = TypeVar("Result")


class Executable:
    """The first `arguments` inputs of the graph come with each call, and the others are bound beforehand.

    A step happens whole or not at all. One that fails a check changes nothing, and is left to the caller to interpret.
    This base has no machine code, and so leaves every step to the caller.
    """

    fault = ""  #: why the machine code turned out to be unusable, if it did

    def __init__(self, graph: Graph, backend: Backend, arguments: int) -> None:
        self.graph, self.backend = graph, backend
        self.bound: dict[int, Array] = dict.fromkeys(range(arguments, len(graph.inputs)))

    def can_use(self, array: Array) -> bool:
        """Whether the machine code can work on an array where it lies."""
        return True

    def usable_copy(self, array: Array) -> Array:
        return array

    def bind(self, place: int, array: Array) -> None:
        """Use this array as that input of the graph. Holding it keeps its address valid."""
        self.bound[place] = array

    def run(self, arguments: Sequence[Array]) -> list[Array] | None:
        """New arrays with the outputs of one step, or None if it did not happen."""
        return None

    def run_one(self, x: Array) -> Array | None:
        """Likewise for a graph with one argument and one output."""
        return outputs[0] if (outputs := self.run([x])) else None

    def run_blocks(self, arguments: Sequence[Array]) -> list[Array] | None:
        """Likewise for arguments with more rows than the graph's, which treats each row alone and updates nothing."""
        return None

    @classmethod
    def loop(cls, steps: Sequence[Any]) -> Callable[[int], int | None]:
        """A function that runs these steps in order for some rounds. If it stops short, it says how many steps ran."""
        return lambda rounds: 0


def per_structure(compile: Callable[..., Result]) -> Callable[..., Result]:
    """Cache a function of a graph and hashable settings by the graph's structure."""
    slot = functools.lru_cache(CACHED_PROGRAMS)(lambda *key: [])

    def cached(graph: Graph, *settings: Hashable) -> Result:
        found = slot(graph.key, *settings)
        if not found:
            found.append(compile(graph, *settings))
        return found[0]

    return cached


def runs_of(steps: Sequence[Any]) -> Callable[[int], list[tuple[Any, int]]]:
    """A function from a number of rounds to each step in turn, with how many times in a row it runs."""
    runs = [(step, len(list(run))) for step, run in itertools.groupby(steps)]
    return lambda rounds: runs * rounds if len(runs) > 1 else [(steps[0], len(steps) * rounds)]
