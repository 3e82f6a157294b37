"""Running the steps, compiled or eagerly, in chunks that are short enough for Ctrl-C and progress."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from minigrad.autodiff.variable import Variable, assign_together
from minigrad.staging.guards import Guards
from minigrad.staging.refusal import Untraceable, warn_eager
from minigrad.staging.trace import Trace, repeater
from minigrad.training.steps import LOG_EPOCHS, Steps
from minigrad.training.sweep import Step

CHUNK_SECONDS = 0.03
# Compiling takes as long as some hundreds of eager steps, so it is given up if traces keep lasting fewer.
STEPS_WORTH_COMPILING = 500
SHORT_LIVED_TRACES = 4


class Runner:
    def __init__(self, steps: Steps, compile: bool) -> None:
        self.steps = steps
        self.compiled = compile and steps.task.backend.target is not None
        self.done = 0  # epochs
        self._short_lived = 0
        self._prepare()

    def _prepare(self) -> None:
        self._prepared_at, self._epoch_seconds = self.done, CHUNK_SECONDS
        self._whole_epochs: Callable[[int], None] | None = None
        self._guards = Guards()  # eager steps read Python's state afresh, and depend only on the model's structure
        plan = self.steps.epoch(self.compiled)
        self._counts = [step.times for step in plan]
        traces: Sequence[Trace | None] = [None] * len(plan)
        if self.compiled:
            try:
                traces, self._guards = self.steps.trace(plan)
            except Untraceable as error:
                self._give_up(error)
                return self._prepare()
        variables = [] if all(traces) else self.steps.variables()
        built = {trace: trace.compile() for trace in dict.fromkeys(traces) if trace}  # a step may recur
        self._parts: list[Any] = [
            built[trace] if trace else functools.partial(_whole_or_not_at_all, step, variables)
            for step, trace in zip(plan, traces, strict=True)
        ]
        self._loop = repeater if all(traces) else _in_python

    def _give_up(self, error: Untraceable) -> None:
        warn_eager(error, "fit")
        self.compiled = False

    def follow_changes(self) -> None:
        """Trace again if a callback has changed anything that the steps depend on, other than a variable's value."""
        if self._guards.hold():
            return
        is_short_lived = (self.done - self._prepared_at) * sum(self._counts) < STEPS_WORTH_COMPILING
        self._short_lived = self._short_lived + 1 if is_short_lived else 0
        if self.compiled and self._short_lived > SHORT_LIVED_TRACES:
            self._give_up(Untraceable("a callback keeps changing Python state that it reads; use an mg.nn.Buffer"))
        self._prepare()

    def run(self, most: int) -> Iterator[float]:
        """Run at least one epoch and at most `most`. Within a long epoch, yield the fraction of it that is done."""
        start, count = time.perf_counter(), 1
        if self._epoch_seconds < CHUNK_SECONDS:
            if self._whole_epochs is None:
                order = [part for part, times in zip(self._parts, self._counts, strict=True) for _ in range(times)]
                self._whole_epochs = self._loop(order)
            count = min(most, LOG_EPOCHS, int(CHUNK_SECONDS / max(self._epoch_seconds, 1e-9)))
            self._whole_epochs(count)
        else:
            yield from self._epoch_in_chunks()
        self._epoch_seconds = (time.perf_counter() - start) / count
        self.done += count
        self.compiled &= not any(getattr(part, "has_warned", False) for part in self._parts)

    def _epoch_in_chunks(self) -> Iterator[float]:
        taken, total = 0, sum(self._counts)
        for part, left in zip(self._parts, self._counts, strict=True):
            repeat, chunk = self._loop([part]), 1
            while left:
                start = time.perf_counter()
                repeat(chunk)
                seconds = max(time.perf_counter() - start, 1e-9)
                left, taken = left - chunk, taken + chunk
                chunk = min(left, int(chunk * CHUNK_SECONDS / seconds) + 1)
                yield taken / total


def _in_python(steps: Sequence[Callable[[], object]]) -> Callable[[int], None]:
    def repeat(rounds: int) -> None:
        for _ in range(rounds):
            for step in steps:
                step()

    return repeat


def _whole_or_not_at_all(step: Step, variables: Sequence[Variable]) -> None:
    """Run an eager step, and undo it if an error or Ctrl-C cuts it short. Arrays never change, so none is copied."""
    before = {variable: variable.value() for variable in variables} if step.undone else {}
    try:
        step.run()
    except BaseException:
        assign_together(before)
        raise
