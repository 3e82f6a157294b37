"""Tracing a user's code, and refusing when that code does something that a trace would leave out."""

import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import numpy as np

from minigrad.autodiff.mode import mode, structure_clock
from minigrad.autodiff.random import streams
from minigrad.backends import Array
from minigrad.compiler.threads import hold_during_fork
from minigrad.ir.graph import Node
from minigrad.staging.guards import Guards
from minigrad.staging.places import Places
from minigrad.staging.refusal import Untraceable
from minigrad.staging.snapshot import Snapshot
from minigrad.staging.tracer import Tracer
from minigrad.staging.usercode import line_with

#: Held while tracing, which borrows things that all threads share: `sys.stdout`, and the mode of a model.
tracing_lock = threading.RLock()
hold_during_fork(tracing_lock)


class Recorder(Tracer):
    """A tracer that knows what Python's state was when it began."""

    def __init__(self, *watched: Any) -> None:
        super().__init__()
        self.snapshot = Snapshot(watched)
        self.feeds: dict[Node, Callable[[Any], Array]] = {}  # how to compute an argument from a call's NumPy arrays

    def guards(self) -> Guards:
        """The checks under which the trace, now over, would be made again just as it is."""
        guards = self.snapshot.guards
        guards.gradients = [(leaf, grad is None) for leaf, grad in self.grads_found.items()]
        drawn_from = {id(variable) for stream in streams().values() for variable in vars(stream).values()}
        used = set(map(id, self.states))
        if used & drawn_from:
            guards.attributes.append((mode, "streams", mode.streams))
        if used - drawn_from - self.snapshot.seen.keys():  # a model that the walk missed: trust no tick of the clock
            guards.structure, guards.now = None, structure_clock.now
        return guards


class _Output:
    """Stands in for `sys.stdout`, since what is printed in a trace would be printed only once."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def write(self, text: str) -> Any:
        if mode.tracer is not None:
            mode.tracer.refuse("something is printed")
        return self.stream and self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def recording(*watched: Any) -> Iterator[Recorder]:
    """A tracer's block, for code that reaches Python's state only through the `watched` functions and objects.

    If the block prints, or changes that state or a global random generator, this raises `Untraceable`.
    However the block ends, the state is as it was before. `tracer.finish` may be called inside or after.
    """
    with tracing_lock:
        tracer = Recorder(*watched)
        snapshot = tracer.snapshot
        if snapshot.opaque:
            name, why = snapshot.opaque
            raise Untraceable(f"`{name}` {why}", *line_with(name, snapshot.codes))
        generators = Places()  # kept apart, as a draw between two calls is no reason to trace again
        for draw in (random.random, np.random.random):
            generators.watch_generator(draw.__self__, "random")  # type: ignore[attr-defined]
        try:
            with tracer, redirect_stdout(_Output(sys.stdout)):
                yield tracer
        finally:
            changed, drawn = snapshot.roll_back(), generators.roll_back()
            snapshot.watch_variables()
            if changed:
                structure_clock.tick()
        if tracer.refusal:  # the traced code caught it
            raise tracer.refusal
        if changed:
            raise Untraceable(f"Python state changes: `{changed}`", *line_with(changed, snapshot.codes))
        if drawn:
            cause = "NumPy's or Python's random generator is used in place of mg.random"
            raise Untraceable(cause, *line_with(drawn, snapshot.codes))
