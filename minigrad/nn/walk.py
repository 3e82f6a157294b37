"""Finding a model's parts: the modules, parameters and buffers that it holds, or that its code reaches.

Direct parts come first. They are in attributes, lists, tuples and dicts. The others are behind a function or an object,
which the walk enters only if the model's code mentions it. That keeps out a logger, a data set or a trainer.
"""

import dataclasses
import functools
from argparse import Namespace
from collections import ChainMap, UserDict, UserList, defaultdict, deque
from collections.abc import Iterable
from types import FunctionType, MappingProxyType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.variable import Variable
from minigrad.nn.fields import fields_of, methods_of
from minigrad.nn.reading import HOUSEKEEPING, mentions, origin, read_by_minigrad, user_classes, wrapped_by

UNORDERED = "<set>"  #: in the name of a part that is one of several in a set, where its place changes from run to run
MAPPINGS = (dict, UserDict, ChainMap, MappingProxyType)
SEQUENCES = (list, tuple, deque, UserList)

_PLAIN = frozenset({NoneType, bool, int, float, complex, str, bytes, Tensor, np.float32, np.float64, np.int64})
_RECORDS = (SimpleNamespace, Namespace)
_READS_ANY_ATTRIBUTE = frozenset({"getattr", "vars", "asdict", "astuple", "attrgetter", "__dict__"})


class Composite:
    """An object that is made of parts. `Module` is the one kind."""


