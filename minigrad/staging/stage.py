"""`Staged`, the one way from Python code to compiled code. It owns the traces, their guards, and the fallback."""

from __future__ import annotations

import copy
import traceback
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.mode import mode
from minigrad.nn.fields import TRACES
from minigrad.staging.arguments import describe
from minigrad.staging.call import TracedCall
from minigrad.staging.guards import Guards
from minigrad.staging.refusal import Untraceable, warn_eager
from minigrad.staging.trace import Compiled

FREE_TRACES = 32  # then one for every so many replays, so that a changing value is not compiled for ever
REPLAYS_PER_TRACE = 100
MAX_SIGNATURES = 256
MAX_PER_SIGNATURE = 8

#: Errors of a failed check. The replay has changed nothing, so the call runs again eagerly, and may catch its error.
NOT_REPLAYED = (ValueError, IndexError)


class Entry:
    """One trace, which serves calls of its signature while its guards hold. With no `run`, they run eagerly."""

    def __init__(self) -> None:
        self.signature: Any = None
        self.guards = Guards()
        self.run: Callable[..., Any] | None = None
        self.step: Compiled | None = None  #: the code of `run` if it has no arguments or results, for a native loop
        self.refusal: Untraceable | None = None


class Staged:
    """A function that is traced and compiled where that gives its eager result, and that otherwise runs eagerly.

    The guards cover the Python state that the function and its arguments lead to, or that the `roots` do if given.
    """

    free_traces, replays_per_trace = FREE_TRACES, REPLAYS_PER_TRACE
    checks_each_call = True  #: false if the guards are checked so seldom that they may be slow

    def __init__(self, function: Callable[..., Any], name: str = "", roots: Sequence[Any] | None = None) -> None:
        self.function, self.roots = function, roots
        self.name = name or getattr(function, "__name__", type(function).__name__)
        self.entries: dict[Hashable, list[Entry]] = {}
        self.traces = 0  #: how many times the function has been traced
        self.replays = 0
        self.has_warned = False
        self.latest = Entry()  #: the entry that served the latest call; comparing with it is quicker than a search

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if mode.hook is None:  # inside another trace, the function is inlined
            signature: list[Any] = [mode.grad_enabled, mode.may_nest]
            tensors: dict[int, Tensor] = {}
            arrays: list[np.ndarray] = []
            describe(args, signature, tensors, arrays)
            if kwargs:
                signature.append("keywords")
                describe((kwargs,), signature, tensors, arrays)
            key, entry = tuple(signature), self.latest
            if key != entry.signature or not entry.guards.hold():
                return self.dispatch(key, args, kwargs, tensors, arrays)
            self.replays += 1
            if entry.run is not None:
                try:
                    return entry.run(tensors, arrays)
                except NOT_REPLAYED:
                    pass
        return self.function(*args, **kwargs)

    def trace(self, /, *args: Any, **kwargs: Any) -> TracedCall:
        """One trace, which is not kept. Nothing is run or changed. Raises `Untraceable` if none could be right."""
        return TracedCall(self.function, args, kwargs, self.roots, Guards())

    def forget(self) -> None:
        self.entries, self.latest = {}, Entry()

    def dispatch(self, signature: Hashable, args: Any, kwargs: Any, *data: Any) -> Any:
        """The result of a call, from the entry that suits it, or from a new one. Its `run` is given the `data`."""
        for entry in self.entries.get(signature, ()):
            if entry.guards.hold():
                self.replays += 1
                break
        else:
            if self.traces >= self.free_traces + self.replays // self.replays_per_trace:
                advice = "keep a number that changes in a tensor argument or an mg.nn.Buffer"
                self._warn(Untraceable(f"a shape or a Python value keeps changing ({self.traces} traces); {advice}"))
                entry = Entry()
            elif (entry := self._new_entry(args, kwargs)).refusal:
                return self._refused(signature, entry, args, kwargs)
            else:
                self.add(signature, entry)
        self.latest = entry
        if entry.run is not None:
            try:
                return entry.run(*data)
            except NOT_REPLAYED:
                pass
        return self.function(*args, **kwargs)

    def prepare(self, entry: Entry, args: Any, kwargs: Any) -> None:
        """Trace a call, compile it, and fill in the entry."""
        call = TracedCall(self.function, args, kwargs, self.roots, entry.guards)
        if self.checks_each_call:
            call.require_cheap_guards()
        entry.run, entry.step = call.replayer()

    def _new_entry(self, args: Any, kwargs: Any) -> Entry:
        entry = Entry()
        try:
            self.prepare(entry, args, kwargs)
        except Untraceable as error:
            entry.refusal = None if error.is_expected else copy.copy(error)  # which keeps no frame alive
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            entry.refusal = Untraceable(f"tracing raised {error!r}", frame.filename, frame.lineno or 0)
        return entry

    def _refused(self, signature: Hashable, entry: Entry, args: Any, kwargs: Any) -> Any:
        result = self.function(*args, **kwargs)  # if the fault was the function's own, it is raised here
        if entry.refusal and entry.refusal.line:  # the call may have filled a cache, and so pass that line by next time
            entry = self._new_entry(args, kwargs)
        self.add(signature, entry)
        if entry.refusal:
            self._warn(entry.refusal)
        return result

    def add(self, signature: Hashable, entry: Entry) -> None:
        older = self.entries.pop(signature, [])[: MAX_PER_SIGNATURE - 1]
        was_refused = older and all(other.refusal for other in older)
        if entry.refusal and (was_refused or entry.guards.compared_bytes > Guards.CHEAP_BYTES):
            entry.guards.checks.clear()  # it is not worth trying again
        entry.signature, self.traces = signature, self.traces + 1
        self.entries[signature], self.latest = [entry, *older], entry
        for oldest in list(self.entries)[:-MAX_SIGNATURES]:
            self.entries.pop(oldest, None)

    def _warn(self, refusal: Untraceable) -> None:
        if not self.has_warned:
            self.has_warned = True
            warn_eager(refusal, self.name)


class Attached(dict[Any, Any]):
    """An object's compiled code, kept in the object itself. It is freed with the object, and left out of copies."""

    def __init__(self, owner: Any) -> None:
        self.owner = weakref.ref(owner, lambda _: self.clear())  # a guard may hold its `__dict__`

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


def attached(owner: Any) -> dict[Any, Any]:
    """Where to keep what was compiled for this object. One with no `__dict__` can keep nothing."""
    namespace = getattr(owner, "__dict__", None)
    if type(namespace) is not dict or not type(owner).__weakrefoffset__:
        return {}
    found = namespace.get(TRACES)
    if type(found) is not Attached or found.owner() is not owner:
        found = namespace[TRACES] = Attached(owner)
    return found
