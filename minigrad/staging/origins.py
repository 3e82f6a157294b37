"""Whose a piece of code is, and which native code can be trusted to give the same result each time."""

import functools
import os
import sys
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, ModuleType, SimpleNamespace
from types import WrapperDescriptorType as SlotType
from typing import Any, Generic

import numpy as np

from minigrad.nn.reading import origin_of_file

_NUMPY = os.path.dirname(np.__file__) + os.sep

# Native code is trusted if it is Python's, NumPy's or SciPy's, but for these modules and these names.
_OUTSIDE_WORLD = {"posix", "nt", "io", "_io", "mmap", "time", "_random", "_uuid", "_socket", "select", "_sqlite3"}
_OUTSIDE_WORLD |= {"_ctypes", "_posixsubprocess", "_winapi", "winreg", "_signal", "_warnings", "gc", "resource"}
_UNREPEATABLE = {"print", "input", "breakpoint", "now", "utcnow", "today", "fromfile", "tofile", "start_new_thread"}

#: The native methods that change a container or an array, and the functions that change their first argument.
CHANGING_METHODS = {"append", "appendleft", "extend", "extendleft", "insert", "add", "update", "setdefault", "clear"}
CHANGING_METHODS |= {"pop", "popleft", "popitem", "remove", "discard", "sort", "reverse", "rotate", "move_to_end"}
CHANGING_METHODS |= {"difference_update", "intersection_update", "symmetric_difference_update", "fill", "resize"}
CHANGING_METHODS |= {"partition", "put", "__setitem__", "__delitem__", "__setattr__", "__delattr__"}
_CHANGING_FUNCTIONS = {"setattr", "delattr", "setitem", "delitem", "heappush", "heappop", "heapreplace", "heapify"}
_CHANGING_FUNCTIONS |= {"insort_left", "insort_right", "_count_elements", "copyto", "putmask", "at", "shuffle"}


@functools.cache
def whose(file: str) -> str:
    """As `origin_of_file`, with NumPy counted as a part of Python."""
    return "python" if file.startswith(_NUMPY) else origin_of_file(file)


@functools.lru_cache(maxsize=4096)
def _whose_module(name: str) -> str:
    if file := getattr(sys.modules.get(name), "__dict__", {}).get("__file__"):
        return whose(file)
    return "python" if name.partition(".")[0] in (*sys.stdlib_module_names, "numpy") else "user"


def _whose(thing: type | FunctionType | ModuleType) -> str:
    if isinstance(thing, FunctionType):
        return whose(thing.__code__.co_filename)
    return _whose_module(thing.__name__ if isinstance(thing, ModuleType) else str(thing.__module__))


def is_ours(thing: type | FunctionType | ModuleType) -> bool:
    return _whose(thing) == "minigrad"


def is_fixed(thing: type | FunctionType | ModuleType) -> bool:
    """Whether its definition is taken never to change: it is minigrad's, Python's or NumPy's."""
    return _whose(thing) in ("minigrad", "python")


@functools.lru_cache(maxsize=1024)
def _native_base(cls: type) -> type | None:
    """The first of its classes that is not written in Python, and so can hold state outside any attribute."""
    for base in cls.__mro__:
        members = vars(base)
        methods = [member for member in members.values() if type(member) in (MethodDescriptorType, SlotType)]
        is_native = type(members.get("__new__")) is BuiltinFunctionType or any(x.__objclass__ is base for x in methods)
        if is_native and base not in (object, SimpleNamespace, Generic):
            return base
    return None


native_base: Callable[[type], type | None] = _native_base


def hides_state(cls: type) -> bool:
    """Whether its objects can change unseen. A native class with a hash of its own is taken for a value."""
    base = native_base(cls)
    return base is not None and (
        base.__hash__ in (None, object.__hash__) or base in (weakref.ref, ContextVar, memoryview)
    )


def is_repeatable(native: Any) -> bool:
    """Whether a native function or class has no effect, and gives a result that depends on its arguments alone."""
    owner = getattr(native, "__self__", None)
    owner = getattr(native, "__objclass__", type(native)) if owner is None else owner
    module = getattr(native, "__module__", None)
    if not module and isinstance(owner, ModuleType):
        module = owner.__name__
    elif not module and owner is not BuiltinFunctionType:
        module = (native_base(owner if isinstance(owner, type) else type(owner)) or object).__module__
    package, name = str(module).partition(".")[0], getattr(native, "__name__", "")
    is_known = package in sys.stdlib_module_names or package in ("numpy", "scipy")
    return name == "fspath" or (is_known and package not in _OUTSIDE_WORLD and name not in _UNREPEATABLE)


def changes_first_argument(function: Any) -> bool:
    if type(function) in (MethodDescriptorType, SlotType):
        return function.__name__ in CHANGING_METHODS
    return native_base(type(function)) is not None and getattr(function, "__name__", "") in _CHANGING_FUNCTIONS
