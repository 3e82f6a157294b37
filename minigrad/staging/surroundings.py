"""Noticing that a loop's body changes the Python state around it, such as a counter in the enclosing function.

A traced function may change the objects that it has made itself. A loop's body may not, because it is traced once
and not once for each step.
"""

import operator
import random
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.backends import Backend
from minigrad.nn.fields import TRACES
from minigrad.staging.bytecode import unfollowed
from minigrad.staging.objects import contents_of
from minigrad.staging.origins import is_ours

MOST_OBJECTS = 2000  # so many are looked at, nearest first; `Watch` covers all that were there before the trace
MOST_MEMBERS = 100  # of one container or array


@contextmanager
def leaving_python_alone(body: Callable[..., Any], refuse: Callable[[str], Any]) -> Iterator[None]:
    """A block in which the objects that a loop's body can reach must not change."""
    found: list[tuple[Any, list[Any], Any]] = []
    waiting, seen = deque([body]), {id(body)}
    with unfollowed():
        while waiting and len(found) < MOST_OBJECTS:
            thing = waiting.popleft()
            found.append((thing, parts := _parts(thing), _progress(thing)))
            waiting += {id(part): part for part in parts if id(part) not in seen}.values()
            seen.update(map(id, parts))
    yield
    with unfollowed():
        for thing, parts, progress in found:
            if list(map(id, _parts(thing))) != list(map(id, parts)) or _progress(thing) != progress:
                refuse("a loop's body changes Python state; put that in the carry, or return it as y")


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
