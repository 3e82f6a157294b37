"""The named values that a function or an object holds, and how to replace one."""

import functools
from contextlib import suppress
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from minigrad.nn.reading import function_in, mentions, origin, slots_of, user_classes

TRACES = "_traces"  #: the attribute that holds an object's compiled code, which is no field


def fields_of(holder: Any) -> dict[str, Any]:
    """A function's closure, defaults and globals; or an object's attributes, slots and class attributes."""
    if isinstance(holder, FunctionType):
        return _function_fields(holder)
    if isinstance(holder, functools.partial):
        return {"func": holder.func, "args": holder.args, "keywords": holder.keywords}
    if isinstance(holder, ModuleType):
        return dict(vars(holder))
    is_class = isinstance(holder, type)
    fields = {
        name: member
        for base in reversed(user_classes(holder if is_class else type(holder)))
        for name, member in vars(base).items()
        if not name.startswith("__") and not isinstance(member, MemberDescriptorType) and function_in(member) is None
    }
    if not is_class:
        for slot in slots_of(type(holder)):
            with suppress(AttributeError):  # the slot is empty
                fields[slot.__name__] = slot.__get__(holder)
        with suppress(AttributeError):  # unlike `getattr`, this runs no `__getattr__` of the user's
            fields |= object.__getattribute__(holder, "__dict__")
    fields.pop(TRACES, None)
    return fields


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
    return isinstance(holder, ModuleType | type)


def set_field(holder: Any, name: str, value: Any) -> None:
    """Replace one of `fields_of(holder)`. A class attribute is set on the instance alone, where it can be."""
    if isinstance(holder, functools.partial):
        fields = fields_of(holder) | {name: value}
        holder.__setstate__((*fields.values(), vars(holder)))  # type: ignore[attr-defined]
    elif not isinstance(holder, FunctionType):
        try:
            object.__setattr__(holder, name, value)  # unlike `setattr`, this works on a frozen dataclass
        except TypeError:  # a class, or an object with a native base
            setattr(holder, name, value)
        except AttributeError:  # a class attribute, and no slot for it
            setattr(type(holder), name, value)
    elif is_global(holder, name):
        holder.__globals__[name] = value
    elif holder.__closure__ and name in holder.__code__.co_freevars:
        holder.__closure__[holder.__code__.co_freevars.index(name)].cell_contents = value
    elif name in _defaults(holder):
        holder.__defaults__ = tuple((_defaults(holder) | {name: value}).values())
    else:
        holder.__kwdefaults__ = (holder.__kwdefaults__ or {}) | {name: value}
