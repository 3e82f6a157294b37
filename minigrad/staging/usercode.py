"""Which code is the user's, and which names it reads."""

import dis
import functools
import os
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

_STANDARD_LIBRARY = (os.path.dirname(os.__file__) + os.sep, "<frozen ")
_MINIGRAD = os.path.dirname(os.path.dirname(__file__)) + os.sep
_packages_on_minigrad: set[str] = set()


def is_ours(thing: Any) -> bool:
    """Whether this class, function or module is part of minigrad."""
    name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
    return str(name).partition(".")[0] == "minigrad"


@functools.cache
def _note_if_on_minigrad(module: str) -> None:
    values = list(getattr(sys.modules.get(module), "__dict__", {}).values())
    if any(issubclass(type(value), ModuleType | type | FunctionType) and is_ours(value) for value in values):
        _packages_on_minigrad.add(module.partition(".")[0])


def _is_users(file: str, module: str) -> bool:
    if file.startswith(_MINIGRAD):
        return False
    if "site-packages" in file or "dist-packages" in file:  # the user's own package may be installed there too
        _note_if_on_minigrad(module)
        return module.partition(".")[0] in _packages_on_minigrad
    return not file.startswith(_STANDARD_LIBRARY)


def is_users(thing: type | FunctionType | ModuleType) -> bool:
    """Whether this is the user's code: not minigrad, not Python's library, and no installed package but ones on us."""
    if isinstance(thing, FunctionType):
        return _is_users(thing.__code__.co_filename, str(thing.__globals__.get("__name__")))
    name = thing.__name__ if isinstance(thing, ModuleType) else str(thing.__module__)
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return _is_users(file, name) if file else name not in sys.builtin_module_names


class Names(NamedTuple):
    """What a function's bytecode mentions, that of its inner functions included."""

    globals: frozenset[str]
    assigned_globals: frozenset[str]
    attributes: frozenset[str]
    imports: frozenset[str]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        yield instruction
        if isinstance(instruction.argval, CodeType):
            yield from _instructions(instruction.argval)


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    named = [(i.opname, i.argval) for i in _instructions(code) if isinstance(i.argval, str)]

    def used_by(*opnames: str) -> frozenset[str]:
        return frozenset(name for opname, name in named if opname.endswith(opnames))

    attributes = used_by("_ATTR", "_METHOD", "IMPORT_FROM", "LOAD_CONST")  # a string may be for `attrgetter`
    return Names(used_by("_GLOBAL", "LOAD_NAME"), used_by("STORE_GLOBAL"), attributes, used_by("IMPORT_NAME"))


def line_with(name: str, codes: Iterable[CodeType]) -> tuple[str, int]:
    """The file and line that best explain a change to `name`: one that assigns to it, or else one that mentions it."""
    places = [
        (i.argval != name, not i.opname.startswith("STORE"), code.co_filename, i.positions.lineno)
        for code in codes
        for i in _instructions(code)
        if i.positions and i.positions.lineno
    ]
    return min(places, key=lambda place: (place[0], place[0] or place[1]), default=(0, 0, "", 0))[2:]
