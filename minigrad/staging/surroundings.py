"""The Python state round a loop's body, such as a counter or a list in the enclosing function.

A traced function may change what it has made itself. But a body is traced once, and not once for each step, so it
must leave all of that alone.
"""

import operator
import random
from collections import deque
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.backends import Backend
from minigrad.staging.origins import is_ours
from minigrad.staging.watch import TRACES, contents_of

MOST_OBJECTS = 2000  # the nearest to the body; those from before the trace have a watch of their own in any case
MOST_MEMBERS = 100  # of one container or array


class Surroundings:
    def __init__(self, body: Callable[..., Any]) -> None:
        self.found: list[tuple[Any, list[Any], Any]] = []
        waiting: deque[Any] = deque([body])
        seen = {id(body)}
        while waiting and len(self.found) < MOST_OBJECTS:
            thing = waiting.popleft()
            self.found.append((thing, parts := _parts(thing), _progress(thing)))
            waiting += {id(part): part for part in parts if id(part) not in seen}.values()
            seen.update(map(id, parts))

    def have_changed(self) -> bool:
        return any(
            list(map(id, _parts(thing))) != list(map(id, parts)) or _progress(thing) != progress
            for thing, parts, progress in self.found
        )


def _parts(thing: Any) -> list[Any]:
    kind = type(thing)
    if kind is FunctionType:
        cells = thing.__closure__ or ()
        return [x for x in map(contents_of, cells) if callable(x)] if is_ours(thing) else [*cells, thing.__defaults__]
    if kind is CellType:
        return [contents_of(thing)]
    if kind is MethodType:
        return [thing.__func__, thing.__self__]
    if issubclass(kind, list | tuple | set | deque | dict):
        return list(thing.values() if issubclass(kind, dict) else thing) if len(thing) <= MOST_MEMBERS else []
    if not kind.__dictoffset__ or issubclass(kind, Tensor | Backend | type | ModuleType):
        return []
    return [value for name, value in vars(thing).items() if name != TRACES]


def _progress(thing: Any) -> Any:
    """What can change in an object without its parts changing."""
    kind = type(thing)
    if kind is np.ndarray:
        return thing.size <= MOST_MEMBERS and thing.tobytes()
    if kind.__module__.startswith("numpy.random") and hasattr(kind, "bit_generator"):
        return repr(thing.bit_generator.state)
    if kind is random.Random:
        return thing.getstate()
    is_native = kind.__module__ in ("builtins", "collections")
    return is_native and issubclass(kind, Iterator | list | set | deque | dict) and operator.length_hint(thing)
