"""The Python state that traced code reads: a guard for each read, and a refusal before any write.

An object is *known* if it was there before the trace and the code has reached it. Others were made by the code itself,
which may do as it likes with them. Reading one attribute or item of a known object guards just that. *Using* an object
hands it to code that is not followed, such as a native function or a built-in layer, and guards all that this may read.
"""

from __future__ import annotations

import gc
import keyword
import random
from collections import defaultdict
from collections.abc import Callable
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any, NoReturn

import numpy as np

from minigrad.autodiff.backward import ancestry, has_graph
from minigrad.autodiff.core import Tensor
from minigrad.backends import Backend
from minigrad.nn import Module
from minigrad.nn.fields import TRACES
from minigrad.staging.guards import MISSING, Guards, alike
from minigrad.staging.objects import (
    CONTAINERS,
    MEMOIZED,
    WRAPPERS,
    Attributes,
    class_member,
    contents_of,
    holds_parts,
    is_a,
    is_computed,
    is_plain,
    names_in_our_code,
    namespace_of,
)
from minigrad.staging.origins import (
    CHANGING_METHODS,
    changes_first_argument,
    hides_state,
    is_fixed,
    is_ours,
    is_repeatable,
    native_base,
)

UNKNOWN: Any = object()  #: stands for a value that cannot be worked out without running code

_READ_ANY_ATTRIBUTE = {"getattr", "hasattr", "vars", "dir", "attrgetter", "methodcaller", "__reduce_ex__"}
_SEQUENCE_GETTERS = (list.__getitem__, tuple.__getitem__)
_SCALARS = (type(None), bool, int, float, str)


