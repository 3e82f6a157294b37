"""Checks that Python's state is as it was when a trace was made. They are joined into one Python expression."""

from __future__ import annotations

import functools
from collections.abc import Callable
from enum import Enum
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from minigrad.autodiff.variable import Variable, clock

MISSING = object()
PLAIN = (type(None), type(...), int, float, complex, str, bytes, range, slice, Enum, np.number, np.bool_, np.dtype)


def plain_key(value: Any) -> tuple[type, Any]:
    """Equal only for plain values that behave alike: `==` confuses 1 with 1.0 and 0.0 with -0.0, and fails NaN."""
    return type(value), repr(value) if isinstance(value, float | complex | np.inexact | slice) else value


def alike(a: Any, b: Any) -> bool:
    """Whether these are one object, or plain values that no code can tell apart."""
    if type(a) is tuple and type(b) is tuple:
        return len(a) == len(b) and all(map(alike, a, b))
    return a is b or (type(a) is type(b) and issubclass(type(a), PLAIN) and plain_key(a) == plain_key(b))


class Guards:
    CHEAP_BYTES = 2**17  #: so much is compared in a few microseconds

    def __init__(self) -> None:
        self.objects: dict[int, tuple[str, Any]] = {}  # each that a check mentions, with its name there
        self.kept: list[Any] = []  #: what must stay alive as long as the guards do
        self.checks: dict[str, None] = {}
        self.variables: dict[Variable, tuple[Any, ...]] = {}
        self.variables_checked_at: object = None
        self.compared_bytes = 0  #: a measure of what the checks cost
        self.hold: Callable[[], bool] = self._first_check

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
        """Its dtype, device and `requires_grad` must stay. They cannot change without a tick of the clock."""
        if not self.variables:
            self.add("{0}.now is {1}.variables_checked_at or {1}.check_variables()", clock, self)
        self.variables[variable] = variable.history, variable.dtype, variable.backend

    def check_variables(self) -> bool:
        now = clock.now
        for x, (history, dtype, backend) in self.variables.items():
            if x.history is not history or x.dtype is not dtype or x.backend is not backend:
                return False
        self.variables_checked_at = now
        return True

    def _first_check(self) -> bool:
        names = {"alike": alike, "MISSING": MISSING, **dict(self.objects.values())}
        code = _function_code(" and ".join(f"({check})" for check in self.checks) or "True")
        self.hold = FunctionType(code.replace(), names)  # a copy, since Python tunes code to the objects that it meets
        return self.hold()


@functools.lru_cache(maxsize=256)
def _function_code(expression: str) -> CodeType:
    source = f"def hold():\n try: return {expression}\n except Exception: return False"
    return next(value for value in compile(source, "<guards>", "exec").co_consts if isinstance(value, CodeType))
