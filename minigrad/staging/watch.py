"""The Python state that traced code reads: a guard for each read, and a refusal before any write.

An object is *known* if it was there before the trace and the code has reached it. Others were made by the code itself,
which may do as it likes with them. Reading one attribute or item of a known object guards just that. *Using* an object
hands it to code that is not followed, such as a native function or a built-in layer, and guards all that this may read.
"""

from __future__ import annotations

import functools
import gc
import keyword
import random
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any, NoReturn

import numpy as np

from minigrad.autodiff.backward import ancestry, has_graph
from minigrad.autodiff.core import Tensor
from minigrad.autodiff.variable import Buffer, Variable
from minigrad.backends import Backend
from minigrad.nn import Module
from minigrad.nn.reading import read_by_minigrad
from minigrad.staging.guards import MAPPINGS, MISSING, Guards, alike
from minigrad.staging.objects import (
    MEMOIZED,
    NO_NAMESPACE,
    WRAPPERS,
    class_member,
    contents_of,
    is_computed,
    is_global_generator,
    is_plain,
    namespace_of,
)
from minigrad.staging.origins import CHANGING_METHODS, hides_state, is_fixed, is_ours, is_repeatable, native_base

UNKNOWN: Any = object()  #: stands for a value that cannot be worked out without running code
TRACES = "_traces"  #: the attribute in which an object keeps its own compiled code; it is no part of its state
CONTAINERS = (*MAPPINGS, list, tuple, set, frozenset, deque)

_READ_ANY_ATTRIBUTE = {"getattr", "hasattr", "vars", "dir", "attrgetter", "methodcaller", "__reduce_ex__"}
_SCALARS = (type(None), bool, int, float, str)


