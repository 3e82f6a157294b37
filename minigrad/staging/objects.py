"""Looking into Python's objects without running any of their code."""

import functools
import random
import sys
from types import CellType
from typing import Any

from minigrad.staging.guards import MISSING, PLAIN
from minigrad.staging.origins import native_base

MEMOIZED = type(functools.cache(len))
WRAPPERS = (property, staticmethod, classmethod, functools.partial, MEMOIZED)  #: native objects that hold a function
NO_NAMESPACE: dict[str, Any] = {}


def namespace_of(thing: Any) -> Any:
    try:
        return object.__getattribute__(thing, "__dict__")
    except AttributeError:
        return NO_NAMESPACE


def class_member(cls: type, name: str) -> Any:
    """What the class or the first of its bases holds under this name."""
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def is_computed(member: Any) -> bool:
    """Whether looking up this member of a class may run Python code."""
    kind = type(member)
    return hasattr(kind, "__get__") and (issubclass(kind, WRAPPERS) or native_base(kind) is not kind)


def contents_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def is_plain(value: Any) -> bool:
    return all(map(is_plain, value)) if type(value) is tuple else issubclass(type(value), (*PLAIN, type))


def is_global_generator(thing: Any) -> bool:
    numpy_random = sys.modules.get("numpy.random")
    return any(thing is vars(module)["random"].__self__ for module in (random, numpy_random) if module)
