"""LLVM IR as text, written with Python operators. Text is many times quicker to make than llvmlite's objects."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigrad.backends import DType
from minigrad.ir.types import BOOL, INT64


def element_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _operator(floats: str, signed: str, unsigned: str = "", reflected: bool = False) -> Callable[[Value, Any], Value]:
    """A Python operator that picks its instruction by the kind of dtype."""
    instructions = {"f": floats, "i": signed, "u": unsigned or signed, "b": unsigned or signed}

    def operator(self: Value, other: Any) -> Value:
        a, b = (self.like(other), self) if reflected else (self, self.like(other))
        instruction = instructions[self.dtype.kind]
        return self.code.value(f"{instruction} {a}, {b.name}", BOOL if "cmp" in instruction else a.dtype, a.lanes)

    return operator


class Value:
    """A register or constant: `lanes` elements of one dtype. Using an operator on it writes an instruction."""

    __slots__ = ("code", "dtype", "lanes", "name", "type")

    def __init__(self, code: Code, name: str, dtype: DType, lanes: int) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes
        self.type = vector_type(element_type(dtype), lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def suffix(self) -> str:
        """The type as the names of intrinsics spell it."""
        element = f"{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def like(self, other: Any) -> Value:
        """A number as a constant of this value's type. A value is left as it is."""
        return other if isinstance(other, Value) else self.code.constant(other, self.dtype, self.lanes)

    __add__ = __radd__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __rsub__ = _operator("fsub", "sub", reflected=True)
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv", "sdiv", "udiv")  # integers round towards zero
    __rtruediv__ = _operator("fdiv", "sdiv", "udiv", reflected=True)
    __mod__ = _operator("", "srem", "urem")
    __and__ = _operator("", "and")
    __or__ = _operator("", "or")
    __xor__ = _operator("", "xor")
    __lshift__ = _operator("", "shl")
    __rshift__ = _operator("", "ashr", "lshr")
    __lt__ = _operator("fcmp olt", "icmp slt", "icmp ult")
    __le__ = _operator("fcmp ole", "icmp sle", "icmp ule")
    __gt__ = _operator("fcmp ogt", "icmp sgt", "icmp ugt")
    __ge__ = _operator("fcmp oge", "icmp sge", "icmp uge")
    equals = _operator("fcmp oeq", "icmp eq")
    differs = _operator("fcmp une", "icmp ne")  # true for NaN

    def __neg__(self) -> Value:
        return self.code.value(f"fneg {self}", self.dtype, self.lanes) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def divmod(self, divisor: int) -> tuple[Value, Value]:
        """The quotient and the remainder of a value that is not negative."""
        quotient = self.code.value(f"udiv {self}, {divisor}", self.dtype, self.lanes)
        return quotient, self - quotient * divisor

    def select(self, a: Any, b: Any) -> Value:
        """`a` in the lanes where this truth value holds, else `b`. One of them may be a number."""
        a, b = (a, a.like(b)) if isinstance(a, Value) else (b.like(a), b)
        return self.code.value(f"select {self}, {a}, {b}", a.dtype, a.lanes)

    def any(self) -> Value:
        """Whether this truth value holds in some lane."""
        if self.lanes == 1:
            return self
        return self.code.value(self.code.call("i1", f"llvm.vector.reduce.or.v{self.lanes}i1", str(self)), BOOL)

    def intrinsic(self, name: str, *others: Any) -> Value:
        """An LLVM intrinsic whose operands and result have this value's type, such as fabs, rint or smin."""
        function = f"llvm.{name}.{self.suffix}"
        call = self.code.call(self.type, function, *(str(self.like(x)) for x in (self, *others)))
        return self.code.value(call, self.dtype, self.lanes)

    def multiply_add(self, factor: Any, term: Any) -> Value:
        """`self * factor + term`, with one rounding where the target can and two where it cannot."""
        return self.intrinsic("fmuladd", factor, term) if self.dtype.kind == "f" else self * factor + term

    def view(self, dtype: Any) -> Value:
        """The same bits as another dtype of the same size."""
        return self._convert("bitcast", np.dtype(dtype))

    def cast(self, dtype: Any) -> Value:
        """The nearest value in another dtype. A float that no integer can hold gives an arbitrary one."""
        old, new = self.dtype, np.dtype(dtype)
        if old == new:
            return self
        if new.kind == "b":
            return self.differs(0)
        if old.kind == new.kind == "f":
            return self._convert("fpext" if new.itemsize > old.itemsize else "fptrunc", new)
        if new.kind == "f":
            return self._convert("sitofp" if old.kind == "i" else "uitofp", new)
        if old.kind == "f":
            converted = self._convert("fptosi" if new.kind == "i" else "fptoui", new)
            return self.code.value(f"freeze {converted}", new, self.lanes)
        if old.kind == "b" or new.itemsize > old.itemsize:
            return self._convert("sext" if old.kind == "i" else "zext", new)
        return self._convert("trunc" if new.itemsize < old.itemsize else "bitcast", new)

    def _convert(self, instruction: str, dtype: DType) -> Value:
        target = vector_type(element_type(dtype), self.lanes)
        return self.code.value(f"{instruction} {self} to {target}", dtype, self.lanes)

    def shuffle(self, picks: Sequence[int], other: Value | None = None) -> Value:
        """Chosen lanes of this vector; those from `lanes` on are lanes of `other`."""
        if len(picks) == 1:
            return self.code.value(f"extractelement {self}, i32 {picks[0]}", self.dtype, 1)
        order = f"<{len(picks)} x i32> <{', '.join([f'i32 {pick}' for pick in picks])}>"
        return self.code.value(f"shufflevector {self}, {other or self}, {order}", self.dtype, len(picks))

    def splat(self, lanes: int) -> Value:
        """This scalar in every lane."""
        if lanes == 1:
            return self
        vector = vector_type(self.type, lanes)
        first = self.code.value(f"insertelement {vector} poison, {self}, i32 0", self.dtype, lanes)
        return self.code.value(f"shufflevector {first}, {first}, <{lanes} x i32> zeroinitializer", self.dtype, lanes)


