"""The native control flow of every CPU program. It is compiled once; a program is data for it.

A *call* is four words: a function, its `data`, `first` and `last`. A *job* is three: an array of the addresses of a
program's buffers, a list of calls, and their number. A kernel's `data` lists its buffers' places among the addresses.
"""

import ctypes
import functools
import math
from collections.abc import Container, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from minigrad.backends import DType, Shape
from minigrad.compiler.codegen.ir import Code, Value
from minigrad.compiler.codegen.kernels import emit_kernel
from minigrad.compiler.codegen.loops import Pointers, emit_region
from minigrad.compiler.codegen.memory import prefetch
from minigrad.compiler.program import ALIGNMENT, Kernel, LoopRegion, Machine, MemoryBuffer, Phases
from minigrad.compiler.targets.cpu.native import Function, compile_functions, host
from minigrad.ir.types import INT64

DATA_FIELD = object.__basicsize__  # in NumPy's C ABI, an array's pointer to its data follows the object's header
FLUSH_TO_ZERO = 0x8000  # the bit of x86's MXCSR register

Call: TypeAlias = tuple[int, int, int, int]
Job: TypeAlias = tuple[int, int, int]


def address_of(array: np.ndarray) -> int:
    """The same as `array.ctypes.data`, in a tenth of the time."""
    return ctypes.c_int64.from_address(id(array) + DATA_FIELD).value


def aligned_empty(shape: Shape, dtype: DType) -> np.ndarray:
    """An array that starts a cache line."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -address_of(raw) % ALIGNMENT)


class Body(Code):
    """A function with the CPU target's signature."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = (Value(self, name, INT64, 1) for name in ("%first", "%last"))

    def at(self, pointer: str, index: Any) -> str:
        return self.register(f"getelementptr i64, ptr {pointer}, {self.first.like(index)}")

    def word(self, pointer: str, index: Any) -> Value:
        return self.value(f"load i64, ptr {self.at(pointer, index)}", INT64)

    def pointer(self, pointer: str, index: Any) -> str:
        return self.register(f"load ptr, ptr {self.at(pointer, index)}")

    def leave(self, result: Any = 0) -> None:
        self.emit(f"ret {self.first.like(result)}")
        self.start(self.fresh())

    def run_calls(self, addresses: str, calls: str, count: Value) -> Value:
        """Make the calls in turn, until one fails. There is at least one. Returns the last one's result."""
        with self.loop(0, count) as loop:
            call = self.at(calls, loop.index * 4)
            arguments = f"ptr {addresses}, ptr {self.pointer(call, 1)}, {self.word(call, 2)}, {self.word(call, 3)}"
            result = self.value(f"call i64 {self.pointer(call, 0)}({arguments})", INT64)
            loop.stop = result.differs(0)
        return result

    def closed(self) -> Code:
        self.emit("ret i64 0")
        return self


def kernel_body(kernel: Kernel, machine: Machine, shared: Container[MemoryBuffer | None] = ()) -> Code:
    """Runs the kernel's items from `first` up to `last`, or if it `goes_item_by_item`, just the first."""
    code = Body()
    pointers = {buffer: code.pointer("%addresses", code.word("%data", i)) for i, buffer in enumerate(kernel.buffers)}
    last = None if goes_item_by_item(kernel) else code.last
    emit_kernel(code, kernel, machine, pointers, code.first, last, shared)
    return code.closed()


