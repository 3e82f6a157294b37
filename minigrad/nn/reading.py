"""Reading a model's code without running it: whose it is, and which names it mentions."""

import dis
import functools
import os
import sys
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import numpy as np

_STANDARD_LIBRARY = (os.path.dirname(os.__file__) + os.sep, "<frozen ")
_MINIGRAD = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NUMERICAL: tuple[str, ...] = ("numpy.", "scipy.", "sklearn.")
_NUMERICAL += ("minigrad.data.encoder.", "minigrad.data.columns.", "minigrad.optim.schedules.")
_NAMING_OPCODES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "LOAD_CONST")
_per_class: Callable[[Any], Callable[[type], Any]] = functools.lru_cache(maxsize=512)

#: Members that make, copy, compare or show an object. They say nothing of what it computes with.
_HOUSEKEEPING = frozenset(
    f"__{name}__"
    for name in (
        *("new", "init", "post_init", "del", "repr", "str", "eq", "hash", "setattr", "delattr", "annotate_func"),
        *("copy", "deepcopy", "getstate", "setstate", "reduce", "module", "doc"),
    )
)


def origin(thing: type | FunctionType | ModuleType) -> str:
    """Whose code this is: "minigrad", "python", "library" or "user". A package built on minigrad is the user's."""
    if isinstance(thing, FunctionType):
        return _origin(thing.__code__.co_filename, str(thing.__globals__.get("__name__")))
    module = thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)
    names = getattr(module, "__dict__", {})
    if isinstance(thing, type) and names.get(thing.__name__) is not thing:  # made in a function, or by `exec`
        return "user"
    return _origin(names.get("__file__") or "", names.get("__name__", ""))


@functools.cache
def origin_of_file(file: str) -> str:
    if file.startswith(_MINIGRAD):
        return "minigrad"
    if "site-packages" in file or "dist-packages" in file:
        return "library"
    return "python" if file.startswith(_STANDARD_LIBRARY) else "user"


@functools.lru_cache(maxsize=4096)
def _origin(file: str, module: str) -> str:
    if not file:
        return "python" if module in sys.builtin_module_names else "user"
    values = list(getattr(sys.modules.get(module), "__dict__", {}).values())
    return "user" if origin_of_file(file) == "library" and any(map(_is_from_minigrad, values)) else origin_of_file(file)


def _is_from_minigrad(value: Any) -> bool:
    if not issubclass(type(value), ModuleType | type | FunctionType):
        return False
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__
    return str(name).partition(".")[0] == "minigrad"


def is_plain_op(value: Any) -> bool:
    """Whether this is a function of ours that holds nothing, such as `relu`."""
    if type(value) is not FunctionType or value.__closure__:
        return False
    return origin_of_file(value.__code__.co_filename) == "minigrad"


def is_numerical(thing: Any) -> bool:
    """Whether this is a library's object that computes with all its fields, as a fitted scaler or a spline does."""
    return f"{type(thing).__module__}.".startswith(_NUMERICAL)


class Mentions(NamedTuple):
    """The names in a function's bytecode, that of its inner functions included."""

    globals: tuple[str, ...]  # in order of appearance
    attributes: frozenset[str]  # strings too, as they may be for `getattr`


@functools.lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    loaded: list[str] = []
    attributes: set[str] = set()
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            loaded += mentions(step.argval).globals
            attributes |= mentions(step.argval).attributes
        elif step.opname == "LOAD_GLOBAL":
            loaded.append(step.argval)
        elif step.opname in _NAMING_OPCODES and isinstance(step.argval, str):
            attributes.add(step.argval)
    return Mentions(tuple(dict.fromkeys(loaded)), frozenset(attributes))


def function_in(member: Any) -> FunctionType | None:
    """The function behind a method, a property or a decorator. Any other member of a class gives None."""
    if member is None or isinstance(member, FunctionType):
        return member
    if isinstance(member, property):
        return function_in(member.fget)
    if isinstance(member, (functools.cached_property, functools.partialmethod)):
        return function_in(member.func)
    return function_in(wrapped_by(member))


def wrapped_by(thing: Any) -> Any:
    """What a decorator such as `jit`, `lru_cache` or `staticmethod` was given, or None."""
    if isinstance(thing, (staticmethod, classmethod)):
        return thing.__func__
    if isinstance(thing, np.vectorize):
        return thing.pyfunc
    return getattr(thing, "__dict__", {}).get("__wrapped__") if callable(thing) else None


def methods_of(classes: Iterable[type]) -> list[tuple[str, FunctionType]]:
    """The methods and properties that these classes define, less those for housekeeping."""
    members = [item for cls in classes for item in vars(cls).items() if item[0] not in _HOUSEKEEPING]
    return [(name, function) for name, member in members if (function := function_in(member))]


@_per_class
def user_classes(kind: type) -> tuple[type, ...]:
    """The class and its bases, as far as they are the user's."""
    return tuple(base for base in kind.__mro__ if origin(base) == "user")


@_per_class
def slots_of(kind: type) -> list[MemberDescriptorType]:
    members = [member for base in kind.__mro__ if "__slots__" in vars(base) for member in vars(base).values()]
    return [member for member in members if isinstance(member, MemberDescriptorType)]


@_per_class
def read_by_minigrad(kind: type) -> frozenset[str]:
    """The attributes that our own methods of a class mention."""
    methods = methods_of(base for base in kind.__mro__ if origin(base) == "minigrad")
    return frozenset(name for _, function in methods for name in mentions(function.__code__).attributes)
