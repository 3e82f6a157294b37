"""Finding a model's parts: the modules, parameters and buffers that it holds, or that its code reaches.

Direct parts come first. They are in attributes, lists, tuples and dicts. The others are behind a function or an object,
which the walk enters only if the model's code mentions it. That keeps out a logger, a data set or a trainer.
"""

import dataclasses
import functools
from argparse import Namespace
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Iterator
from types import FunctionType, MappingProxyType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.variable import Variable
from minigrad.nn import reading
from minigrad.nn.fields import TRACES, fields_of
from minigrad.nn.reading import origin, user_classes

#: A dotted name; a value; and the attribute, if any, that code must mention for the walk to enter that value.
Entry: TypeAlias = tuple[str, Any, str | None]

UNORDERED = "<set>"  #: in the name of a part that is one of several in a set, where its place changes from run to run
MAPPINGS = (dict, UserDict, ChainMap, MappingProxyType)
SEQUENCES = (list, tuple, deque, UserList)
CONTAINERS = (*MAPPINGS, *SEQUENCES, set, frozenset)

_PLAIN = frozenset({NoneType, bool, int, float, complex, str, bytes, Tensor, np.float32, np.float64, np.int64})
_RECORDS = (SimpleNamespace, Namespace)
_READS_ANY_ATTRIBUTE = frozenset({"getattr", "vars", "asdict", "astuple", "attrgetter", "__dict__"})
_ANY = "any attribute"  # stands among the mentioned names once the code uses one of the above


class Composite:
    """An object that is made of parts. `Module` is the one kind."""


class Walk:
    """All that one model leads to. The model is a module, a function or any other callable.

    With `forward_only`, the attributes that only a module's other methods mention do not count as mentioned.
    """

    def __init__(self, model: Any, forward_only: bool = False) -> None:
        self.parts: dict[int, tuple[str, Any]] = {}  #: each module and variable with its first dotted name, by `id`
        self.holders: list[tuple[str, Any]] = []  #: the modules, functions and objects whose fields the model may read
        self._model, self._forward_only = model, forward_only
        self._seen: set[Any] = set()
        self._mentioned: set[str] = set()  # attribute names, in any of the code so far
        self._called = {"forward"}  # those in the code that `forward` can reach
        self._queue: deque[Entry] = deque()
        self._waiting: list[tuple[str, Any, str, set[str]]] = []  # each until its attribute is in that set of names

        if isinstance(model, Composite):
            self._take_direct_parts("", model)
        else:
            self._queue.append(("", model, None))
        self._direct_count = len(self.parts)
        while self._queue or (self._waiting and self._release()):
            self._visit(*self._queue.popleft())

    def of_kind(self, kind: type) -> list[tuple[str, Any]]:
        return [named for named in self.parts.values() if isinstance(named[1], kind)]

    def indirect(self) -> list[tuple[str, Any]]:
        return list(self.parts.values())[self._direct_count :]

    def reads(self, holder: Any, field: str) -> bool:
        """Whether the model's code may read this field of one of the `holders`."""
        if isinstance(holder, FunctionType | functools.partial) or reading.is_numerical(holder):
            return True
        reads_unnamed = _ANY in self._mentioned or field in reading.read_by_minigrad(type(holder))
        return field in self._mentioned or (reads_unnamed and not _is_foreign(holder))

    def _release(self) -> bool:
        """Queue each waiting value whose attribute has turned up in the code. Tells whether there was one."""
        waiting, self._waiting = self._waiting, []
        for name, value, attribute, names in waiting:
            if attribute in names or _ANY in names:
                self._queue.append((name, value, None))
            else:
                self._waiting.append((name, value, attribute, names))
        return bool(self._queue)

    def _take_direct_parts(self, name: str, root: Any) -> None:
        """Note a module or a variable, and the direct parts inside it. Whatever else it holds joins the queue."""
        for entry in _held_directly(name, root, self._seen):
            name, value, _ = entry
            if isinstance(value, Variable):
                self.parts[id(value)] = name, value
            elif isinstance(value, Composite):
                self.parts[id(value)] = name, value
                self.holders.append((name, value))
                if user_classes(type(value)):  # so it may have slots, class attributes and methods
                    self._queue += [entry for entry in _fields(name, value) if entry[2] not in vars(value)]
                    self._read_methods(name, type(value))
            elif not reading.is_plain_op(value):
                self._queue.append(entry)

    def _visit(self, name: str, value: Any, attribute: str | None) -> None:
        """Look at one value that is not a direct part."""
        if type(value) in _PLAIN or id(value) in self.parts or (id(value), attribute) in self._seen:
            return
        if isinstance(value, Variable) or (isinstance(value, Composite) and not self._holds_model(name, value)):
            return self._take_direct_parts(name, value)
        self._seen.add((id(value), attribute))
        if isinstance(value, CONTAINERS):
            self._queue += _members(name, value, attribute)
            if not user_classes(type(value)):  # else it may have fields and methods too
                return
        if attribute is None:
            return self._enter(name, value)
        self._waiting.append((name, value, attribute, self._mentioned))
        is_like_dict = isinstance(value, _RECORDS) or dataclasses.is_dataclass(type(value))
        if is_like_dict and not self._holds_model(name, fields_of(value)):
            self._queue += _fields(name, value)

    def _enter(self, name: str, value: Any) -> None:
        """Look inside a function or an object that the model's code can reach."""
        if isinstance(value, (FunctionType, functools.partial)):
            self._enter_function(name, value)
        elif isinstance(value, MethodType):
            self._queue += [(dotted(name, "self"), value.__self__, None), (name, value.__func__, None)]
        elif isinstance(value, np.ndarray):
            if value.dtype == object:
                self._queue += _members(name, value.flatten(), None)
        elif isinstance(value, ModuleType | type):
            if origin(value) == "user":
                self._enter_object(name, value)
        elif reading.wrapped_by(value) is not None and not user_classes(type(value)):
            self._queue.append((name, reading.wrapped_by(value), None))
        elif reading.is_numerical(value):
            self.holders.append((name, value))
            self._queue += [(field_name, held, None) for field_name, held, _ in _fields(name, value)]
        elif isinstance(value, (*_RECORDS, Composite)) or origin(type(value)) in ("user", "library"):
            self._enter_object(name, value)

    def _enter_function(self, name: str, function: Any) -> None:
        fields = fields_of(function)
        if isinstance(function, functools.partial):
            self.holders.append((name, function))
        elif origin(function) == "user":
            self.holders.append((name, function))
            found = reading.mentions(function.__code__)
            self._called |= found.attributes
            self._mentioned |= found.attributes
            if not _READS_ANY_ATTRIBUTE.isdisjoint((*found.globals, *found.attributes)):
                self._mentioned.add(_ANY)
            fields |= {field: value for field, value in vars(function).items() if field in found.attributes}
        self._queue += [(dotted(name, field), value, None) for field, value in fields.items()]

    def _enter_object(self, name: str, thing: Any) -> None:
        """Queue an object's fields. Of a trainer or another owner of the model, only what `forward` reads counts."""
        is_foreign = _is_foreign(thing)
        is_owner = thing is not self._model and not is_foreign and self._holds_model(name, fields_of(thing))
        names = self._called if is_owner or is_foreign else self._mentioned
        for field_name, value, field in _fields(name, thing):
            if not (is_owner and self._holds_model(name, value)):
                self._waiting.append((field_name, value, field, names))
        if not is_owner:
            self.holders.append((name, thing))
            self._read_methods(name, thing if isinstance(thing, type) else type(thing))

    def _read_methods(self, name: str, kind: type) -> None:
        """Enter each method that is called. In a module with no `forward`, any may be."""
        if kind in self._seen:
            return
        self._seen.add(kind)
        methods, is_module = reading.methods_of(user_classes(kind)), issubclass(kind, Composite)
        calls_all = is_module and not any(field in ("forward", "__call__") for field, _ in methods)
        for field, function in methods:
            if calls_all or field.startswith("__"):
                self._queue.append((dotted(name, field), function, None))
            else:
                self._waiting.append((dotted(name, field), function, field, self._called))
                if is_module and not self._forward_only:
                    self._mentioned |= reading.mentions(function.__code__).attributes

    def _holds_model(self, name: str, value: Any) -> bool:
        """Whether the model, or a module on the way to `name`, is this value or is held directly by it."""
        return any(
            held is self._model or (id(held) in self.parts and name.startswith(self.parts[id(held)][0] + "."))
            for _, held, _ in _held_directly(name, value, set())
        )


