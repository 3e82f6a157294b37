"""What the CPU's and the GPU's executables share: machine code that updates its variables' arrays in place."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from minigrad.autodiff.mode import values_clock
from minigrad.autodiff.variable import Variable
from minigrad.backends import Array
from minigrad.compiler.executable import Executable
from minigrad.staging.tracer import Trace

Step = TypeVar("Step")


class InPlaceExecutable(Executable, ABC):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        sources, written = dict(enumerate(trace.captured, len(trace.arguments))), set(map(id, self.written))
        self.variables = [(place, x, id(x) in written) for place, x in sources.items() if isinstance(x, Variable)]
        self.constants = {place: x for place, x in sources.items() if not isinstance(x, Variable)}
        self.bound: dict[int, Array] = dict.fromkeys(sources)  # holding the arrays keeps their addresses valid
        self.seen: object = None  # the time of `values_clock` at which `bound` was last right

    @abstractmethod
    def can_use(self, array: Array) -> bool:
        """Whether the machine code can work on an array where it lies."""

    @abstractmethod
    def usable_copy(self, variable: Variable) -> Array:
        """A new array with the variable's value, which it can."""

    def bind(self, place: int, array: Array) -> None:
        """Use this array as that input of the graph."""
        self.bound[place] = array

    def follow_variables(self) -> None:
        """Follow assignments made by eager code, and copy any array to be written that eager code has seen."""
        while self.seen is not values_clock.now:
            now = values_clock.now
            for place, variable, written in self.variables:
                if variable.current.array is self.bound[place] and (variable.private or not written):
                    continue
                array = self.present(place, variable)
                if (written and not variable.private) or not self.can_use(array):
                    original = variable.current
                    variable.store(array := self.usable_copy(variable), private=True, copy_of=original)
                self.bind(place, array)
            self.seen = now

    @classmethod
    @abstractmethod
    def native_loop(cls, steps: Sequence[Any]) -> Callable[[int], int | None]:
        """As `loop`, but it may stop short, as at a failed check. It then returns the number of steps that it ran."""

    @classmethod
    def loop(cls, steps: Sequence[Callable[[], object]]) -> Callable[[int], None]:
        attempt = cls.native_loop(steps)

        def run(rounds: int) -> None:
            while rounds and (done := attempt(rounds)) is not None:
                finished, turn = divmod(done, len(steps))
                for step in steps[turn:]:  # a step that failed raises its error here
                    step()
                rounds -= finished + 1

        return run


def follow_together(steps: Iterable[InPlaceExecutable]) -> None:
    """`follow_variables` for steps that share some, so that a copy which one makes reaches the others."""
    while stale := [step for step in steps if step.seen is not values_clock.now]:
        stale[0].follow_variables()


def runs_of(steps: Sequence[Step]) -> Callable[[int], list[tuple[Step, int]]]:
    """A function from a number of rounds to each step in turn, with how many times in a row it runs."""
    runs = [(step, len(list(run))) for step, run in itertools.groupby(steps)]
    return lambda rounds: runs * rounds if len(runs) > 1 else [(steps[0], len(steps) * rounds)]
