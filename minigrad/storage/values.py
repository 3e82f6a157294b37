"""Plain Python and NumPy values as JSON and arrays, and back.

None, a truth value, a number or a text is itself in JSON. Anything else is a pair: its kind, and its content.
"""

import copy
import datetime
import enum
import functools
import inspect
import json
import numbers
import zlib
from collections import UserList, defaultdict, deque
from collections.abc import Mapping
from types import BuiltinFunctionType, FunctionType, MethodType, NoneType
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from minigrad.autodiff import Tensor, tensor
from minigrad.autodiff.trees import refilled
from minigrad.nn import Module
from minigrad.nn.fields import fields_of
from minigrad.nn.reading import is_numerical, origin, wrapped_by
from minigrad.nn.walk import CONTAINERS, MAPPINGS, SEQUENCES

PREFIXES = TENSOR, ARRAY = "tensor/", "array/"
OTHER = ["other", None]  #: a layer, a logger, or anything else that is no plain value
MAX_DEPTH = 20  # a container that lies deeper is not taken for a setting

_JSON = (NoneType, bool, int, float, str)
_COMPARED = (numbers.Number, bytes, slice, range, np.dtype, datetime.date, datetime.timedelta)
_FUNCTIONS = (FunctionType, BuiltinFunctionType, np.ufunc, type)


class Differs(ValueError):
    """The model has another value than the file, and the file's cannot take its place."""


def encode(value: Any, name: str, arrays: dict[str, np.ndarray], within: tuple[int, ...] = ()) -> Any:
    """JSON for a value. Its arrays are added to `arrays`, under names that start with `name`."""
    if type(value) in _JSON:
        return value
    if isinstance(value, Tensor | Module):
        return ["tensor", _store(TENSOR + name, value.numpy(), arrays)] if type(value) is Tensor else OTHER
    if isinstance(value, enum.Enum):
        return ["enum", value.name]
    if type(value) is complex:
        return ["complex", [value.real, value.imag]]
    if isinstance(value, CONTAINERS):
        too_deep = id(value) in within or len(within) > MAX_DEPTH
        return OTHER if too_deep else _encode_container(value, name, arrays, (*within, id(value)))
    if isinstance(value, np.generic):
        return ["scalar", _store(ARRAY + name, np.asarray(value), arrays)]
    if type(value) is np.ndarray:
        stored = _store(ARRAY + name, value, arrays)
        return ["array", stored] if stored else OTHER
    if hasattr(type(value), "__array__") and origin(type(value)) == "library":
        cells = np.asarray(value)
        return ["table", [_checksum(value), None if cells.dtype.hasobject else _store(ARRAY + name, cells, arrays)]]
    if isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, np.ndarray):
        return ["compared", f"{value.__name__} of an array with the checksum {_checksum(value.__self__)}"]
    if isinstance(value, _COMPARED):
        return ["compared", str(value)]
    if isinstance(value, _FUNCTIONS) and (not isinstance(value, FunctionType | type) or origin(value) != "user"):
        return ["compared", value.__name__]
    if isinstance(value, (*_FUNCTIONS, MethodType, functools.partial)):
        return ["compared", "a function of your own"]
    is_native = is_numerical(value) and not fields_of(value)  # as the nodes of a decision tree are
    if is_native and (held := inspect.getmembers(value, lambda member: hasattr(member, "strides"))):
        return ["compared", f"a {type(value).__name__} with the checksums {[_checksum(x) for _, x in held]}"]
    return OTHER if wrapped_by(value) is None else encode(wrapped_by(value), name, arrays, within)


def _encode_container(container: Any, name: str, arrays: dict[str, np.ndarray], within: tuple[int, ...]) -> Any:
    def encoded(key: Any, member: Any) -> Any:
        return encode(member, f"{name}.{key}", arrays, within)

    if isinstance(container, MAPPINGS):
        pairs = [[encoded("key", key), encoded(key, member)] for key, member in container.items()]
        kind, content, members = "dict", pairs, [member for _, member in pairs]
    else:
        kind = "set" if isinstance(container, set | frozenset) else "tuple" if isinstance(container, tuple) else "list"
        in_order = sorted(container, key=repr) if kind == "set" else container
        content = members = [encoded(place, member) for place, member in enumerate(in_order)]
    return OTHER if members and all(member == OTHER for member in members) else [kind, content]


def _checksum(table: Any) -> int:
    """Of the cells of a table or an array, with its labels or its mask."""
    if type(table).__module__.startswith("pandas"):
        from pandas import DataFrame, util

        frame = DataFrame(table).apply(lambda column: column.astype(str) if column.dtype == object else column)
        parts = [util.hash_pandas_object(part, categorize=False) for part in (frame, frame.columns)]
    else:
        parts = [table, np.ma.getmask(table)]
    return zlib.crc32(b"".join(x.tobytes() for x in map(np.asarray, parts) if not x.dtype.hasobject))