def _held_directly(name: str, root: Any, seen: set[Any]) -> Iterator[Entry]:
    """The root and all in its modules, lists, tuples and dicts, depth first. Modules and variables come once."""
    stack: list[Entry] = [(name, root, None)]
    while stack:
        name, value, attribute = entry = stack.pop()
        if isinstance(value, (Variable, Composite)):
            if id(value) in seen:
                continue
            seen.add(id(value))
            yield entry
            if isinstance(value, Composite):
                known, prefix = reading.read_by_minigrad(type(value)), name and name + "."
                for field, held in reversed(vars(value).items()):
                    if type(held) not in _PLAIN and field != TRACES:
                        stack.append((prefix + field, held, None if field in known else field))
        elif not isinstance(value, (list, tuple, dict)):
            yield entry
        elif (id(value), attribute) not in seen:
            seen.add((id(value), attribute))
            stack += _members(name, value, attribute)[::-1]


def _members(name: str, container: Any, attribute: str | None) -> list[Entry]:
    is_mapping = type(container) is not list and isinstance(container, MAPPINGS)
    if _PLAIN.issuperset(map(type, container.values() if is_mapping else container)):  # quick for a list of numbers
        return []
    if isinstance(container, (set, frozenset)) and len(container) > 1:
        name = dotted(name, UNORDERED)
    members = container.items() if is_mapping else enumerate(container)
    return [(dotted(name, key), value, attribute) for key, value in members if type(value) not in _PLAIN]


def _fields(name: str, thing: Any) -> list[tuple[str, Any, str]]:
    return [
        (dotted(name, field), value, field) for field, value in fields_of(thing).items() if type(value) not in _PLAIN
    ]


def _is_foreign(thing: Any) -> bool:
    """Whether this is a Python module, a class or a library's object. Only the fields that code names count there."""
    return isinstance(thing, ModuleType | type) or origin(type(thing)) == "library"


def dotted(name: str, key: Any) -> str:
    return f"{name}.{key}" if name else str(key)
