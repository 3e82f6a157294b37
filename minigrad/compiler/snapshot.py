"""The Python state that some functions and objects can reach: found, guarded, and put back."""

from __future__ import annotations

import builtins
import copy
import functools
import os
import random
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextvars import ContextVar
from queue import Queue
from types import BuiltinMethodType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.variable import Variable
from minigrad.backends import Backend
from minigrad.compiler.guards import MISSING, PLAIN, Guards, attribute, same
from minigrad.compiler.usercode import is_ours, is_users, names_in
from minigrad.nn.module import Module, Watched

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


class Snapshot:
    """Walks the user's code by the names in its bytecode, and other code by its closures alone."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.structure = Guards()
        self.guards = Guards(self.structure)
        self.seen: dict[int, Any] = {}
        self.codes: list[CodeType] = []  # of the user's functions
        self.opaque: tuple[str, str] | None = None  # the name and kind of something that no guard can watch
        # Each of these puts a place back, and says whether it had changed, or gives a more exact name for what had.
        self._undo: list[tuple[str, Callable[[], bool | str]]] = []
        self._names = {"__wrapped__"}  # the attributes that any of `codes` mentions
        self._namespaces: list[tuple[Any, Guards | None, set[str]]] = []  # each with the names watched so far
        self._stack: list[tuple[Any, str, Guards]] = [(root, type(root).__name__, self.guards) for root in roots]
        while self._stack:
            while self._stack:
                self._visit(*self._stack.pop())
            self._follow_names()

    def roll_back(self) -> str | None:
        """Put back whatever has changed, and give the name of the first such thing."""
        outcomes = [(name, undo()) for name, undo in self._undo]
        return next((changed if isinstance(changed, str) else name for name, changed in outcomes if changed), None)

    def watch_variables(self) -> None:
        """Guard the kind of each variable. This comes after the trace, in which an optimizer may cast its state."""
        for x in self.seen.values():
            if isinstance(x, Variable):
                self.structure.attributes += [(x, name, getattr(x, name)) for name in ("history", "dtype", "backend")]

    # Watching one place

    def _reach(self, value: Any, name: str, guards: Guards | None = None) -> None:
        if not isinstance(value, PLAIN):
            self._stack.append((value, name, guards or self.guards))

    def _item(self, mapping: Mapping[str, Any], key: str, guards: Guards, cls: type | None = None) -> None:
        value = mapping.get(key, MISSING)
        guards.items.append((mapping, key, value))
        self._undo.append((key, functools.partial(_undo_item, mapping, key, value, cls)))

    def _attribute(self, owner: Any, field: str, name: str, guards: Guards | None = None) -> None:
        value = attribute(owner, field)
        (guards or self.guards).attributes.append((owner, field, value))
        self._undo.append((name, functools.partial(_undo_attribute, owner, field, value)))
        self._reach(value, name)

    def _reading(self, source: Any, name: str, read: Callable[[Any], Any], write: Callable[[], Any]) -> None:
        value = read(source)
        self.guards.readings.append((read, source, value))
        self._undo.append((name, functools.partial(_undo_reading, source, read, value, write)))

    def watch_generator(self, generator: Any, name: str) -> None:
        """Watch a random generator, of Python's or of NumPy's."""
        if isinstance(generator, random.Random):
            state = generator.getstate()
            self._reading(generator, name, type(generator).getstate, lambda: generator.setstate(state))
        elif isinstance(generator, np.random.RandomState):
            legacy = generator.get_state(legacy=False)
            self._reading(generator, name, _legacy_state, lambda: generator.set_state(legacy))
        else:
            bits = getattr(generator, "bit_generator", generator)
            self._reading(bits, name, _bits_state, functools.partial(setattr, bits, "state", bits.state))

    # Walking

    def _visit(self, thing: Any, name: str, guards: Guards) -> None:
        if id(thing) in self.seen or isinstance(thing, (*PLAIN, Backend)):
            return
        self.seen[id(thing)] = thing
        kind = type(thing)
        if isinstance(thing, Tensor):
            if type(thing.history) is tuple:  # `backward` would use up its graph
                self._attribute(thing, "history", name)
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
            self._reading(thing, name, _array_state, functools.partial(np.copyto, thing, thing.copy()))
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
                self._reading(thing, name, lambda f: f.cache_info().misses, thing.cache_clear)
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
                self._attribute(f, field, f"a default of {f.__name__}")
        for name, cell in zip(code.co_freevars, f.__closure__ or (), strict=True):
            if name != "__class__":
                self._attribute(cell, "cell_contents", name)
        for name in names.globals:
            if name in f.__globals__ or name in names.assigned_globals:
                self._item(f.__globals__, name, self.guards)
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
            self._undo.append((name, functools.partial(_undo_container, container, copy.copy(container))))
        for values in members:
            for value in values:
                self._reach(value, name, guards)

    def _visit_class(self, cls: type, constructed: bool) -> None:
        for base in filter(is_users, cls.__mro__):
            called = [key for key, value in vars(base).items() if _is_called_unnamed(cls, key, value)]
            for key in called:
                if constructed or key not in _CONSTRUCTORS:
                    self._reach(vars(base)[key], key)
                    self._item(vars(base), key, self.guards, base)
            self._namespaces.append((base, self.guards, set()))

    def _visit_object(self, thing: Any, name: str) -> None:
        kind = type(thing)
        self._visit_class(kind, constructed=False)
        for base in filter(is_users, kind.__mro__):
            for field, slot in vars(base).items():
                if type(slot) is MemberDescriptorType:
                    self._attribute(thing, field, field)
        namespace = getattr(thing, "__dict__", None)
        if type(namespace) is not dict:
            return
        if "__wrapped__" in namespace and not is_users(kind):
            return self._reach(namespace["__wrapped__"], name)
        watched = {TRACES}
        if isinstance(thing, Module):  # its mode comes from its class until it is first set
            watched.add("training")
            self._attribute(thing, "training", "training", self.structure)
        if isinstance(thing, Watched):
            guards, unwatched = self.structure, frozenset(watched)
            guards.readings.append((lambda found: found.keys() - unwatched, namespace, namespace.keys() - unwatched))
        else:
            guards = self.guards
            guards.sizes.append((namespace, len(namespace)))
        self._undo.append((name, functools.partial(_undo_additions, namespace, namespace.keys() | watched)))
        if any(map(is_ours, kind.__mro__)):  # minigrad's code reads attributes that the user's never names
            for key, value in namespace.items():
                if key not in watched and (is_ours(kind) or isinstance(value, PLAIN) or _is_part(value)):
                    watched.add(key)
                    self._item(namespace, key, guards)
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
                    self._item(namespace, key, guards, cls)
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


def _array_state(array: np.ndarray) -> tuple[Any, ...]:
    return array.shape, array.dtype, array.tobytes()


def _frozen(state: Any) -> Any:
    if isinstance(state, dict):
        return [_frozen(value) for value in state.values()]
    return state.tobytes() if isinstance(state, np.ndarray) else state


def _bits_state(bits: Any) -> Any:
    return _frozen(bits.state)


def _legacy_state(generator: Any) -> Any:
    return _frozen(generator.get_state(legacy=False))


def _undo_item(mapping: Any, key: str, value: Any, cls: type | None) -> bool:
    if same(mapping.get(key, MISSING), value):
        return False
    if cls is not None:  # its namespace is read-only
        setattr(cls, key, value)
    elif value is MISSING:
        del mapping[key]
    else:
        mapping[key] = value
    return True


def _undo_attribute(owner: Any, name: str, value: Any) -> bool:
    if same(attribute(owner, name), value):
        return False
    if value is MISSING:
        delattr(owner, name)
    else:
        setattr(owner, name, value)
    return True


def _undo_additions(namespace: dict[str, Any], keys: set[str]) -> str:
    added = namespace.keys() - keys
    for key in added:
        del namespace[key]
    return min(added, default="")


def _undo_container(container: Any, saved: Any) -> bool:
    if isinstance(container, set):
        unchanged = container == saved
    else:
        now, before = (tuple(c.items() if isinstance(c, dict) else c) for c in (container, saved))
        unchanged = same(now, before)
    if not unchanged:
        container.clear()
        (container.update if isinstance(container, dict | set) else container.extend)(saved)
    return not unchanged


def _undo_reading(source: Any, read: Callable[[Any], Any], value: Any, write: Callable[[], Any]) -> bool:
    if read(source) == value:
        return False
    write()
    return True
