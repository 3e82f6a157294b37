"""A graph with the variables that it stands for, and running it on their present values."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.variable import Variable, assign_together, clock
from minigrad.backends import Array, Backend
from minigrad.compiler.executable import Executable
from minigrad.compiler.targets import executable_for
from minigrad.compiler.threads import after_fork
from minigrad.ir.graph import Graph, Node
from minigrad.staging.refusal import Untraceable, warn_eager


@dataclass(eq=False)
class Trace:
    """The first inputs of the graph are the caller's arguments, and the rest are `captured`."""

    graph: Graph
    backend: Backend
    captured: list[Variable | Array]

    @property
    def arguments(self) -> list[Node]:
        return self.graph.inputs[: len(self.graph.inputs) - len(self.captured)]

    @property
    def sources(self) -> dict[Node, Variable | Array]:
        return dict(zip(self.graph.inputs[len(self.arguments) :], self.captured, strict=True))

    def compile(self) -> Compiled:
        """Machine code is reused for graphs of the same structure."""
        try:
            return Compiled(self)
        except Exception as error:
            raise Untraceable(f"minigrad's compiler failed on it, with {error!r}; please report this") from error


class Compiled:
    """Runs a trace, and assigns to its variables. A step that fails a check raises the eager error instead."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.has_warned = trace, False
        self.lock = threading.Lock()  # the code's scratch memory serves one call at a time
        self._load()
        _all_compiled.add(self)

    def _load(self) -> None:
        trace, first = self.trace, len(self.trace.arguments)
        try:
            self.code = executable_for(trace.backend.target)(trace.graph, trace.backend, first)
        except MemoryError:
            self.code = Executable(trace.graph, trace.backend, first)
            self.code.fault = "there is too little free memory for its compiled code"
        self.variables: list[tuple[int, Variable, bool]] = []  # each with its input, and whether it is written
        for place, (node, source) in enumerate(trace.sources.items(), first):
            if isinstance(source, Variable):
                source.is_compiled = True
                self.variables.append((place, source, node in trace.graph.updates))
            else:
                self.code.bind(place, source)
        self.followed_at: object = None

    def put_away(self, tables: Sequence[Array]) -> None:
        """Free the working memory, and replace each table that the trace reads by its place among these."""
        trace, ids = self.trace, list(map(id, tables))
        trace.captured = [ids.index(id(x)) if node.is_table else x for node, x in trace.sources.items()]
        del self.code

    def take_out(self, tables: Sequence[Array]) -> None:
        """Undo `put_away`, with other tables in the place of those."""
        self.trace.captured = [tables[x] if node.is_table else x for node, x in self.trace.sources.items()]  # type: ignore
        self._load()

    def __call__(self, *arguments: Array) -> list[Array]:
        return self.run(arguments)

    def run(self, arguments: Sequence[Array]) -> list[Array]:
        """New arrays with the outputs. The arguments must have the traced shapes and dtypes."""
        with self.lock:
            if self.followed_at is not clock.now:
                self.follow_variables()
            outputs = self.code.run(arguments)
        return self.interpret(*arguments) if outputs is None else outputs

    def run_one(self, x: Array) -> Array:
        """The same for one argument and one output. It makes no lists, which are much of a small call."""
        with self.lock:
            if self.followed_at is not clock.now:
                self.follow_variables()
            y = self.code.run_one(x)
        return self.interpret(x)[0] if y is None else y

    def follow_variables(self) -> None:
        """Bind each variable's present array. One that is to be written is copied first, if eager code has seen it."""
        code, bound = self.code, self.code.bound
        while self.followed_at is not clock.now:
            now = clock.now
            for place, variable, written in self.variables:
                if variable.current.array is not bound[place] or (written and not variable.private):
                    value = self._present(place, variable)
                    array = value.array
                    if (written and not variable.private) or not code.can_use(array):
                        variable.store(array := code.usable_copy(array), private=True, copy_of=value)
                    code.bind(place, array)
            self.followed_at = now

    def _present(self, place: int, variable: Variable) -> Tensor:
        """The variable's value, on the trace's device."""
        node = self.trace.graph.inputs[place]
        if variable.dtype != node.dtype:
            raise RuntimeError(f"a tensor that was {node.dtype} when this code was compiled is now {variable.dtype}")
        variable.convert(self.trace.backend.name)  # a random stream may have moved
        return variable.current

    def interpret(self, *arguments: Array) -> list[Array]:
        """The same as a call, one primitive at a time."""
        if self.code.fault and not self.has_warned:
            self.has_warned = True
            warn_eager(Untraceable(self.code.fault), "a compiled program")
        graph, backend, sources = self.trace.graph, self.trace.backend, self.trace.sources
        inputs = [*arguments, *self.trace.captured]
        for place, variable, _ in self.variables:
            self._present(place, variable)
            inputs[place] = variable.value().array
        outputs, arrays = graph.interpret(backend, inputs)
        updates = zip(graph.updates, arrays, strict=True)
        assign_together({sources[state]: Tensor(array, state.dtype, backend) for state, array in updates})
        return outputs

    def in_blocks(self, arguments: Sequence[Array]) -> list[Array]:
        """The outputs for more rows than were traced. The trace must treat each row alone, and assign to nothing."""
        with self.lock, suppress(MemoryError):  # for the arenas of more threads
            self.follow_variables()
            if (outputs := self.code.run_blocks(arguments)) is not None:
                return outputs
        backend, block, rows = self.trace.backend, self.trace.arguments[0].shape[0], arguments[0].shape[0]

        def part(x: Array, start: int, stop: int) -> Array:
            return backend.slice(x, [range(start, stop), *map(range, x.shape[1:])])

        pieces = []
        for wanted in range(0, rows, block):
            start = min(wanted, rows - block)  # the last block overlaps the one before
            outputs = self(*(part(x, start, start + block) for x in arguments))
            pieces.append([part(y, wanted - start, block) for y in outputs])
        return [backend.concat(*column, 0) for column in zip(*pieces, strict=True)]


def repeater(steps: Sequence[Compiled]) -> Callable[[int], None]:
    """A function that runs these steps in order for some rounds, in native code. They take and return nothing."""
    distinct = list(dict.fromkeys(steps))
    target = Executable if any(step.code.fault for step in distinct) else type(steps[0].code)
    attempt = target.loop([step.code for step in steps])

    def repeat(rounds: int) -> None:
        while rounds:
            while stale := [step for step in distinct if step.followed_at is not clock.now]:
                stale[0].follow_variables()  # a copy that one of them makes must reach the others
            done = attempt(rounds)
            if done is None:
                return
            finished, turn = divmod(done, len(steps))
            for step in steps[turn:]:  # a step that failed a check raises its error here
                step()
            rounds -= finished + 1

    return repeat


def _unlock_all() -> None:
    for compiled in _all_compiled:
        compiled.lock = threading.Lock()


_all_compiled: weakref.WeakSet[Compiled] = weakref.WeakSet()
after_fork(_unlock_all)