class Walk:
    """All that one model leads to. The model is a module, a function or any other callable.

    With `forward_only`, what just the other methods of a module mention is left out.
    """

    def __init__(self, model: Any, forward_only: bool = False) -> None:
        self.parts: list[tuple[str, Any]] = []  #: each module and variable once, under its first dotted name
        self.holders: list[tuple[str, Any]] = []  #: the modules, functions and objects whose fields the model may read
        self._model, self._forward_only = model, forward_only
        self._seen: set[tuple[int, str | None]] = set()
        self._modules: dict[str, Any] = {}
        self._mentioned: set[str] = set()  # attribute names, in any of the code so far
        self._called: set[str] = set()  # those in the code that `forward` can reach
        self._reads_any = False
        # Each entry is a name, a value, and the attribute that code must mention for the walk to enter that value.
        self._queue: deque[tuple[str, Any, str | None]] = deque()
        self._until_mentioned: dict[str, list[tuple[str, Any, None]]] = defaultdict(list)
        self._until_called: dict[str, list[tuple[str, Any, None]]] = defaultdict(list)

        if isinstance(model, Composite):
            self._descend("", model)
        else:
            self._queue.append(("", model, None))
        self.direct_count = len(self.parts)
        while self._queue:
            self._visit(*self._queue.popleft())

    def of_kind(self, kind: type) -> list[tuple[str, Any]]:
        return [(name, part) for name, part in self.parts if isinstance(part, kind)]

    def indirect(self) -> list[tuple[str, Any]]:
        return self.parts[self.direct_count :]

    def reads(self, holder: Any, field: str) -> bool:
        """Whether the model's code may read this field of one of the `holders`."""
        if isinstance(holder, FunctionType | functools.partial) or field in self._mentioned:
            return True
        if _is_foreign(holder):
            return False
        return self._reads_any or field in read_by_minigrad(type(holder))

    def _is_new(self, value: Any, attribute: str | None = None) -> bool:
        key = id(value), attribute
        if key in self._seen:
            return False
        self._seen.add(key)
        return True

    def _descend(self, name: str, module: Any) -> None:
        """Take a module and its direct parts, depth first. Whatever else it holds joins the queue."""
        stack: list[tuple[str, Any, str | None]] = [(name, module, None)]
        while stack:
            name, value, attribute = entry = stack.pop()
            if isinstance(value, Variable):
                if self._is_new(value):
                    self.parts.append((name, value))
            elif isinstance(value, Composite):
                if self._is_new(value):
                    stack += self._take_module(name, value)[::-1]
            elif isinstance(value, list | tuple | dict):
                if self._is_new(value, attribute):
                    stack += self._members(name, value, attribute)[::-1]
            else:
                self._queue.append(entry)

    def _take_module(self, name: str, module: Any) -> list[tuple[str, Any, str | None]]:
        """Note a module and read its class. Gives its attributes."""
        self.parts.append((name, module))
        self.holders.append((name, module))
        self._modules[name] = module
        kind, attributes = type(module), vars(module)
        if user_classes(kind):
            for field, value in fields_of(module).items():
                if field not in attributes and type(value) not in _PLAIN:  # a slot or a class attribute
                    self._queue.append((dotted(name, field), value, field))
            if self._is_new(kind, "methods"):
                self._read_module_class(name, kind)
        known = read_by_minigrad(kind)
        return [
            (dotted(name, field), value, None if field in known else field)
            for field, value in attributes.items()
            if type(value) not in _PLAIN and field != "_traces"
        ]

    def _read_module_class(self, name: str, kind: Any) -> None:
        methods = [(field, function) for field, function in methods_of(kind) if field not in HOUSEKEEPING]
        has_forward = any(field in ("forward", "__call__") for field, _ in methods)
        for field, function in methods:
            entry = dotted(name, field), function, None
            if not has_forward or field == "forward" or field.startswith("__") or field in self._called:
                self._queue.append(entry)
            else:
                self._until_called[field].append(entry)
                if not self._forward_only:
                    self._mention(mentions(function.__code__).attributes)

    def _members(self, name: str, container: Any, attribute: str | None) -> list[tuple[str, Any, str | None]]:
        values = container.values() if isinstance(container, MAPPINGS) else container
        if _PLAIN.issuperset(map(type, values)):  # a long list of numbers costs little
            return []
        members: Iterable[tuple[Any, Any]] = container.items() if values is not container else enumerate(values)
        if isinstance(container, set | frozenset) and len(container) > 1:
            name = dotted(name, UNORDERED)
        return [(dotted(name, key), value, attribute) for key, value in members if type(value) not in _PLAIN]

    def _visit(self, name: str, value: Any, attribute: str | None) -> None:
        """Look at one value that is not a direct part."""
        if isinstance(value, Variable | Composite):
            if (id(value), None) in self._seen:
                return
            if isinstance(value, Variable) or not self._leads_back(name, [value]):
                return self._descend(name, value)
        if type(value) in _PLAIN or not self._is_new(value, attribute):
            return
        if isinstance(value, (*MAPPINGS, *SEQUENCES, set, frozenset)):
            self._queue += self._members(name, value, attribute)
            if not user_classes(type(value)):  # else it may have fields and methods too
                return
        if attribute is None:
            self._enter(name, value)
        else:
            self._when_mentioned(attribute, name, value)
            if isinstance(value, _RECORDS) or dataclasses.is_dataclass(type(value)):  # these are like dicts
                fields = fields_of(value)
                if not self._leads_back(name, fields.values()):
                    self._queue += [(dotted(name, field), part, field) for field, part in fields.items()]

    def _enter(self, name: str, value: Any) -> None:
        """Look inside a function or an object that the model's code can reach."""
        if isinstance(value, MethodType):
            self._queue += [(dotted(name, "self"), value.__self__, None), (name, value.__func__, None)]
        elif isinstance(value, FunctionType | functools.partial):
            self._enter_function(name, value)
        elif isinstance(value, np.ndarray):
            if value.dtype == object:
                self._queue += self._members(name, list(value.flat), None)
        elif isinstance(value, ModuleType | type):
            if origin(value) == "user":
                self._enter_object(name, value)
        elif wrapped_by(value) is not None and not user_classes(type(value)):
            self._queue.append((name, wrapped_by(value), None))
        elif isinstance(value, (*_RECORDS, Composite)) or origin(type(value)) in ("user", "library"):
            self._enter_object(name, value)

    def _enter_function(self, name: str, function: Any) -> None:
        if isinstance(function, functools.partial):
            self.holders.append((name, function))
        elif origin(function) == "user":
            self.holders.append((name, function))
            found = mentions(function.__code__)
            self._call(found.attributes)
            if not _READS_ANY_ATTRIBUTE.isdisjoint((*found.globals, *found.attributes)):
                self._reads_any = True
                self._release(list(self._until_mentioned))
            for field, value in vars(function).items():
                if field in found.attributes:
                    self._queue.append((dotted(name, field), value, None))
        self._queue += [(dotted(name, field), value, None) for field, value in fields_of(function).items()]

    def _enter_object(self, name: str, thing: Any) -> None:
        fields = fields_of(thing)
        # A trainer or a parent module holds the model. It is no part, but the model may use a part of it.
        holds_model = thing is not self._model and not _is_foreign(thing) and self._leads_back(name, fields.values())
        for field, value in fields.items():
            if type(value) in _PLAIN or (holds_model and self._leads_back(name, [value])):
                continue
            if holds_model or _is_foreign(thing):
                self._when_called(field, dotted(name, field), value)
            else:
                self._when_mentioned(field, dotted(name, field), value)
        if not holds_model:
            self.holders.append((name, thing))
            for field, function in methods_of(thing if isinstance(thing, type) else type(thing)):
                if field.startswith("__") and field not in HOUSEKEEPING:
                    self._queue.append((dotted(name, field), function, None))
                else:
                    self._when_called(field, dotted(name, field), function)

    def _leads_back(self, name: str, values: Iterable[Any]) -> bool:
        """Whether the model, or a module on the way to `name`, is one of these values or a direct part of one."""
        owners = {id(self._model)}
        while name := name.rpartition(".")[0]:
            if name in self._modules:
                owners.add(id(self._modules[name]))
        stack, seen = list(values), set()
        while stack:
            value = stack.pop()
            if id(value) in owners:
                return True
            if isinstance(value, Composite | list | tuple | dict) and id(value) not in seen:
                seen.add(id(value))
                inner = vars(value) if isinstance(value, Composite) else value
                stack += inner.values() if isinstance(inner, dict) else inner
        return False

    def _when_mentioned(self, attribute: str, name: str, value: Any) -> None:
        is_open = self._reads_any or attribute in self._mentioned
        (self._queue if is_open else self._until_mentioned[attribute]).append((name, value, None))

    def _when_called(self, attribute: str, name: str, value: Any) -> None:
        (self._queue if attribute in self._called else self._until_called[attribute]).append((name, value, None))

    def _mention(self, attributes: frozenset[str]) -> None:
        self._mentioned |= attributes
        self._release(sorted(attributes & self._until_mentioned.keys()))

    def _release(self, attributes: list[str]) -> None:
        for attribute in attributes:
            self._queue += self._until_mentioned.pop(attribute)

    def _call(self, attributes: frozenset[str]) -> None:
        self._mention(attributes)
        self._called |= attributes
        for attribute in sorted(attributes & self._until_called.keys()):
            self._queue += self._until_called.pop(attribute)


def _is_foreign(thing: Any) -> bool:
    """Whether this is a namespace or a library's object. Of those, only fields that are spelled out are read."""
    return isinstance(thing, ModuleType | type) or origin(type(thing)) == "library"


def dotted(name: str, key: Any) -> str:
    return f"{name}.{key}" if name else str(key)
