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

from minigrad.nn.reading import origin, origin_of_file

_NUMPY = os.path.dirname(np.__file__) + os.sep
_per_class: Callable[[Any], Callable[[type], type | None]] = functools.lru_cache(maxsize=1024)
_IMMUTABLE_TYPE = 1 << 8  # among the flags of a class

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


def is_pythons(file: str) -> bool:
    """Whether a file is in Python's library, of which NumPy counts as a part."""
    return file.startswith(_NUMPY) or origin_of_file(file) == "python"


def is_ours(thing: type | FunctionType | ModuleType) -> bool:
    return origin(thing) == "minigrad"


def is_fixed(thing: type | FunctionType | ModuleType) -> bool:
    """Whether its definition is taken never to change: it is native, minigrad's, Python's or NumPy's."""
    if isinstance(thing, type) and thing.__flags__ & _IMMUTABLE_TYPE:
        return True
    module = thing.__name__ if isinstance(thing, ModuleType) else str(thing.__module__)
    return module.partition(".")[0] == "numpy" or origin(thing) in ("minigrad", "python")


@_per_class
def native_base(cls: type) -> type | None:
    """The first of its classes that is not written in Python, and so can hold state outside any attribute."""
    for base in cls.__mro__:
        members = vars(base)
        methods = [member for member in members.values() if type(member) in (MethodDescriptorType, SlotType)]
        is_native = type(members.get("__new__")) is BuiltinFunctionType or any(x.__objclass__ is base for x in methods)
        if is_native and base not in (object, SimpleNamespace, Generic):
            return base
    return None


def hides_state(thing: Any) -> bool:
    """Whether an object can change unseen. A native one with a hash of its own is taken for a value."""
    base = native_base(type(thing))
    if base is None or hasattr(base, "__get__"):  # such as the field of a named tuple's class
        return False
    return base.__hash__ in (None, object.__hash__) or base in (weakref.ref, ContextVar, memoryview)


def is_repeatable(native: Any) -> bool:
    """Whether a native function or class has no effect, and gives a result that depends on its arguments alone."""
    native = native_base(native) if isinstance(native, type) else native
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
