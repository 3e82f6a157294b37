"""Running the steps, compiled or eagerly, in chunks that are short enough for Ctrl-C and progress."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from minigrad.autodiff.mode import mode
from minigrad.autodiff.variable import Variable
from minigrad.staging.stage import Entry, Staged, attached
from minigrad.staging.trace import repeater
from minigrad.training.history import History
from minigrad.training.kept import KeptSteps
from minigrad.training.lookout import Lookout, Pause
from minigrad.training.progress import Show
from minigrad.training.states import put_back
from minigrad.training.steps import LOG_EPOCHS, Steps
from minigrad.training.sweep import Step

CHUNK_SECONDS = 0.03
TRACES_A_STEP, STEPS_A_TRACE = 5, 500  # the free traces, and the replays that earn one more


class Runner:
    """Runs epochs and writes their logs to the `history`. Each distinct step of an epoch is known by its number."""

    def __init__(self, steps: Steps, history: History, compile: bool) -> None:
        self.steps, self.history = steps, history
        self.done = 0  # epochs
        self._compiles = history.compiled = compile and steps.task.backend.target is not None
        self._distinct: list[Step] = []
        self._entries: dict[int, Entry] = {}  # of the steps that have been compiled
        self._variables = functools.cache(steps.variables)
        self._take = functools.partial(_take, self._distinct, self._variables)
        self._staged = Staged(self._take, "fit")
        self._staged.checks_each_call, self._staged.replays_per_trace = False, STEPS_A_TRACE
        self._plan()
        if self._compiles and (kept := attached(steps.optimizer).pop(KeptSteps, None)):
            self._entries = kept.resume(steps, self._distinct)
            for entry in self._entries.values():
                self._staged.add(entry.signature, entry)

    def _plan(self) -> None:
        self._find_variables()
        plan = self.steps.epoch(self._compiles)
        numbers = {step: number for number, step in enumerate(dict.fromkeys(plan))}  # a step may recur
        self._distinct[:], self._order = numbers, [numbers[step] for step in plan]
        self._epoch = tuple([numbers[step] for step in plan for _ in range(step.times)])
        self._entries = {}
        self._staged.forget()
        self._staged.free_traces = TRACES_A_STEP * len(numbers)
        self._native: dict[tuple[int, ...], Callable[[int], None] | None] = {}
        self._epoch_seconds, self._layout = CHUNK_SECONDS, self.steps.layout()
        self.lookouts: list[Lookout] | None = None

    def _find_variables(self) -> None:
        self.steps.task.find_variables(self.steps.optimizer.parameters)
        self._variables.cache_clear()

    def add_lookouts(self, lookouts: list[Lookout]) -> None:
        """Take their steps before each epoch, until the plan changes. One may end a `run` early, by a `Pause`."""
        numbers = range(len(self._distinct), len(self._distinct) + len(lookouts))
        self.lookouts, self._order, self._epoch = lookouts, [*numbers, *self._order], (*numbers, *self._epoch)
        self._distinct += [Step(lookout.look, runs_users_code=False) for lookout in lookouts]
        self._staged.free_traces += len(lookouts)

    def keep_traces(self) -> None:
        """Leave the traces with the optimizer for its next run, unless a step had to be traced more than once."""
        if self.steps.optimizer.searches:
            attached(self.steps.optimizer).clear()  # its compiled closure holds the rows
        plan = self._distinct[: len(self._distinct) - len(self.lookouts or ())]
        entries = {number: self._entries.get(number, Entry()) for number, step in enumerate(plan) if step.traceable}
        is_settled = self._staged.traces == len(self._entries) and self.steps.has_all_rows
        if is_settled and all(map(KeptSteps.can_keep, entries.values())):
            attached(self.steps.optimizer)[KeptSteps] = KeptSteps(self.steps, plan, entries)

    @property
    def is_quick(self) -> bool:
        """Whether several epochs can run with no return to Python."""
        return 2 * self._epoch_seconds < CHUNK_SECONDS and self._in_native_code(self._epoch) is not None

    def _has_fallen_back(self) -> bool:
        """Whether a step could not be traced, or a device has refused its code at the first use."""
        for entry in self._entries.values():
            if entry.step and entry.step.has_warned:
                return True
        return self._staged.has_warned

    def follow_changes(self) -> None:
        """Start afresh if a callback has changed anything that the steps depend on, other than a variable's value."""
        for number, entry in self._entries.items():
            if not self._distinct[number].holds(entry.guards):
                return self._plan()
        if len(self._entries) < len(self._distinct):
            self._find_variables()
            if self.steps.layout() != self._layout:
                self._plan()

    def run(self, most: int, show: Show) -> None:
        """Run at least one epoch and at most `most`, stopping early when the time for a chunk is up."""
        began = start = time.perf_counter()
        try:
            while True:
                if self._epoch_seconds < CHUNK_SECONDS:
                    count = min(most, LOG_EPOCHS, int(CHUNK_SECONDS / max(self._epoch_seconds, 1e-9)))
                    self._repeat(self._epoch, count)
                else:
                    count = 1
                    self._epoch_in_chunks(show)
                self._epoch_seconds = (time.perf_counter() - start) / count
                self.done, most = self.done + count, most - count
                self.steps.read_log(self.history, self.done)
                if not most or count < LOG_EPOCHS or start - began > CHUNK_SECONDS:
                    return
                show(self.done)
                start = time.perf_counter()
        except BaseException as error:
            self.done = self.steps.epochs_done()
            self.steps.read_log(self.history, self.done)
            if not isinstance(error, Pause):
                raise
        finally:
            self.history.compiled = self._compiles and not self._has_fallen_back()

    def _epoch_in_chunks(self, show: Show) -> None:
        taken = 0
        for number in self._order:
            left, chunk = self._distinct[number].times, 1
            while left:
                start = time.perf_counter()
                if left < self._distinct[number].times:
                    self._repeat((number,), chunk)
                else:  # this checks the guards, since an eager step may have changed what they watch
                    self._call(number)
                seconds = max(time.perf_counter() - start, 1e-9)
                left, taken = left - chunk, taken + chunk
                chunk = min(left, int(chunk * CHUNK_SECONDS / seconds) + 1)
                show(self.done + taken / len(self._epoch))

    def _in_native_code(self, numbers: tuple[int, ...]) -> Callable[[int], None] | None:
        """A function that repeats these steps with no return to Python, once they are all compiled."""
        if numbers not in self._native and self._entries.keys() >= set(numbers):
            compiled: list[Any] = [self._entries[number].step for number in numbers]
            needs_python = not all(compiled) or any(self._distinct[n].setting is not nullcontext for n in numbers)
            self._native[numbers] = None if needs_python else repeater(compiled)
        return self._native.get(numbers)

    def _repeat(self, numbers: tuple[int, ...], rounds: int) -> None:
        """Take these steps in order for some rounds: in native code, once they are all compiled."""
        for left in range(rounds, 0, -1):
            if natively := self._in_native_code(numbers):
                self._staged.replays += left * len(numbers)
                return natively(left)
            for number in numbers:
                self._call(number)

    def _call(self, number: int) -> None:
        step = self._distinct[number]
        if not (self._compiles and step.traceable):
            return self._take(number)
        self._staged.roots = self.steps.roots() if step.runs_users_code else ()
        with step.setting():
            self._staged(number)
        entry = self._staged.latest
        if self._entries.get(number, entry) is not entry:
            del self._entries[number]
            self._native.clear()
        if entry.run:
            self._entries[number] = entry


def _take(steps: Sequence[Step], variables: Callable[[], list[Variable]], number: int) -> None:
    """An eager step is undone if an error or Ctrl-C cuts it short. Arrays never change, so none is copied."""
    before = {x: x.value() for x in variables()} if steps[number].undone and mode.hook is None else {}
    try:
        steps[number].run()
    except BaseException:
        put_back(before)
        raise