def region_body(region: LoopRegion) -> Code:
    """Runs the region's items from `first` up to `last`, with a table of addresses of its own: its `inner_buffers`.

    The data is a list of calls and their number for each of the region's three parts, and then the usual places.
    """
    code, inner = Body(), inner_buffers(region)
    outside = {buffer: code.pointer("%addresses", code.word("%data", i)) for i, buffer in enumerate(region.buffers, 6)}
    table = code.allocate(8 * len(inner), 8)
    parts, written = iter(range(0, 6, 2)), dict.fromkeys(inner, "")

    def run(phases: Phases, pointers: Pointers) -> None:
        part = next(parts)
        for place, buffer in enumerate(inner):
            if written[buffer] != pointers[buffer]:
                written[buffer] = pointers[buffer]
                code.emit(f"store ptr {pointers[buffer]}, ptr {code.at(table, place)}")
        if phases:
            code.run_calls(table, code.pointer("%data", part), code.word("%data", part + 1))

    with code.loop(code.first, code.last) as items:
        back = (code.first - items.index) * (region.arena.bytes // region.items)
        if region.arena in outside:  # all items use the first one's part, which stays in the cache
            outside[region.arena] = code.register(f"getelementptr i8, ptr {outside[region.arena]}, {back}")
        emit_region(code, region, outside, items.index, run)
    return code.closed()


def inner_buffers(region: LoopRegion) -> list[MemoryBuffer]:
    return list(dict.fromkeys(buffer for task in region.tasks for buffer in task.buffers))


def goes_item_by_item(kernel: Kernel) -> bool:
    """Out of a loop over items, LLVM would hoist constants into the registers that a tile needs for its sums."""
    return kernel.kind == "reduce" and kernel.tile.rows > 1 and kernel.items > 1


def _each(code: Body) -> None:
    """Call a function for each item. The data is the function, then its own data."""
    with code.loop(code.first, code.last) as loop:
        arguments = f"ptr %addresses, ptr {code.at('%data', 1)}, {loop.index}, i64 0"
        code.register(f"call i64 {code.pointer('%data', 0)}({arguments})")


def _enter(code: Body) -> None:
    """The way in from Python, with one argument: [total, jobs, each job...]. It cycles through the jobs until it has
    run that total, and returns the number of the run that failed, counted from 1, if one did."""
    total, length = code.word("%addresses", 0), code.word("%addresses", 1)
    with code.loop(0, total, carried=[code.constant(0)]) as loop:
        (turn,) = loop.carried
        job = code.at("%addresses", turn * 3 + 2)
        with code.when(code.word(job, 2) > 0):
            failed = code.run_calls(code.pointer(job, 0), code.pointer(job, 1), code.word(job, 2))
            with code.when(failed.differs(0)):
                code.leave(loop.index + 1)
        loop.carried = [(turn + 1).equals(length).select(0, turn + 1)]


def _unwrap(code: Body) -> None:
    """The addresses from `first` up to `last` are of NumPy arrays: replace each with that of its data."""
    with code.loop(code.first, code.last) as loop:
        data = code.word(code.pointer("%addresses", loop.index), DATA_FIELD // 8)
        code.emit(f"store {data}, ptr {code.at('%addresses', loop.index)}")


def _halt(code: Body) -> None:
    """Fail unless the buffer at place `first` holds true."""
    ok = code.value(f"load i8, ptr {code.pointer('%addresses', code.first)}", np.dtype("uint8"))
    code.leave(ok.equals(0).cast(INT64))


def _fetch(code: Body) -> None:
    """Ask for the first `last` bytes of the buffer at place `first`."""
    start = code.pointer("%addresses", code.first)
    with code.loop(0, code.last, ALIGNMENT) as loop:
        prefetch(code, code.register(f"getelementptr i8, ptr {start}, {loop.index}"), to_write=False)


def _flushing(code: Body) -> None:
    """Make `last` calls with subnormal results flushed to zero. Only x86 is slow with them."""
    if not host().is_x86:
        return code.leave(code.run_calls("%addresses", "%data", code.last))
    saved, changed = code.allocate(4, 4), code.allocate(4, 4)
    code.emit(code.call("void", "llvm.x86.sse.stmxcsr", f"ptr {saved}"))
    code.emit(f"store {code.value(f'load i32, ptr {saved}', np.dtype('uint32')) | FLUSH_TO_ZERO}, ptr {changed}")
    code.emit(code.call("void", "llvm.x86.sse.ldmxcsr", f"ptr {changed}"))
    code.run_calls("%addresses", "%data", code.last)
    code.emit(code.call("void", "llvm.x86.sse.ldmxcsr", f"ptr {saved}"))


def _blocks(code: Body) -> None:
    """Run a program on the blocks of rows from `first` up to `last`. The data is [calls, their number, rows in a
    block, the last row that one can start at, arrays, then for each array: its place, address and bytes in a row]."""
    with code.loop(code.first, code.last) as block:
        row = (block.index * code.word("%data", 2)).intrinsic("umin", code.word("%data", 3))
        with code.loop(0, code.word("%data", 4)) as loop:
            array = code.at("%data", loop.index * 3 + 5)
            address = code.word(array, 1) + row * code.word(array, 2)
            code.emit(f"store {address}, ptr {code.at('%addresses', code.word(array, 0))}")
        failed = code.run_calls("%addresses", code.pointer("%data", 0), code.word("%data", 1))
        block.stop = failed.differs(0)
    code.leave(failed)


def compile_bodies(writers: Sequence[Any]) -> list[Function]:
    bodies = [Body() for _ in writers]
    for write, body in zip(writers, bodies, strict=True):
        write(body)
    return compile_functions([body.closed() for body in bodies], host())


class Runtime(NamedTuple):
    enter: Function
    each: Function
    unwrap: Function
    halt: Function
    fetch: Function
    flushing: Function
    blocks: Function


WRITERS = (_enter, _each, _unwrap, _halt, _fetch, _flushing, _blocks)


@functools.cache
def runtime() -> Runtime:
    return Runtime(*compile_bodies(WRITERS))


class Words(list[Any]):
    """Keeps arrays of words alive for as long as native code may read them."""

    def add(self, words: Sequence[int]) -> int:
        self.append((ctypes.c_int64 * len(words))(*words))
        return ctypes.addressof(self[-1])

    def calls(self, calls: Sequence[Call]) -> tuple[int, int]:
        """The last two words of a job."""
        return self.add([word for call in calls for word in call]), len(calls)
