"""Flat lists of places in Python's state, each with what it held when a trace was made."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Enum
from operator import is_not
from typing import Any

import numpy as np

from minigrad.autodiff.mode import structure_clock
from minigrad.autodiff.variable import Leaf

MISSING = object()
_ABSENT = (AttributeError, ValueError)  # an empty closure cell raises the second
PLAIN = (type(None), type(...), int, float, complex, str, bytes, range, slice, Enum, np.number, np.bool_, np.dtype)


def plain_key(value: Any) -> tuple[type, Any]:
    """Equal only for plain values that behave alike: `==` confuses 1 with 1.0 and 0.0 with -0.0, and fails NaN."""
    return type(value), repr(value) if isinstance(value, float | complex | np.inexact | slice) else value


def same(a: Any, b: Any) -> bool:
    if type(a) is tuple and type(b) is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    return a is b or (type(a) is type(b) and isinstance(a, PLAIN) and plain_key(a) == plain_key(b))


class Guards:
    """Checks that Python's state is as it was.

    Places that cannot change without a tick of the structure clock are kept apart, in `structure`, and are looked at
    only after a tick. So a model costs one comparison, yet a change to some other model discards no trace.
    """

    def __init__(self, structure: Guards | None = None) -> None:
        self.items: list[tuple[Mapping[str, Any], str, Any]] = []  # globals, and attributes in a `__dict__`
        self.attributes: list[tuple[Any, str, Any]] = []  # closure cells, slots, parts of functions
        self.gradients: list[tuple[Leaf, bool]] = []  # whether each `.grad` is None
        self.sizes: list[tuple[Collection[Any], int]] = []
        self.lists: list[tuple[list[Any], list[Any]]] = []  # of layers or the like, for which `==` means `is`
        self.members: list[tuple[Collection[Any], list[Any]]] = []  # lists, sets, and the live views of dicts
        self.readings: list[tuple[Callable[[Any], Any], Any, Any]] = []  # arrays and generators: `read(it)` is equal
        self.structure = structure
        self.now = structure_clock.now

    def ignore_modes(self, modules: Iterable[Any]) -> None:
        """Let these modules be in either mode."""
        modes = {(id(module), "training") for module in modules}
        if self.structure is not None:
            watched = self.structure.attributes
            watched[:] = [(owner, name, value) for owner, name, value in watched if (id(owner), name) not in modes]

    def hold(self) -> bool:
        if self.now is not structure_clock.now:
            now = structure_clock.now
            if self.structure is None:
                return False
            self.structure.now = now
            if not self.structure.hold():
                return False
            self.now = now
        for mapping, key, value in self.items:
            if mapping.get(key, MISSING) is not value and not same(mapping.get(key, MISSING), value):
                return False
        for owner, name, value in self.attributes:
            try:
                found = getattr(owner, name)
            except _ABSENT:
                found = MISSING
            if found is not value and not same(found, value):
                return False
        for leaf, unset in self.gradients:
            if (leaf.stored is None) is not unset:
                return False
        for layers, saved in self.lists:
            if layers != saved:
                return False
        for container, size in self.sizes:
            if len(container) != size:
                return False
        for container, saved in self.members:
            if len(container) != len(saved):
                return False
            if any(map(is_not, container, saved)) and not all(map(same, container, saved)):
                return False
        for read, source, value in self.readings:  # noqa: SIM110 (a generator would cost more than the checks)
            if read(source) != value:
                return False
        return True


def attribute(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except _ABSENT:
        return MISSING
