"""The traces kept for one function or model, and the decision to run eagerly instead."""

from __future__ import annotations

import traceback
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from minigrad.staging.guards import Guards
from minigrad.staging.recording import Recorder, recording, tracing_lock
from minigrad.staging.refusal import Untraceable, warn_eager
from minigrad.staging.snapshot import TRACES

FREE_TRACES = 32  # any more must be earned, so that a value which never settles is not compiled for ever
REPLAYS_PER_TRACE = 100
MAX_SIGNATURES = 256
MAX_PER_SIGNATURE = 8


class RunEagerly(Exception):
    """This call is meant to run eagerly, so there is nothing to warn of."""


#: What a replay may raise, having changed nothing. The eager code then raises it too, or catches it.
NOT_REPLAYED = (RunEagerly, ValueError, IndexError)


class Entry:
    """What to do with calls of one signature while the guards hold: `run`, or without that, call the function."""

    def __init__(self) -> None:
        self.guards = Guards(Guards())
        self.run: Callable[..., Any] | None = None
        self.refused = False
        self.has_target = True
        self.kept: Any = None  # the objects whose `id` is in the signature

    @contextmanager
    def recording(self, *watched: Any) -> Iterator[Recorder]:
        """`recording`, which leaves its guards here even if it fails."""
        with recording(*watched) as tracer:
            try:
                yield tracer
            finally:
                self.guards = tracer.guards()
                self.has_target = tracer.backend is None or tracer.backend.target is not None
        if not self.has_target:
            raise RunEagerly("this device has no compiler target")


class Cache:
    def __init__(self, what: str) -> None:
        self.what = what
        self.entries: dict[Hashable, list[Entry]] = {}
        self.traces = 0
        self.replays = 0
        self.quiet = False

    def find(self, signature: Hashable) -> Entry | None:
        for entry in self.entries.get(signature, ()):
            if entry.guards.hold():
                self.replays += 1
                return entry
        return None

    def add(self, signature: Hashable, entry: Entry) -> None:
        with tracing_lock:
            older = self.entries.pop(signature, [])
            if entry.refused and older and all(other.refused for other in older):  # trying a third time is a waste
                entry.guards, older = Guards(Guards()), []
            self.entries[signature] = [entry, *older[: MAX_PER_SIGNATURE - 1]]
            if len(self.entries) > MAX_SIGNATURES:
                del self.entries[next(iter(self.entries))]

    def spend_trace(self) -> None:
        if self.traces >= FREE_TRACES + self.replays // REPLAYS_PER_TRACE:
            raise _Unsettled(
                f"it was traced {self.traces} times: a shape or a Python value keeps changing; "
                "pass a number that changes as a tensor"
            )
        self.traces += 1

    def miss(self, signature: Hashable, record: Callable[[Entry], None], eager: Callable[[], Any], *call: Any) -> Any:
        """The result of a call that no entry suits. `record` fills in a new one, whose `run` is given `call`."""
        entry, failure = Entry(), None
        try:
            with tracing_lock:
                record(entry)
        except RunEagerly:
            pass
        except Exception as error:
            failure = _as_refusal(error)
        if entry.run is not None:
            self.add(signature, entry)
            try:
                return entry.run(*call)
            except NOT_REPLAYED:
                pass
        result = eager()  # if the fault was the function's own, it is raised here
        entry.refused = failure is not None
        if entry.run is None and not isinstance(failure, _Unsettled):
            self.add(signature, entry)
        self.quiet |= not entry.has_target
        if failure and not self.quiet:
            self.quiet = True
            warn_eager(failure, self.what)
        return result


class _Unsettled(Untraceable):
    """There have been too many traces."""


def _as_refusal(error: Exception) -> Untraceable:
    if isinstance(error, Untraceable):
        return error
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return Untraceable(f"tracing raised {error!r}", frame.filename, frame.lineno or 0)


class Attached(dict[Any, Any]):
    """The compiled code of one object. The object holds it, so that it keeps nothing alive, and copies get none."""

    def __init__(self, owner: Any) -> None:
        self.owner = weakref.ref(owner)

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
