"""The control flow of a loop region, which all targets share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

from minigrad.compiler.codegen.ir import Code, OpenLoop, Value
from minigrad.compiler.program import LoopRegion, MemoryBuffer, Phases
from minigrad.ir.types import INT64

Pointers = Mapping[MemoryBuffer, str]


@contextmanager
def each_step(
    code: Code, length: int, reverse: bool, count: Value | None, carried: Sequence[Value] = ()
) -> Iterator[tuple[OpenLoop, Value]]:
    """A loop over steps, and the place in the stacks of each. A `count`, if given, must be positive."""
    last = length - 1 if count is None else count.intrinsic("umin", length).cast(code.index) - 1
    with code.loop(0, length, carried=carried) as loop:
        yield loop, last - loop.index if reverse else loop.index


def is_last_step(index: Value, count: Value) -> Value:
    return index.cast(INT64) + 1 >= count


def emit_region(
    code: Code,
    region: LoopRegion,
    outside: Pointers,
    item: Value,
    run: Callable[[Phases, Pointers], None],
    wait: Callable[[], None] = lambda: None,
) -> None:
    """Write the code for one block of rows. `run` writes some phases; `wait`, a barrier if threads share them."""
    item = item.cast(INT64)
    first_row = (item * region.block).intrinsic("umin", region.rows - region.block)  # the last block overlaps
    pointers = dict(outside)
    for buffer, window in region.windows.items():
        offset = item * window.per_item + first_row * window.per_row + window.offset
        pointers[buffer] = code.register(f"getelementptr i8, ptr {outside[window.buffer]}, {offset}")

    def read_count(buffer: MemoryBuffer) -> Value:
        count = code.value(f"load i64, ptr {pointers[buffer]}", INT64)
        wait()  # or a quick thread could already be changing it
        return count

    run(region.before, pointers)
    count = read_count(region.count) if region.count else None
    with (
        nullcontext() if count is None else code.when(count > 0),
        each_step(code, region.length, region.reverse, count) as (loop, place),
    ):
        moved = {
            buffer: code.register(f"getelementptr i8, ptr {pointers[buffer]}, {place.cast(INT64) * window.per_step}")
            for buffer, window in region.windows.items()
            if window.per_step
        }
        run(region.step, pointers | moved)
        if region.count:
            loop.stop = is_last_step(loop.index, read_count(region.count))
    run(region.after, pointers)
