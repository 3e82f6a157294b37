"""Loads and stores of whole and partial vectors, through strided views."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from minigrad.backends import DType
from minigrad.compiler.codegen.ir import Code, Value, element_type, vector_type
from minigrad.compiler.program import MemoryBuffer, View

BYTE = np.dtype("uint8")


def _stored(dtype: DType) -> DType:
    """A truth value takes a byte in memory."""
    return BYTE if dtype.kind == "b" else dtype


def prefetch(code: Code, pointer: str, to_write: bool) -> None:
    """This is only a hint, and harmless at any address."""
    code.emit(code.call("void", "llvm.prefetch.p0", f"ptr {pointer}", f"i32 {to_write:d}", "i32 3", "i32 1"))


@dataclass(frozen=True)
class Address:
    """A pointer and a constant number of elements past it. For a view with no buffer, `base` is a number."""

    base: str
    offset: int
    dtype: DType | None

    def moved(self, code: Code, distance: Value | int) -> Address:
        if isinstance(distance, int):
            return Address(self.base, self.offset + distance, self.dtype)
        if self.dtype is None:
            return Address((Value(code, self.base, code.index, 1) + distance).name, self.offset, None)
        pointer = code.register(f"getelementptr inbounds {element_type(self.dtype)}, ptr {self.base}, {distance}")
        return Address(pointer, self.offset, self.dtype)

    def pointer(self, code: Code) -> str:
        return self.moved(code, code.constant(self.offset)).base if self.offset else self.base


class Cursor:
    """Where some views point at one index."""

    def __init__(self, code: Code, addresses: dict[View, Address]) -> None:
        self.code, self.addresses = code, addresses

    @classmethod
    def start(cls, code: Code, views: Iterable[View], pointers: Mapping[MemoryBuffer, str]) -> Cursor:
        def origin(view: View) -> Address:
            if view.buffer is None:
                return Address("0", view.offset, None)
            return Address(pointers[view.buffer], view.offset, _stored(view.buffer.dtype))

        return cls(code, {view: origin(view) for view in views})

    def moved(self, axis: int | None, steps: Value | int) -> Cursor:
        if axis is None or steps == 0:
            return self
        addresses = {}
        for view, address in self.addresses.items():
            stride = view.strides[axis]
            addresses[view] = address.moved(self.code, steps if stride == 1 else steps * stride) if stride else address
        return Cursor(self.code, addresses)


@dataclass(frozen=True)
class Lanes:
    """A vector along an axis of a kernel, of which the first `count` lanes are inside the array."""

    code: Code
    axis: int | None
    lanes: int
    count: int
    masks: bool

    def mask(self) -> Value:
        bits = ", ".join(["i1 true"] * self.count + ["i1 false"] * (self.lanes - self.count))
        return Value(self.code, f"<{bits}>", np.dtype("bool"), self.lanes)

    def stride(self, view: View) -> int:
        return 0 if self.axis is None else view.strides[self.axis]

    def load(self, view: View, address: Address, dtype: DType) -> Value:
        code, stride = self.code, self.stride(view)
        if view.buffer is None:
            first = (Value(code, address.base, code.index, 1) + address.offset).cast(dtype).splat(self.lanes)
            steps = ", ".join([str(code.constant(lane * stride, dtype)) for lane in range(self.lanes)])
            return first + Value(code, f"<{steps}>", dtype, self.lanes) if self.lanes > 1 else first
        if stride == 0:
            return self._read(address, 1).splat(self.lanes).cast(dtype)
        if stride != 1:
            return self.gather([address.moved(code, lane * stride) for lane in range(self.count)], dtype)
        if self.count == self.lanes or view.buffer.kind == "scratch":
            return self._read(address, self.lanes).cast(dtype)
        if self.count == 1:
            return self.gather([address], dtype)
        if not self.masks:
            filled_up = [*range(self.count), *[0] * (self.lanes - self.count)]
            return self._read(address, self.count).shuffle(filled_up).cast(dtype)
        zeros = code.constant(0, _stored(dtype), self.lanes)
        arguments = (f"ptr {address.pointer(code)}", str(self.mask()), str(zeros))
        call = code.call(zeros.type, f"llvm.masked.load.{zeros.suffix}.p0", *arguments)
        return code.value(call, zeros.dtype, self.lanes).cast(dtype)

    def gather(self, addresses: list[Address], dtype: DType) -> Value:
        vector = self._read(addresses[0], 1).splat(self.lanes)
        for lane, address in enumerate(addresses[1:], 1):
            element = self._read(address, 1)
            vector = self.code.value(f"insertelement {vector}, {element}, i32 {lane}", vector.dtype, self.lanes)
        return vector.cast(dtype)

    def store(self, view: View, address: Address, value: Value) -> None:
        code, stride, value = self.code, self.stride(view), value.cast(_stored(value.dtype))
        if self.lanes == 1 or (stride == 1 and (view.padded or self.count == self.lanes)):
            self._write(address, value)
        elif stride != 1:
            for lane in range(self.count):
                self._write(address.moved(code, lane * stride), value.shuffle([lane]))
        elif self.masks:
            arguments = (str(value), f"ptr {address.pointer(code)}", str(self.mask()))
            code.emit(code.call("void", f"llvm.masked.store.{value.suffix}.p0", *arguments))
        else:
            self._write(address, value.shuffle(range(self.count)))

    def _read(self, address: Address, lanes: int) -> Value:
        assert address.dtype is not None
        dtype, pointer = address.dtype, address.pointer(self.code)
        kind = vector_type(element_type(dtype), lanes)
        return self.code.value(f"load {kind}, ptr {pointer}, align {dtype.itemsize}", dtype, lanes)

    def _write(self, address: Address, value: Value) -> None:
        self.code.emit(f"store {value}, ptr {address.pointer(self.code)}, align {value.dtype.itemsize}")