class Watch:
    def __init__(self, guards: Guards, refuse: Callable[[str], NoReturn]) -> None:
        self.guards, self.refuse = guards, refuse
        self.known: dict[int, tuple[Any, str]] = {}  #: each with the name under which it was reached
        self.functions: set[CodeType] = set()  #: of known functions, and of those that followed code may make
        self.memoized: dict[CodeType, Any] = {}  #: the `lru_cache` that keeps the results of such code
        self.histories: list[tuple[Tensor, Any]] = []  #: of all the tensors that known ones were computed from
        self._cells: dict[str, list[CellType]] = defaultdict(list)  # of known functions, by their variable's name
        self._parts: dict[int, list[Any]] = {}  # of each object that has been used
        self._visited: set[tuple[int, bool]] = set()  # by `use`
        self._searched: dict[str, int] = {}  # for each name, how many of the used objects were searched for it
        self._reads_any_attribute = False

    # Knowing

    def is_known(self, thing: Any) -> bool:
        is_view = is_a(thing, np.ndarray) and id(thing.base) in self.known
        return is_view or id(thing) in self.known or is_a(thing, type | ModuleType)

    def name_of(self, thing: Any) -> str:
        return self.known[id(thing)][1] if id(thing) in self.known else getattr(thing, "__name__", type(thing).__name__)

    def know(self, thing: Any, name: str) -> Any:
        """Note that this was there before the trace, and return it."""
        kind = type(thing)
        if kind in _SCALARS or thing is MISSING or thing is UNKNOWN or id(thing) in self.known:
            return thing
        self.known[id(thing)] = thing, name
        if is_a(thing, Tensor) and has_graph(thing):
            self.guards.expect(thing.history, "{0}.history", thing)
            self.histories += [(x, x.history) for x in ancestry([thing])]
        elif kind is FunctionType:
            self._know_function(thing)
        elif is_a(thing, np.ndarray):
            self.know(thing.base, name)
        elif kind in (MethodType, BuiltinMethodType, MethodWrapperType):
            self.know(thing.__self__, name)
            self.know(getattr(thing, "__func__", None), name)
        elif is_a(thing, type) and not is_fixed(thing):
            self._know_class(thing)
        if not is_fixed(kind):
            self.guards.expect(self.know(kind, name), "type({0})", thing)
        return thing

    def _know_function(self, f: FunctionType) -> None:
        for name, cell in zip(f.__code__.co_freevars, f.__closure__ or (), strict=True):
            if is_ours(f):  # its code is not followed, so all in its closure counts as used
                self.use(self.know(contents_of(cell), name))
            else:
                self._cells[name].append(cell)
        if not is_ours(f):
            self.functions.add(f.__code__)
        if not is_fixed(f):
            self.guards.expect(f.__code__, "{0}.__code__", f)  # notebooks replace it when they reload a module
            for field in ("__defaults__", "__kwdefaults__"):
                if getattr(f, field):
                    for value in self.guards.add_contents(self.attribute(f, field), field):
                        self.know(value, f"a default of {f.__name__}")

    def _know_class(self, cls: type) -> None:
        """Guard the methods that get called without being named: operators, constructors, and such as `forward`."""
        self.guards.add("len({0}.__dict__) == {1}", cls, len(vars(cls)))  # a new member may hide an inherited one
        for base in cls.__bases__:
            self.know(base, base.__name__)
        for name in [name for base in cls.__mro__ if not is_fixed(base) for name in vars(base)]:
            if name in names_in_our_code(cls) or (name.startswith("__") and callable(class_member(cls, name))):
                self.use(self._member(cls, name), may_refuse=False)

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
        cells = [cell for cell in self._cells.get(name, ()) if contents_of(cell) is value]
        for cell in cells if value is not MISSING else ():
            self.guards.expect(self.know(value, name), "{0}.cell_contents", cell)
        return bool(cells)

    def attribute(self, owner: Any, name: str) -> Any:
        """The value of an attribute, if no Python code computes it."""
        if owner is UNKNOWN:
            self._attribute_of_unknown(name)
        elif is_a(owner, ModuleType) and name in vars(owner):
            return self.know(vars(owner)[name], name) if is_fixed(owner) else self.variable(vars(owner), {}, name)
        elif is_a(owner, type) and (member := self._member(owner, name)) is not MISSING:
            if type(member) is FunctionType or not is_computed(member):
                return self.know(getattr(owner, name), name)
            self.use(member)
        elif type(owner) not in _SCALARS and not is_a(owner, Tensor):
            return self._instance_attribute(owner, name)
        return UNKNOWN

    def _instance_attribute(self, owner: Any, name: str) -> Any:
        is_known, member, namespace = self.is_known(owner), class_member(type(owner), name), namespace_of(owner)
        if is_known and not callable(owner):
            self._require_visible(owner)
        can_be_own = not hasattr(type(member), "__set__")  # a property or a slot wins over the object's `__dict__`
        if can_be_own and name in namespace:
            value = namespace[name]
        else:
            self._member(type(owner), name)
            if is_known and can_be_own and type(owner).__dictoffset__:
                self.guards.add("{1} not in {0}", namespace, name)
            if type(member) is FunctionType:
                return MethodType(member, owner)
            if member is MISSING or is_computed(member):  # by `__getattr__` or a property, which may not be followed
                self.use(owner)
                self.use(member)
                return UNKNOWN
            value = getattr(owner, name, MISSING)
            if callable(member):  # a native method is judged when it is used
                return value
            if is_a(owner, np.ndarray) and name not in ("shape", "ndim", "size", "dtype"):
                self.use(owner)
                return value
        if is_known:
            is_spellable = value is not MISSING and name.isidentifier() and not keyword.iskeyword(name)
            expression = f"{{0}}.{name}" if is_spellable else "getattr({0}, {1}, MISSING)"
            self.guards.expect(self.know(value, name), expression, owner, name)
        return UNKNOWN if value is MISSING else value

    def _member(self, cls: type, name: str) -> Any:
        """What a class or the first of its bases holds under this name, or `MISSING`."""
        for base in self.know(cls, cls.__name__).__mro__:
            if name in vars(base):
                if not is_fixed(base):
                    self.guards.expect(vars(base)[name], "{0}.__dict__[{1}]", base, name)
                return self.know(vars(base)[name], name)
        return MISSING

    def inherited(self, owner: Any, name: str) -> Any:
        """For `super().name`, which may come from any of the owner's classes."""
        self.use(owner)
        for cls in () if owner is UNKNOWN else (owner if is_a(owner, type) else type(owner)).__mro__:
            if name in vars(cls):
                self.use(member := self.attribute(cls, name))
                if changes_first_argument(member):
                    self.write(owner)
        return self.attribute(owner, name) if owner is UNKNOWN else UNKNOWN

    def _attribute_of_unknown(self, name: str) -> None:
        """Guard an attribute whose owner is not known, on every used object that could be the owner."""
        start, self._searched[name] = self._searched.get(name, 0), len(self._parts)
        for owner in [self.known[key][0] for key in list(self._parts)[start:]]:
            if is_a(owner, (*CONTAINERS, np.ndarray)) and hasattr(Tensor, name):
                continue  # far more likely it is a tensor's, and the contents are guarded in any case
            if name in namespace_of(owner) or class_member(type(owner), name) is not MISSING:
                self.use(self.attribute(owner, name))
            elif type(owner).__dictoffset__ and not callable(owner) and not hasattr(Tensor, name):
                self.guards.add("{1} not in {0}", namespace_of(owner), name)

    def all_attributes(self, owner: Any) -> None:
        """For a read of an attribute whose name is not known."""
        if owner is UNKNOWN and not self._reads_any_attribute:
            self._reads_any_attribute = True
            for key in list(self._parts):
                self.all_attributes(self.known[key][0])
        if not self.is_known(owner) or (is_fixed(owner) if is_a(owner, type | ModuleType) else hides_state(owner)):
            return
        self.use(owner, may_refuse=False)
        for namespace in [namespace_of(owner), *map(vars, _changeable_classes(owner))]:
            self.guards.add("len({0}) - ({1} in {0}) == {2}", namespace, TRACES, len(namespace) - (TRACES in namespace))
            for name in [name for name in namespace if not name.startswith("__") and name != TRACES]:
                self.use(self.attribute(owner, name), may_refuse=False)

    def item(self, container: Any, key: Any) -> Any:
        """`container[key]`, or `MISSING`. A container or key that cannot be looked into is used instead."""
        getter = class_member(type(container), "__getitem__") if is_plain(key) else None
        try:
            if getter is dict.__getitem__:
                value, expression = dict.get(container, key, MISSING), "dict.get({0}, {1}, MISSING)"
            elif getter is np.ndarray.__getitem__ or (getter in _SEQUENCE_GETTERS and type(key) is int):
                value, expression = container[key], "{0}[{1}]"
            else:
                raise LookupError
        except (LookupError, TypeError):
            self.use(container)
            self.use(key)
            return UNKNOWN
        if self.is_known(container) and getter is np.ndarray.__getitem__ and type(value) is np.ndarray:
            self.guards.add("({0}.shape, {0}.dtype) == {1}", container, (container.shape, container.dtype))
            if value.base is None:  # a view is known by its base, and guarded if it is used; a copy is not
                self.use(container)
        elif self.is_known(container):
            self.guards.expect(self.know(value, self.name_of(container)), expression, container, key)
        return value

    def length(self, container: Any) -> None:
        if type(container) in (*CONTAINERS, np.ndarray) and self.is_known(container):
            self.guards.expect(len(container), "len({0})", container)
        else:
            self.use(container)

    # Using

    def use(self, thing: Any, may_refuse: bool = True) -> None:
        """Guard all that unfollowed code may read of an object. With `may_refuse`, refuse what cannot be guarded."""
        kind = type(thing)
        if kind in _SCALARS or is_a(thing, (Tensor, Backend)) or (id(thing), may_refuse) in self._visited:
            return
        if kind is MethodType:
            self.use(thing.__func__)
            self.use(thing.__self__, may_refuse)
        elif callable(thing) and native_base(kind) and not is_a(thing, (FunctionType, type, *WRAPPERS)):
            if may_refuse:
                self.use_native(thing)
        elif self.is_known(thing):
            self._visited.add((id(thing), may_refuse))
            self.know(thing, name := self.name_of(thing))
            if may_refuse:
                self._require_visible(thing)
            if id(thing) not in self._parts:
                self._parts[id(thing)] = self._guard_parts(thing, name)
            for part in self._parts[id(thing)]:
                self.use(self.know(part, name), may_refuse and kind is not MEMOIZED)
            if self._reads_any_attribute:
                self.all_attributes(thing)

    def _guard_parts(self, thing: Any, name: str) -> list[Any]:
        """Guard what is inside an object, and give those things."""
        if is_a(thing, np.ndarray):
            return [*self.guards.add_contents(thing, name), *namespace_of(thing).values()]
        if is_a(thing, WRAPPERS):
            if type(thing) is MEMOIZED and hasattr(thing.__wrapped__, "__code__"):
                self.memoized[thing.__wrapped__.__code__] = thing
            return [part for part in gc.get_referents(thing) if part is not type(thing)]
        if is_a(thing, CONTAINERS):
            return [*_changeable_classes(thing), *self.guards.add_contents(thing, name)]
        if any(map(is_ours, type(thing).__mro__)):
            return [*_changeable_classes(thing), *self._read_by_minigrad(thing)]
        return _changeable_classes(thing)

    def _read_by_minigrad(self, thing: Any) -> list[Any]:
        """The attributes that minigrad's own classes name, and the layers and variables that a module holds."""
        namespace, named, found = namespace_of(thing), names_in_our_code(type(thing)), []  # type: ignore[arg-type]
        if "__wrapped__" in namespace:
            return [namespace["__wrapped__"]]
        for name, value in list(namespace.items()):
            if name == "states" and name in named:  # an optimizer's buffers are assigned to, and never replaced
                for container in (value, *value):
                    self.know(container, name)
            elif name in named:
                found.append(self._instance_attribute(thing, name))
            elif is_a(thing, Module) and holds_parts(value):
                self.use(self._instance_attribute(thing, name), may_refuse=False)
        self.guards.add("len({0}) == {1}.count or {1}.gained_nothing()", namespace, Attributes(namespace, named))
        return found

    def use_native(self, function: Any) -> None:
        """A function, method or class that is not written in Python may be called."""
        name, owner = getattr(function, "__name__", type(function).__name__), getattr(function, "__self__", None)
        if name in CHANGING_METHODS and is_a(owner, (*CONTAINERS, np.ndarray)):
            self.write(owner)
        if not is_a(owner, type | ModuleType):
            self.use(owner)
        if name == "print":
            self.refuse("something is printed")
        if not is_repeatable(function):
            self.refuse(f"`{name}` is called, which may have an effect or a new result each time")
        if name in _READ_ANY_ATTRIBUTE:
            self.all_attributes(UNKNOWN)

    def _require_visible(self, thing: Any) -> None:
        kind, name = type(thing), self.name_of(thing)
        if is_a(thing, (*CONTAINERS, *WRAPPERS, np.ndarray, FunctionType, type, ModuleType, MethodType)):
            return
        if is_a(thing, random.Random) or kind.__module__.startswith("numpy.random"):
            self.refuse(f"a random generator, `{name}`, is used in place of mg.random")
        if hides_state(thing) and not is_ours(kind):
            what = "an iterator or a file" if hasattr(kind, "__next__") else f"of the type {kind.__name__}"
            self.refuse(f"`{name}` is {what}, in which changes cannot be seen")

    # Writing

    def write(self, target: Any, name: str = "") -> None:
        """The code is about to change this object."""
        if target is UNKNOWN and not name:
            self.refuse("Python state may change")
        if target is UNKNOWN or self.is_known(target):
            self.refuse(f"Python state changes: `{name or self.name_of(target)}`")

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        """This is a write, unless the value is there already or a property's setter, which is followed, takes it."""
        self.use(value)
        is_property = isinstance(class_member(type(owner), name), property)
        if is_property or alike(namespace_of(owner).get(name, MISSING), value):
            self.attribute(owner, name)
        else:
            self.write(owner, name)


def _changeable_classes(thing: Any) -> list[type]:
    return [cls for cls in (thing if is_a(thing, type) else type(thing)).__mro__ if not is_fixed(cls)]
