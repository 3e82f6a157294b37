"""The Python state that some functions and objects can reach: a walk that finds each place to watch."""

from __future__ import annotations

import builtins
import functools
import os
import random
import sys
import threading
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextvars import ContextVar
from queue import Queue
from types import BuiltinMethodType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from minigrad.autodiff.backward import has_graph
from minigrad.autodiff.core import Tensor
from minigrad.autodiff.variable import Variable
from minigrad.backends import Backend
from minigrad.nn.module import Module, Watched
from minigrad.staging.guards import PLAIN, Guards, attribute
from minigrad.staging.places import Places
from minigrad.staging.usercode import is_ours, is_users, names_in

TRACES = "_traces"  #: the attribute in which an object keeps its own compiled code; it is no part of its state

_CONTAINERS = (list, dict, set, deque)
_WRAPPERS = {
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType: ("__self__",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
}
_MEMOIZED = type(functools.cache(len))
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_READ_ANY_ATTRIBUTE = {"getattr", "setattr", "vars", "asdict", "astuple", "__dict__"}
_CLOCKS = ("time", "time_ns", "perf_counter", "perf_counter_ns", "monotonic", "monotonic_ns", "process_time")
_UNREPEATABLE = {
    id(f) for f in (input, open, os.urandom, os.getenv, os.environ, *(getattr(time, name) for name in _CLOCKS))
}


class Snapshot(Places):
    """Walks the user's code by the names in its bytecode, and other code by its closures alone."""

    def __init__(self, roots: Iterable[Any]) -> None:
        super().__init__()
        self.seen: dict[int, Any] = {}
        self.codes: list[CodeType] = []  # of the user's functions
        self.opaque: tuple[str, str] | None = None  # the name and kind of something that no guard can watch
        self._names = {"__wrapped__"}  # the attributes that any of `codes` mentions
        self._namespaces: list[tuple[Any, Guards | None, set[str]]] = []  # each with the names watched so far
        self._stack: list[tuple[Any, str, Guards]] = [(root, type(root).__name__, self.guards) for root in roots]
        while self._stack:
            while self._stack:
                self._visit(*self._stack.pop())
            self._follow_names()

    def watch_variables(self) -> None:
        """Guard the kind of each variable. This comes after the trace, in which an optimizer may cast its state."""
        for x in self.seen.values():
            if isinstance(x, Variable):
                self.structure.attributes += [(x, name, getattr(x, name)) for name in ("history", "dtype", "backend")]

    def _reach(self, value: Any, name: str, guards: Guards | None = None) -> None:
        if not isinstance(value, PLAIN):
            self._stack.append((value, name, guards or self.guards))

    def _follow_attribute(self, owner: Any, field: str, name: str, guards: Guards | None = None) -> None:
        self._reach(self.watch_attribute(owner, field, name, guards or self.guards), name)

    def _visit(self, thing: Any, name: str, guards: Guards) -> None:
        if id(thing) in self.seen or isinstance(thing, (*PLAIN, Backend)):
            return
        self.seen[id(thing)] = thing
        kind = type(thing)
        if isinstance(thing, Tensor):
            if has_graph(thing):  # `backward` would use up its graph
                self._reach(self.watch_attribute(thing, "history", name, self.guards).inputs, name)
        elif kind is FunctionType:
            self._visit_function(thing)
        elif id(thing) in _UNREPEATABLE or thing is np.random.default_rng or kind is random.SystemRandom:
            self.opaque = name, "can give a new result each time"
        elif kind in _WRAPPERS:
            for field in _WRAPPERS[kind]:
                self._reach(getattr(thing, field), name)
        elif isinstance(thing, ModuleType):
            self._namespaces.append((vars(thing), self.guards if is_users(thing) else None, set()))
        elif isinstance(thing, type):
            self._visit_class(thing, constructed=True)
        elif issubclass(kind, np.ndarray):
            self.watch_array(thing, name)
        elif isinstance(thing, random.Random | np.random.RandomState | np.random.Generator | np.random.BitGenerator):
            self.watch_generator(thing, name)
        elif isinstance(thing, Iterator):
            self.opaque = name, "is an iterator or a file"
        elif _hides_its_contents(thing):
            self.opaque = name, f"is a {kind.__name__}, in which changes cannot be seen"
        else:
            if isinstance(thing, (*_CONTAINERS, tuple, frozenset)):
                self._visit_container(thing, name, guards)
            if kind is _MEMOIZED:  # it must not keep tensors that have no value
                self.watch_reading(thing, name, lambda f: f.cache_info().misses, thing.cache_clear)
            if kind not in (*_CONTAINERS, tuple):
                self._visit_object(thing, name)

    def _visit_function(self, f: FunctionType) -> None:
        code = f.__code__
        if not is_users(f):
            for name, cell in zip(code.co_freevars, f.__closure__ or (), strict=True):
                self._reach(attribute(cell, "cell_contents"), name)
            return
        self.codes.append(code)
        names = names_in(code)
        self._names |= names.attributes | (names.globals & _READ_ANY_ATTRIBUTE)
        self._namespaces.append((vars(f), self.guards, set()))
        self.guards.attributes.append((f, "__code__", code))  # notebooks replace it when they reload a module
        for field in ("__defaults__", "__kwdefaults__"):
            if getattr(f, field):
                self._follow_attribute(f, field, f"a default of {f.__name__}")
        for name, cell in zip(code.co_freevars, f.__closure__ or (), strict=True):
            if name != "__class__":
                self._follow_attribute(cell, "cell_contents", name)
        for name in names.globals:
            if name in f.__globals__ or name in names.assigned_globals:
                self.watch_item(f.__globals__, name, self.guards)
            self._reach(f.__globals__.get(name, vars(builtins).get(name)), name)
        for name in names.imports:
            self._reach(sys.modules.get(name), name)

    def _visit_container(self, container: Any, name: str, guards: Guards) -> None:
        views: list[Any] = [container.keys(), container.values()] if isinstance(container, dict) else [container]
        members = [list(view) for view in views]
        if any(map(callable, members[-1])):  # anyone may replace a layer in a list, and that ticks no clock
            guards = self.guards
        if isinstance(container, _CONTAINERS):
            if type(container) is list and all(type(value).__eq__ is object.__eq__ for value in container):
                guards.lists.append((container, members[0]))
            else:
                guards.members += zip(views, members, strict=True)
            self.keep_contents(container, name)
        for values in members:
            for value in values:
                self._reach(value, name, guards)

    def _visit_class(self, cls: type, constructed: bool) -> None:
        for base in filter(is_users, cls.__mro__):
            called = [key for key, value in vars(base).items() if _is_called_unnamed(cls, key, value)]
            for key in called:
                if constructed or key not in _CONSTRUCTORS:
                    self._reach(vars(base)[key], key)
                    self.watch_item(vars(base), key, self.guards, base)
            self._namespaces.append((base, self.guards, set()))

    def _visit_object(self, thing: Any, name: str) -> None:
        kind = type(thing)
        self._visit_class(kind, constructed=False)
        for base in filter(is_users, kind.__mro__):
            for field, slot in vars(base).items():
                if type(slot) is MemberDescriptorType:
                    self._follow_attribute(thing, field, field)
        namespace = getattr(thing, "__dict__", None)
        if type(namespace) is not dict:
            return
        if "__wrapped__" in namespace and not is_users(kind):
            return self._reach(namespace["__wrapped__"], name)
        watched = {TRACES}
        if isinstance(thing, Module):  # its mode comes from its class until it is first set
            watched.add("training")
            self._follow_attribute(thing, "training", "training", self.structure)
        if isinstance(thing, Watched):
            guards, unwatched = self.structure, frozenset(watched)
            guards.readings.append((lambda found: found.keys() - unwatched, namespace, namespace.keys() - unwatched))
        else:
            guards = self.guards
            guards.sizes.append((namespace, len(namespace)))
        self.keep_keys(namespace, watched, name)
        if any(map(is_ours, kind.__mro__)):  # minigrad's code reads attributes that the user's never names
            for key, value in namespace.items():
                if key not in watched and (is_ours(kind) or isinstance(value, PLAIN) or _is_part(value)):
                    watched.add(key)
                    self.watch_item(namespace, key, guards)
                    self._reach(value, key, guards if is_ours(kind) else self.guards)
        if not is_ours(kind):
            self._namespaces.append((namespace, guards, watched))

    def _follow_names(self) -> None:
        """Watch the attributes that the code found so far may read. They can lead to more code."""
        everything = not self._names.isdisjoint(_READ_ANY_ATTRIBUTE)
        for owner, guards, watched in self._namespaces:
            cls = owner if isinstance(owner, type) else None
            namespace = owner if cls is None else vars(cls)
            keys = namespace.keys() & self._names
            if everything and guards is not None:
                keys |= {key for key, value in namespace.items() if key[:2] != "__" and not callable(value)}
            for key in keys - watched:
                watched.add(key)
                value = namespace[key]
                if guards is not None:
                    self.watch_item(namespace, key, guards, cls)
                    self._reach(value, key)
                elif isinstance(value, ModuleType) or id(value) in _UNREPEATABLE or value is np.random.default_rng:
                    self._reach(value, key)


def _hides_its_contents(thing: Any) -> bool:
    if isinstance(thing, (*_CONTAINERS, tuple, frozenset)) or is_ours(type(thing)) or is_users(type(thing)):
        return False
    return isinstance(thing, Collection | Queue | ContextVar | threading.local) or hasattr(type(thing), "__array__")


def _is_part(value: Any, depth: int = 8) -> bool:
    """Whether minigrad may use this attribute of a user's module or optimizer. Logs and data sets it leaves alone."""
    if isinstance(value, list | tuple | dict):
        members = value.values() if isinstance(value, dict) else value
        return depth > 0 and any(_is_part(member, depth - 1) for member in members)
    return isinstance(value, Variable | Watched) or callable(value)


def _is_called_unnamed(cls: type, key: str, value: Any) -> bool:
    """Whether Python or minigrad may call this method: an operator, or one that overrides ours, as `forward` does."""
    if not callable(value) or key in ("__repr__", "__str__", "__del__"):
        return False
    return key.startswith("__") or any(hasattr(base, key) for base in cls.__mro__ if is_ours(base))
