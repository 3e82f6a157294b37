"""Looking into Python's objects without running any of their code."""

import functools
from collections import deque
from types import CellType
from typing import Any

from minigrad.autodiff.variable import Variable
from minigrad.nn import Module
from minigrad.nn.fields import TRACES
from minigrad.nn.reading import read_by_minigrad
from minigrad.staging.guards import MAPPINGS, MISSING, PLAIN
from minigrad.staging.origins import is_ours, native_base

CONTAINERS = (*MAPPINGS, list, tuple, set, frozenset, deque)
MEMOIZED = type(functools.cache(len))
WRAPPERS = (property, staticmethod, classmethod, functools.partial, MEMOIZED)  #: native objects that hold a function


def is_a(thing: Any, kinds: Any) -> bool:
    """Unlike `isinstance`, this does not ask the object, which may be a proxy."""
    return issubclass(type(thing), kinds)


def namespace_of(thing: Any) -> Any:
    return object.__getattribute__(thing, "__dict__") if type(thing).__dictoffset__ else {}


def class_member(cls: type, name: str) -> Any:
    """What the class or the first of its bases holds under this name."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), MISSING)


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
    return all(map(is_plain, value)) if type(value) is tuple else is_a(value, (*PLAIN, type))


@functools.lru_cache(maxsize=256)
def names_in_our_code(cls: type) -> frozenset[str]:
    """The attributes that minigrad's own code may read or call on such an object. The mode has its own guard."""
    methods = [name for base in cls.__mro__ if is_ours(base) for name, x in vars(base).items() if callable(x)]
    return read_by_minigrad(cls).union(name for name in methods if name[0] != "_") - {"training", TRACES}


def holds_parts(value: Any, depth: int = 8) -> bool:
    """Whether this is a layer or a variable, or a container with one inside."""
    if is_a(value, CONTAINERS):
        members = value.values() if is_a(value, MAPPINGS) else value
        return depth > 0 and any(holds_parts(member, depth - 1) for member in members)
    return is_a(value, Variable | Module)


class Attributes:
    """The attributes that one of minigrad's objects had. It may gain any that minigrad's code will not read."""

    def __init__(self, namespace: dict[str, Any], named: frozenset[str]) -> None:
        self.namespace, self.named, self.before, self.count = namespace, named, set(namespace), len(namespace)

    def gained_nothing(self) -> bool:
        gained = self.namespace.keys() - self.before
        if any(name in self.named or holds_parts(self.namespace[name]) for name in gained):
            return False
        self.count = len(self.namespace)
        return True