def _store(name: str, array: np.ndarray, arrays: dict[str, np.ndarray]) -> dict[str, Any] | None:
    """Add an array to `arrays`, and describe it. An array of objects that are not plain gives None."""
    if array.dtype.hasobject:
        if not all(type(cell) in _JSON for cell in array.flat):
            return None
        return {"json": _store(name, np.frombuffer(json.dumps(array.tolist()).encode(), np.uint8), arrays)}
    while name in arrays:
        name += "'"
    array = np.array(array, array.dtype.newbyteorder("="), order="C")
    if array.dtype.char in "?bBhHiIlLqQfd":
        arrays[name] = array
        return {"name": name}
    arrays[name] = array.reshape(-1).view(np.uint8)  # no tensor has this dtype, so it goes as bytes
    return {"name": name, "dtype": dtype_to_descr(array.dtype), "shape": array.shape}


def is_same(a: Any, b: Any) -> bool:
    """Whether two values would be saved alike, to the last bit."""

    def saved(value: Any) -> tuple[str, list[Any]]:
        arrays: dict[str, np.ndarray] = {}
        return json.dumps(encode(value, "", arrays)), [(x.dtype, x.shape, x.tobytes()) for x in arrays.values()]

    return saved(a) == saved(b)


class Decoder:
    """Makes values from a file's JSON and arrays. A new tensor goes to `device`."""

    def __init__(self, arrays: Mapping[str, np.ndarray], device: str | None) -> None:
        self.arrays, self.device = arrays, device

    def decode(self, node: Any, present: Any = None) -> Any:
        """The saved value. What no file can hold, such as a layer, is taken from its place in the `present` value."""
        match node:
            case ["other", _]:
                return present
            case ["compared" | "enum", _] if encode(present, "", {}) == node:
                return present
            case ["enum", name] if isinstance(present, enum.Enum) and name in type(present).__members__:
                return type(present)[name]
            case ["compared" | "enum", text]:
                raise Differs(text)
            case ["table", [_, stored]] if present is None or type(present) is np.ndarray:
                return present if stored is None else self._array(stored)
            case ["table", [checksum, _]]:
                if hasattr(present, "__array__") and _checksum(present) == checksum:
                    return present
                raise Differs("a table of other cells or labels (hold it as a NumPy array, which can be loaded)")
            case ["dict", pairs] if isinstance(present, MAPPINGS):
                return self._dict(pairs, present)
            case ["list" | "tuple", members] if isinstance(present, SEQUENCES) and len(members) == len(present):
                return _of_same_type(present, list(map(self.decode, members, present)))
        if not _holds_objects(present):
            return self._new(node, present)
        if node in (None, ["list", []]):  # such as a logger that only this program has
            return present
        raise Differs("a plain value" if type(node) is list else repr(node))

    def _new(self, node: Any, present: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case ["tensor", stored]:
                return tensor(self._array(stored), device=present.device if type(present) is Tensor else self.device)
            case ["array", stored]:
                return self._array(stored)
            case ["scalar", stored]:
                return self._array(stored)[()]
            case ["complex", [real, imaginary]]:
                return complex(real, imaginary)
            case ["list", members] if OTHER not in members:
                values = list(map(self.decode, members))
                return _of_same_type(present, values) if isinstance(present, deque | UserList | list) else values
            case ["tuple" | "set" as kind, members] if OTHER not in members:
                make: Any = tuple if kind == "tuple" else frozenset if isinstance(present, frozenset) else set
                return make(map(self.decode, members))
            case ["dict", pairs] if all(member != OTHER for _, member in pairs):
                return self._dict(pairs, {})
        raise Differs("a container of other things")

    def _dict(self, pairs: list[Any], present: Any) -> Any:
        """A mapping of the same type, with the saved members and then the objects that only `present` has."""
        try:
            keys = self.decode(["list", [key for key, _ in pairs]], list(present))
        except Differs:
            if any(isinstance(key, enum.Enum) for key in present):
                raise
            return present  # a cache, with keys such as dtypes that no file can hold
        result = {key: self.decode(node, present.get(key)) for key, (_, node) in zip(keys, pairs, strict=False)}
        result |= {key: member for key, member in present.items() if key not in result and _holds_objects(member)}
        if is_same(result, present):
            return present
        factory = [present.default_factory] if isinstance(present, defaultdict) else []
        return type(present)(*factory, result)

    def _array(self, stored: dict[str, Any]) -> np.ndarray:
        if "json" in stored:
            return np.array(json.loads(self._array(stored["json"]).tobytes()), object)
        array = self.arrays[stored["name"]]
        if "dtype" in stored:
            array = np.frombuffer(array, descr_to_dtype(stored["dtype"])).reshape(stored["shape"])
        return array.copy()


def _holds_objects(value: Any) -> bool:
    """Whether a value is, or contains, a layer or another object that a plain value must not replace."""
    if isinstance(value, (*MAPPINGS, *SEQUENCES)):
        return any(map(_holds_objects, value.values() if isinstance(value, MAPPINGS) else value))
    return encode(value, "", {}) == OTHER


def _of_same_type(sequence: Any, members: list[Any]) -> Any:
    if isinstance(sequence, tuple):
        return refilled(sequence, members)
    result = copy.copy(sequence)
    result.clear()
    result.extend(members)
    return result
