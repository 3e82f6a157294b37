"""Checks that Python's state is as it was when a trace was made. They are joined into one Python function."""

from __future__ import annotations

import functools
import operator
from enum import Enum
from types import CodeType, FunctionType, MappingProxyType
from typing import Any

import numpy as np

from minigrad.autodiff.variable import Variable, clock

MISSING = object()
MAPPINGS = (dict, MappingProxyType)
BYTES_A_MEMBER = 400  # checking one member of a container takes as long as comparing this many bytes of an array
PLAIN = (type(None), type(...), int, float, complex, str, bytes, range, slice, Enum, np.number, np.bool_, np.dtype)


def plain_key(value: Any) -> tuple[type, Any]:
    """Equal only for plain values that behave alike: `==` confuses 1 with 1.0 and 0.0 with -0.0, and fails NaN."""
    return type(value), repr(value) if isinstance(value, float | complex | np.inexact | slice) else value


def alike(a: Any, b: Any) -> bool:
    """Whether these are one object, or plain values that no code can tell apart."""
    if type(a) is tuple and type(b) is tuple:
        return len(a) == len(b) and all(map(alike, a, b))
    return a is b or (type(a) is type(b) and issubclass(type(a), PLAIN) and plain_key(a) == plain_key(b))


class _Variables(dict[Variable, tuple[Any, ...]]):
    """The `requires_grad`, dtype and device of some variables. They need a check only when `clock.kinds` changes."""

    checked_at: object = None

    def are_unchanged(self) -> bool:
        now = clock.kinds
        for x, (history, dtype, backend) in self.items():
            if x.history is not history or x.dtype is not dtype or x.backend is not backend:
                return False
        self.checked_at = now
        return True


class Guards:
    CHEAP_BYTES = 2**17  #: so much is compared in a few microseconds

    def __init__(self) -> None:
        self.objects: dict[int, tuple[str, Any]] = {}  # each that a check mentions, with its name there
        self.kept: list[Any] = []  #: what must stay alive as long as the guards do
        self.checks: dict[str, None] = {}
        self.variables = _Variables()
        self.compared_bytes = 0  #: a measure of what the checks cost
        self.largest = 0, ""  #: the size and name of the dearest thing to compare

    def add(self, check: str, *objects: Any) -> None:
        """Add an expression that must stay true, with `{0}`, `{1}` and so on for the objects."""
        names = [self.objects.setdefault(id(x), (f"_{len(self.objects)}", x))[0] for x in objects]
        self.checks[check.format(*names)] = None

    def expect(self, value: Any, expression: str, *objects: Any) -> None:
        """Add the check that an expression keeps this value."""
        wanted = f"{{{len(objects)}}}"
        may_be_made_anew = value is not None and issubclass(type(value), (*PLAIN, tuple))
        check = f"{expression} is {wanted}" + (f" or alike({expression}, {wanted})" if may_be_made_anew else "")
        self.add(check, *objects, value)

    def add_variable(self, variable: Variable) -> None:
        if not self.variables:
            self.add("{0}.kinds is {1}.checked_at or {1}.are_unchanged()", clock, self.variables)
        self.variables[variable] = variable.history, variable.dtype, variable.backend

    def add_contents(self, thing: Any, name: str) -> list[Any]:
        """Add the check that an array or a container keeps its contents, and give the objects among those."""
        if issubclass(type(thing), np.ndarray):
            self.add("{0}({1}) == {2}", _array_state, thing, _array_state(thing))
            members, size = list(thing.flat) if thing.dtype.hasobject else [], thing.nbytes
        elif issubclass(type(thing), tuple | frozenset):
            members, size = list(thing), 0
        elif type(thing) is list and len(thing) <= 8:
            self.add(f"len({{0}}) == {len(thing)}", thing)
            for place, member in enumerate(thing):
                self.expect(member, f"{{0}}[{place}]", thing)
            members, size = list(thing), 0
        else:
            members = []
            for view in (thing.keys(), thing.values()) if issubclass(type(thing), MAPPINGS) else (thing,):
                self.add("{0}({1}, {2})", _has_members, view, saved := tuple(view))
                members += saved
            size = BYTES_A_MEMBER * len(members)
        self.compared_bytes += size
        self.largest = max(self.largest, (size, name))
        return members

    def replace(self, old: Any, new: Any) -> None:
        """Have the checks look at another object in place of this one."""
        if id(old) in self.objects:
            self.objects[id(new)] = self.objects.pop(id(old))[0], new
            vars(self).pop("hold", None)

    def hold(self) -> bool:
        """Whether every check passes. The first call replaces this method by the checks themselves."""
        names = {"alike": alike, "MISSING": MISSING, **dict(self.objects.values())}
        code = _function_code(tuple(self.checks)).replace()  # a copy, as Python tunes code to the objects that it meets
        vars(self)["hold"] = FunctionType(code, names)
        return self.hold()


def _array_state(array: np.ndarray) -> tuple[Any, ...]:
    return array.shape, array.dtype, np.ndarray.tobytes(array)


def _has_members(container: Any, saved: tuple[Any, ...]) -> bool:
    return len(container) == len(saved) and (all(map(operator.is_, container, saved)) or alike((*container,), saved))


@functools.lru_cache(maxsize=256)
def _function_code(checks: tuple[str, ...]) -> CodeType:
    tests = "".join(f"  if not ({check}): return False\n" for check in checks)
    source = f"def hold():\n try:\n{tests}  return True\n except Exception: return False"
    return next(value for value in compile(source, "<guards>", "exec").co_consts if isinstance(value, CodeType))
