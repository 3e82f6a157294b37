"""The named values that a function or an object holds, and how to replace one."""

import functools
import inspect
from contextlib import suppress
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from minigrad.nn.reading import function_in, mentions, origin, user_classes


def fields_of(holder: Any) -> dict[str, Any]:
    """A function's closure, defaults and globals; or an object's attributes, slots and class attributes."""
    if isinstance(holder, FunctionType):
        return _function_fields(holder)
    if isinstance(holder, functools.partial):
        return {"func": holder.func, "args": holder.args, "keywords": holder.keywords}
    if isinstance(holder, ModuleType):
        return dict(vars(holder))
    fields = {}
    is_class = isinstance(holder, type)
    for base in reversed(user_classes(holder if is_class else type(holder))):
        for name, member in vars(base).items():
            if isinstance(member, MemberDescriptorType):
                with suppress(AttributeError, TypeError):  # the slot is empty, or there is no instance
                    fields[name] = member.__get__(holder)
            elif not name.startswith("__") and function_in(member) is None:
                fields[name] = member
    if not is_class:
        with suppress(AttributeError):  # unlike `getattr`, this runs no `__getattr__` of the user's
            fields |= object.__getattribute__(holder, "__dict__")
    fields.pop("_traces", None)  # compiled code is no part of an object
    return fields


def methods_of(kind: type) -> list[tuple[str, FunctionType]]:
    """The methods and properties that the user wrote, those that are overridden included."""
    members = [(name, function_in(member)) for base in user_classes(kind) for name, member in vars(base).items()]
    return [(name, function) for name, function in members if function is not None]


def _function_fields(function: FunctionType) -> dict[str, Any]:
    fields = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name != "__class__":
            with suppress(ValueError):  # the variable has no value yet
                fields[name] = cell.cell_contents
    if origin(function) == "user":
        fields |= _defaults(function) | (function.__kwdefaults__ or {})
        for name in mentions(function.__code__).globals:
            if name in function.__globals__:
                fields.setdefault(name, function.__globals__[name])
    return fields


def _defaults(function: FunctionType) -> dict[str, Any]:
    code, values = function.__code__, function.__defaults__ or ()
    return dict(zip(code.co_varnames[code.co_argcount - len(values) : code.co_argcount], values, strict=False))


def is_global(holder: Any, name: str) -> bool:
    """Whether this field belongs to the whole program."""
    if isinstance(holder, FunctionType):
        code = holder.__code__
        return name not in (*code.co_freevars, *code.co_varnames, *code.co_cellvars)
    return inspect.ismodule(holder) or inspect.isclass(holder)


def set_field(holder: Any, name: str, value: Any) -> None:
    """Replace one of `fields_of(holder)`. A class attribute is set on the instance alone, where it can be."""
    if isinstance(holder, FunctionType):
        _set_function_field(holder, name, value)
    elif isinstance(holder, functools.partial):
        fields = fields_of(holder) | {name: value}
        holder.__setstate__((*fields.values(), vars(holder)))  # type: ignore[attr-defined]
    else:
        try:
            setattr(holder, name, value)
        except AttributeError:  # a frozen dataclass, or an object with slots and a class attribute
            has_room = hasattr(holder, "__dict__") or inspect.ismemberdescriptor(getattr(type(holder), name, None))
            if has_room:
                object.__setattr__(holder, name, value)
            else:
                setattr(type(holder), name, value)


def _set_function_field(function: FunctionType, name: str, value: Any) -> None:
    if is_global(function, name):
        function.__globals__[name] = value
    elif function.__closure__ and name in function.__code__.co_freevars:
        function.__closure__[function.__code__.co_freevars.index(name)].cell_contents = value
    elif name in _defaults(function):
        function.__defaults__ = tuple((_defaults(function) | {name: value}).values())
    else:
        function.__kwdefaults__ = (function.__kwdefaults__ or {}) | {name: value}