class Watch:
    def __init__(self, guards: Guards, refuse: Callable[[str], NoReturn]) -> None:
        self.guards, self.refuse = guards, refuse
        self._graphs: list[tuple[Tensor, Any]] = []  # the histories behind known tensors
        self.known: dict[int, tuple[Any, str]] = {}  # each with the name under which it was reached
        self.used: dict[tuple[int, bool], Any] = {}
        self.functions: set[CodeType] = set()  # of known functions, and of those that followed code may make
        self.memoized: dict[CodeType, Any] = {}  # the cache that keeps the results of such code
        self.cells: dict[str, list[CellType]] = defaultdict(list)  # of known functions, by their variable's name
        self.tensors: list[Tensor] = []
        self._reads_any_attribute = False
        self._tried: dict[str, int] = {}  # on how many of the used objects each loose attribute was looked up

    # Knowing

    def is_known(self, thing: Any) -> bool:
        if issubclass(type(thing), np.ndarray) and id(thing.base) in self.known:
            return True
        return id(thing) in self.known or issubclass(type(thing), type | ModuleType)

    def name_of(self, thing: Any) -> str:
        return self.known[id(thing)][1] if id(thing) in self.known else getattr(thing, "__name__", type(thing).__name__)

    def know(self, thing: Any, name: str) -> Any:
        """Note that this was there before the trace, and return it."""
        kind = type(thing)
        if kind in _SCALARS or thing is MISSING or thing is UNKNOWN or id(thing) in self.known:
            return thing
        self.known[id(thing)] = thing, name
        if issubclass(kind, Tensor):
            self.tensors.append(thing)
            if has_graph(thing):
                self.guards.expect(thing.history, "{0}.history", thing)
                self._graphs += [(x, x.history) for x in ancestry([thing])]
        elif kind is FunctionType:
            self._know_function(thing)
        elif issubclass(kind, np.ndarray):
            self.know(thing.base, name)
        elif kind in (MethodType, BuiltinMethodType, MethodWrapperType):
            self.know(thing.__self__, name)
            self.know(getattr(thing, "__func__", None), name)
        elif issubclass(kind, type):
            self._know_class(thing)
        if not is_fixed(kind):
            self.guards.expect(self.know(kind, name), "type({0})", thing)
        return thing

    def _know_function(self, f: FunctionType) -> None:
        cells = zip(f.__code__.co_freevars, f.__closure__ or (), strict=True)
        if is_ours(f):  # its code is not followed, so all in its closure counts as used
            for name, cell in cells:
                self.use(self.know(contents_of(cell), name))
            return
        self.functions.add(f.__code__)
        for name, cell in cells:
            self.cells[name].append(cell)
        if not is_fixed(f):
            self.guards.expect(f.__code__, "{0}.__code__", f)  # notebooks replace it when they reload a module
            for field in ("__defaults__", "__kwdefaults__"):
                if getattr(f, field):
                    for value in self.guards.add_contents(self.attribute(f, field), field):
                        self.know(value, f"a default of {f.__name__}")

    def _know_class(self, cls: type) -> None:
        """Python calls operators and constructors with no mention of their names, as minigrad does `forward`."""
        if is_fixed(cls):
            return
        self.guards.add("len({0}.__dict__) == {1}", cls, len(vars(cls)))  # a new member may hide an inherited one
        for base in cls.__bases__:
            self.know(base, base.__name__)
        named = _names_in_our_code(cls)
        for name in {name: None for base in cls.__mro__ if not is_fixed(base) for name in vars(base)}:
            if name in named or (name.startswith("__") and callable(class_member(cls, name))):
                self.use(self._member(cls, name), strict=False)

    # Reading

    def variable(self, namespace: dict[str, Any], builtins: dict[str, Any], name: str) -> Any:
        """The value of a global."""
        if name in namespace:
            self.guards.expect(namespace[name], "{0}[{1}]", namespace, name)
            return self.know(namespace[name], name)
        self.guards.add("{1} not in {0}", namespace, name)
        return builtins.get(name, UNKNOWN)

    def closed_over(self, name: str, value: Any) -> bool:
        """Guard a variable of an enclosing function, and say whether that is from before the trace."""
        cells = [cell for cell in self.cells.get(name, ()) if contents_of(cell) is value]
        for cell in cells if value is not MISSING else ():
            self.guards.expect(self.know(value, name), "{0}.cell_contents", cell)
        return bool(cells)

    def attribute(self, owner: Any, name: str) -> Any:
        """The value of an attribute, if no Python code computes it."""
        kind = type(owner)
        if owner is UNKNOWN:
            self._loose_attribute(name)
        elif issubclass(kind, ModuleType) and name in vars(owner):
            if not is_fixed(owner):
                self.guards.expect(vars(owner)[name], "{0}[{1}]", vars(owner), name)
            return self.know(vars(owner)[name], name)
        elif issubclass(kind, type) and (member := self._member(owner, name)) is not MISSING:
            if type(member) is FunctionType or not is_computed(member):
                return self.know(getattr(owner, name), name)
            self.use(member)
        elif kind not in _SCALARS and not issubclass(kind, Tensor):
            return self._object_attribute(owner, name)
        return UNKNOWN

    def _object_attribute(self, owner: Any, name: str) -> Any:
        kind, is_known = type(owner), self.is_known(owner)
        if is_known and not callable(owner):
            self._require_visible(owner)
        member, namespace = class_member(kind, name), namespace_of(owner)
        is_own = name in namespace and not hasattr(type(member), "__set__")
        if not is_own:
            self._member(kind, name)
            if is_known and namespace is not NO_NAMESPACE and not hasattr(type(member), "__set__"):
                self.guards.add("{1} not in {0}", namespace, name)
        if not is_own and type(member) is FunctionType:
            return MethodType(member, owner)
        if not is_own and (member is MISSING or is_computed(member)):
            self.use(owner)  # for `__getattr__` or a property, which may be minigrad's or native
            self.use(member)
            return UNKNOWN
        value = namespace[name] if is_own else getattr(owner, name, MISSING)
        if not is_known or (not is_own and callable(member)):  # a native method is judged when it is used
            return UNKNOWN if value is MISSING else value
        if issubclass(kind, np.ndarray) and not is_own and name not in ("shape", "ndim", "size", "dtype"):
            self.use(owner)
        elif value is not MISSING and name.isidentifier() and not keyword.iskeyword(name):
            self.guards.expect(self.know(value, name), f"{{0}}.{name}", owner)
        else:
            self.guards.expect(self.know(value, name), "getattr({0}, {1}, MISSING)", owner, name)
        return UNKNOWN if value is MISSING else value

    def _member(self, cls: type, name: str) -> Any:
        """What a class or the first of its bases holds under this name, or `MISSING`."""
        for base in self.know(cls, cls.__name__).__mro__:
            if name in vars(base):
                if not is_fixed(base):
                    self.guards.expect(vars(base)[name], "{0}.__dict__[{1}]", base, name)
                return self.know(vars(base)[name], name)
        return MISSING

    def _loose_attribute(self, name: str) -> None:
        """An attribute of a value that is not known, and so of any object that has been used."""
        used = list(self.used.values())
        start, self._tried[name] = self._tried.get(name, 0), len(used)
        for owner in used[start:]:
            if issubclass(type(owner), (*CONTAINERS, np.ndarray)) and hasattr(Tensor, name):
                continue  # far more likely it is a tensor's, and the contents are guarded in any case
            if name in namespace_of(owner) or class_member(type(owner), name) is not MISSING:
                self.use(self.attribute(owner, name))
            elif not hasattr(Tensor, name) and not callable(owner) and namespace_of(owner) is not NO_NAMESPACE:
                self.guards.add("{1} not in {0}", namespace_of(owner), name)

    def item(self, container: Any, key: Any) -> Any:
        """`container[key]`, or `MISSING`. A container or key that cannot be looked into is used instead."""
        kind, is_known = type(container), self.is_known(container)
        getter = class_member(kind, "__getitem__") if is_plain(key) else None
        try:
            if getter is dict.__getitem__:
                value, expression = dict.get(container, key, MISSING), "dict.get({0}, {1}, MISSING)"
            elif getter in (list.__getitem__, tuple.__getitem__) and type(key) is int:
                value, expression = container[key], "{0}[{1}]"
            elif getter is np.ndarray.__getitem__:
                value, expression = container[key], "{0}[{1}]"
                if is_known and type(value) is np.ndarray:
                    layout = container.shape, container.dtype
                    self.guards.add("({0}.shape, {0}.dtype) == {1}", container, layout)
                    is_known = False  # a view is known by its base
                    self.use(container if value.base is None else None)
            else:
                raise LookupError
        except (LookupError, TypeError):
            self.use(container)
            self.use(key)
            return UNKNOWN
        if is_known:
            self.guards.expect(self.know(value, self.name_of(container)), expression, container, key)
        return value

    def length(self, container: Any) -> None:
        if type(container) in (*CONTAINERS, np.ndarray) and self.is_known(container):
            self.guards.expect(len(container), "len({0})", container)
        else:
            self.use(container)

    # Using

    def use(self, thing: Any, strict: bool = True) -> None:
        """Guard all that code which is not followed may read of this. Unless `strict`, nothing is refused."""
        kind = type(thing)
        is_done = (id(thing), True) in self.used or (id(thing), strict) in self.used
        if is_done or kind in _SCALARS or issubclass(kind, Tensor | Backend):
            return
        if kind is MethodType:
            self.use(thing.__func__)
            return self.use(thing.__self__, strict)
        if callable(thing) and native_base(kind) and not issubclass(kind, (FunctionType, type, *WRAPPERS)):
            return self._use_native(thing) if strict else None
        if not self.is_known(thing):
            return
        if strict:
            self._require_visible(thing)
        name = self.name_of(thing)
        self.used[id(thing), strict] = self.know(thing, name)
        for part in self._parts(thing):
            self.use(self.know(part, name), strict and kind is not MEMOIZED)
        if self._reads_any_attribute:
            self.all_attributes(thing)

    def _parts(self, thing: Any) -> Iterable[Any]:
        """Guard what is inside an object, and give those things."""
        kind = type(thing)
        if issubclass(kind, np.ndarray):
            return [*self.guards.add_contents(thing, self.name_of(thing)), *namespace_of(thing).values()]
        if issubclass(kind, WRAPPERS):
            if kind is MEMOIZED and hasattr(thing.__wrapped__, "__code__"):
                self.memoized[thing.__wrapped__.__code__] = thing
            return [part for part in gc.get_referents(thing) if part is not kind]
        classes = thing.__mro__ if issubclass(kind, type) else kind.__mro__
        parts = [cls for cls in classes if not is_fixed(cls)]
        if issubclass(kind, CONTAINERS):
            return [*parts, *self.guards.add_contents(thing, self.name_of(thing))]
        if not issubclass(kind, type) and any(is_ours(cls) for cls in classes):
            return [*parts, *self._read_by_minigrad(thing)]
        return parts

    def _read_by_minigrad(self, thing: Any) -> list[Any]:
        """The attributes that minigrad's own classes name, and the layers and variables that a module holds."""
        kind, namespace = type(thing), namespace_of(thing)
        if "__wrapped__" in namespace:
            return [namespace["__wrapped__"]]
        named, found = _names_in_our_code(kind), []  # type: ignore[arg-type]
        for name, value in list(namespace.items()):
            if type(value) in (list, dict) and (buffers := _buffers_in(value)):
                for part in buffers:  # an optimizer's state is assigned to, and never replaced
                    self.know(part, name)
            elif name in named:
                found.append(self._object_attribute(thing, name))
            elif issubclass(kind, Module) and _holds_parts(value):
                self.use(self._object_attribute(thing, name), strict=False)
        check = "len({0}) == {1} or {2}({0}, {3}, {4})"
        self.guards.add(check, namespace, len(namespace), _gained_nothing, frozenset(namespace), named)
        return [value for value in found if value is not UNKNOWN]

    def _use_native(self, function: Any) -> None:
        name, owner = getattr(function, "__name__", type(function).__name__), getattr(function, "__self__", None)
        if not issubclass(type(owner), type | ModuleType):
            if name in CHANGING_METHODS and issubclass(type(owner), (*CONTAINERS, np.ndarray)):
                self.write(owner)
            self.use(self.know(owner, "random") if is_global_generator(owner) else owner)
        self.require_repeatable(function, name)

    def require_repeatable(self, native: Any, name: str) -> None:
        if name == "print":
            self.refuse("something is printed")
        if not is_repeatable(native):
            self.refuse(f"`{name}` is called, which may have an effect or a new result each time")
        if name in _READ_ANY_ATTRIBUTE:
            self.all_attributes(UNKNOWN)

    def all_attributes(self, owner: Any) -> None:
        """For a read of an attribute whose name is not known."""
        if owner is UNKNOWN and not self._reads_any_attribute:
            self._reads_any_attribute = True
            for thing in list(self.used.values()):
                self.all_attributes(thing)
        is_definition = issubclass(type(owner), type | ModuleType)
        if not self.is_known(owner) or (is_fixed(owner) if is_definition else hides_state(type(owner))):
            return
        self.use(owner, strict=False)
        classes = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
        for namespace in [namespace_of(owner), *(vars(cls) for cls in classes if not is_fixed(cls))]:
            names = [name for name in namespace if not name.startswith("__") and name != TRACES]
            self.guards.add("len({0}) - ({1} in {0}) == {2}", namespace, TRACES, len(namespace) - (TRACES in namespace))
            for name in names:
                self.use(self.attribute(owner, name), strict=False)

    def _require_visible(self, thing: Any) -> None:
        kind = type(thing)
        if issubclass(kind, (*CONTAINERS, *WRAPPERS, np.ndarray, FunctionType, type, ModuleType, MethodType)):
            return
        if issubclass(kind, random.Random) or kind.__module__.startswith("numpy.random"):
            self.refuse(f"a random generator, `{self.name_of(thing)}`, is used in place of mg.random")
        if hides_state(kind) and not is_ours(kind):
            what = "an iterator or a file" if hasattr(kind, "__next__") else f"a {kind.__name__}"
            self.refuse(f"`{self.name_of(thing)}` is {what}, in which changes cannot be seen")

    # Writing

    def restore_graphs(self) -> bool:
        """Undo what `backward` has used up of the gradient graphs behind known tensors, and say if there was any."""
        used_up = [(x, history) for x, history in self._graphs if x.history is not history]
        for x, history in used_up:
            x.history = history
        return bool(used_up)

    def write(self, target: Any, name: str = "") -> None:
        """The code is about to change this object."""
        if target is UNKNOWN or self.is_known(target):
            name = name or ("" if target is UNKNOWN else self.name_of(target))
            self.refuse(f"Python state changes: `{name}`" if name else "Python state may change")

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        """A property's setter is judged by what it does. Setting the value that is there already changes nothing."""
        self.use(value)
        is_property = isinstance(class_member(type(owner), name), property)
        if is_property or alike(namespace_of(owner).get(name, MISSING), value):
            self.attribute(owner, name)
        else:
            self.write(owner, name)


