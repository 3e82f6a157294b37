"""Reading a model's code without running it: whose it is, and which names it mentions."""

import dis
import functools
import os
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

_STANDARD_LIBRARY = (os.path.dirname(os.__file__) + os.sep, "<frozen ")
_MINIGRAD = os.path.dirname(os.path.dirname(__file__)) + os.sep

#: Methods that make, copy, compare or show an object. They say nothing of what it computes with.
HOUSEKEEPING = frozenset(
    f"__{name}__"
    for name in (
        *("new", "init", "post_init", "del", "repr", "str", "eq", "hash", "setattr", "delattr", "annotate_func"),
        *("copy", "deepcopy", "getstate", "setstate", "reduce"),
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


class Mentions(NamedTuple):
    """The names in a function's bytecode, that of its inner functions included."""

    globals: tuple[str, ...]  # in order of appearance
    attributes: frozenset[str]  # strings too, as they may be for `getattr`


@functools.lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    named = [(step.opname, step.argval) for step in _instructions(code) if isinstance(step.argval, str)]
    loaded = dict.fromkeys(name for opname, name in named if opname == "LOAD_GLOBAL")
    attributes = (name for opname, name in named if opname.startswith(("LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST")))
    return Mentions(tuple(loaded), frozenset(attributes))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        yield instruction
        if isinstance(instruction.argval, CodeType):
            yield from _instructions(instruction.argval)


def function_in(member: Any) -> FunctionType | None:
    """The function behind a method, a property or a decorator. Any other member of a class gives None."""
    if isinstance(member, property):
        member = member.fget
    elif isinstance(member, functools.cached_property | functools.partialmethod):
        member = member.func
    if isinstance(member, FunctionType):
        return member
    inner = member.__func__ if isinstance(member, staticmethod | classmethod) else wrapped_by(member)
    return None if inner is None else function_in(inner)


def wrapped_by(thing: Any) -> Any:
    """What a decorator such as `jit` or `lru_cache` was given, or None."""
    return getattr(thing, "__dict__", {}).get("__wrapped__") if callable(thing) else None


def _per_class(function: Callable[[Any], T]) -> Callable[[Any], T]:
    return functools.lru_cache(maxsize=512)(function)


@_per_class
def user_classes(kind: type) -> tuple[type, ...]:
    """The class and its bases, as far as they are the user's."""
    return tuple(base for base in kind.__mro__ if origin(base) == "user")


@_per_class
def read_by_minigrad(kind: type) -> frozenset[str]:
    """The attributes that our own methods of a class mention."""
    members = [item for base in kind.__mro__ if origin(base) == "minigrad" for item in vars(base).items()]
    functions = [function_in(member) for name, member in members if name not in HOUSEKEEPING]
    return frozenset().union(*(mentions(function.__code__).attributes for function in functions if function))