class OpenLoop:
    """A loop that is being written. Set `carried` to the next values before its body ends."""

    def __init__(self, index: Value, carried: list[Value]) -> None:
        self.index, self.carried = index, carried
        self.stop: Value | None = None  #: if set, a truth value that ends the loop early


class Code:
    """The body of one function, and the declarations that it needs."""

    def __init__(self, index: DType = INT64) -> None:
        self.index = index  #: the dtype of loop indices and offsets
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.block = "entry"
        self.count = 0

    def fresh(self) -> str:
        self.count += 1
        return f"v{self.count}"

    def emit(self, instruction: str) -> None:
        self.lines.append(instruction)

    def register(self, instruction: str) -> str:
        name = "%" + self.fresh()
        self.lines.append(f"{name} = {instruction}")
        return name

    def value(self, instruction: str, dtype: DType, lanes: int = 1) -> Value:
        return Value(self, self.register(instruction), dtype, lanes)

    def constant(self, number: Any, dtype: DType | None = None, lanes: int = 1) -> Value:
        dtype = self.index if dtype is None else dtype
        if dtype.kind == "f":  # LLVM takes the bits of a double, which must be exact in the dtype
            text = "0x" + struct.pack(">d", float(dtype.type(number))).hex()
        else:
            text = ("true" if number else "false") if dtype.kind == "b" else str(int(number))
        return Value(self, text if lanes == 1 else f"splat ({element_type(dtype)} {text})", dtype, lanes)

    def call(self, returns: str, function: str, *arguments: str) -> str:
        """The text of a call to an outside function. Each argument is a type and a value."""
        types = [a[: a.index(">") + 1] if a[0] == "<" else a.partition(" ")[0] for a in arguments]
        self.declarations.add(f"declare {returns} @{function}({', '.join(types)})")
        return f"call {returns} @{function}({', '.join(arguments)})"

    def allocate(self, size: int, alignment: int) -> str:
        """A pointer to some bytes of the stack."""
        name = "%" + self.fresh()
        self.allocations.append(f"{name} = alloca [{size} x i8], align {alignment}")
        return name

    def start(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block

    @contextmanager
    def loop(self, start: Any, stop: Any, step: Any = 1, carried: Sequence[Value] = ()) -> Iterator[OpenLoop]:
        """A loop that runs at least once. A constant range of one step makes no loop at all."""
        first = start if isinstance(start, Value) else self.constant(start)
        if all(isinstance(bound, int) for bound in (start, stop, step)) and start + step >= stop:
            yield OpenLoop(first, list(carried))
            return
        before, body, after = self.block, self.fresh(), self.fresh()
        self.emit(f"br label %{body}")
        self.start(body)
        phis = [Value(self, "%" + self.fresh(), x.dtype, x.lanes) for x in (first, *carried)]
        top = len(self.lines)
        loop = OpenLoop(phis[0], phis[1:])
        yield loop
        following = loop.index + step
        more = following < stop if loop.stop is None else (following < stop) & ~loop.stop
        self.emit(f"br {more}, label %{body}, label %{after}")
        self.lines[top:top] = [
            f"{phi.name} = phi {phi.type} [{initial.name}, %{before}], [{last.name}, %{self.block}]"
            for phi, initial, last in zip(phis, (first, *carried), (following, *loop.carried), strict=True)
        ]
        self.start(after)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Instructions that run only if a scalar truth value holds."""
        body, after = self.fresh(), self.fresh()
        self.emit(f"br {condition}, label %{body}, label %{after}")
        self.start(body)
        yield
        self.emit(f"br label %{after}")
        self.start(after)

    def return_if(self, condition: Value, result: str = "void") -> None:
        with self.when(condition):
            self.emit(f"ret {result}")
            self.start(self.fresh())

    def rarely(self, mask: Value, usual: Value, unusual: Callable[[], Value]) -> Value:
        """`mask.select(unusual(), usual)`, with the work of `unusual` skipped unless some lane needs it."""
        before = self.block
        with self.when(mask.any()):
            mixed, last = mask.select(unusual(), usual), self.block
        merged = f"phi {usual.type} [{usual.name}, %{before}], [{mixed.name}, %{last}]"
        return self.value(merged, usual.dtype, usual.lanes)

    @property
    def body(self) -> str:
        return "\n".join(["entry:", *self.allocations, *self.lines])

    def function(self, header: str) -> str:
        return f"define {header} {{\n{self.body}\n}}"