@functools.lru_cache(maxsize=256)
def _names_in_our_code(cls: type) -> frozenset[str]:
    """What minigrad may read or call of such an object. A module's mode is guarded where it is read."""
    methods = [name for base in cls.__mro__ if is_ours(base) for name, x in vars(base).items() if callable(x)]
    return read_by_minigrad(cls).union(name for name in methods if name[0] != "_") - {"training", TRACES}


def _holds_parts(value: Any, depth: int = 8) -> bool:
    """Whether a layer or a variable is here. A log or a data set that a module holds is none of minigrad's concern."""
    if issubclass(type(value), CONTAINERS):
        members = value.values() if issubclass(type(value), MAPPINGS) else value
        return depth > 0 and any(_holds_parts(member, depth - 1) for member in members)
    return issubclass(type(value), Variable | Module)


def _buffers_in(container: Any) -> list[Any]:
    """A list of dicts of buffers, with those dicts and buffers; for anything else, nothing."""
    if type(container) is not list or not all(type(state) is dict for state in container):
        return []
    buffers = [value for state in container for value in state.values()]
    return [container, *container, *buffers] if container and all(type(x) is Buffer for x in buffers) else []


def _gained_nothing(namespace: dict[str, Any], before: frozenset[str], named: frozenset[str]) -> bool:
    return not any(name in named or _holds_parts(namespace[name]) for name in namespace.keys() - before)
