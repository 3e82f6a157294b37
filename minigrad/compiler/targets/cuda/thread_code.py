"""What one thread does for a kernel. The expressions are written by the emitter that all targets share."""

import itertools
import math
from collections.abc import Sequence
from contextlib import ExitStack

from minigrad.compiler.codegen.ir import Code, Value
from minigrad.compiler.codegen.kernels import Emitter
from minigrad.compiler.codegen.memory import Cursor, Lanes
from minigrad.compiler.codegen.primitives import combine, neutral
from minigrad.compiler.codegen.reductions import PRODUCT_PIECE
from minigrad.compiler.program import Machine, MemoryBuffer
from minigrad.compiler.targets.cuda.mapping import WARP, ThreadMapping, is_sequential
from minigrad.ir.primitives import accumulator
from minigrad.ir.types import FLOAT32, FLOAT64, INT32, INT64

MACHINE = Machine(vector_bytes=0, accumulators=1, tile_vectors=1, span=1, block_rows=2, stacked_bytes=2**26)


def add_atomically(code: Code, pointer: str, x: Value) -> None:
    operation = "fadd" if x.dtype.kind == "f" else "add"
    code.register(f'atomicrmw {operation} ptr {pointer}, {x} syncscope("device") monotonic')


def _exchanged(x: Value, distance: int) -> Value:
    """`x` as it is in the thread of this warp whose number differs by the bit `distance`."""
    code = x.code
    if x.dtype.itemsize == 8:
        low, high = (_exchanged((x.view(INT64) >> shift).cast(INT32), distance).cast(INT64) for shift in (0, 32))
        return (high << 32 | low & 2**32 - 1).view(x.dtype)
    word = x.view(INT32) if x.dtype == FLOAT32 else x.cast(INT32)
    call = code.call("i32", "llvm.nvvm.shfl.sync.bfly.i32", "i32 -1", str(word), f"i32 {distance}", f"i32 {WARP - 1}")
    return code.value(call, INT32).view(FLOAT32) if x.dtype == FLOAT32 else code.value(call, INT32).cast(x.dtype)


class Thread:
    """One of the threads of a mapping. All threads of a warp must enter `run` together."""

    def __init__(self, code: Code, mapping: ThreadMapping, pointers: dict[MemoryBuffer, str], number: Value) -> None:
        self.code, self.mapping, self.kernel, self.pointers = code, mapping, mapping.kernel, pointers
        self.emitter, self.lane = Emitter(code, self.kernel, MACHINE, pointers), Lanes(code, None, 1, 1, False)
        team, self.member = number.divmod(mapping.team)
        teams = math.prod(mapping.counts)
        self.needed = team < teams
        self.team = team = team.intrinsic("umin", teams - 1)  # those that fill up a warp repeat the last team's work
        self.places: list[Value] = []
        for count in reversed(mapping.counts):
            team, place = team.divmod(count)
            self.places.insert(0, place)

    def run(self) -> None:
        """The members of a team share out its results. Each is stored by just one thread."""
        code, mapping = self.code, self.mapping
        if is_sequential(self.kernel):
            with code.when(self.needed):
                return self.emitter.item(self.team)
        totals = self.reduce() if self.kernel.reductions else []
        results = math.prod(mapping.tile)
        with code.when(self.needed & (self.member < results)), code.loop(0, results, mapping.team) as loop:
            which = rest = loop.index + self.member
            mine, places = which < results, list(self.places)
            for axis, (size, gap) in reversed(list(enumerate(zip(mapping.tile, mapping.gaps, strict=True)))):
                if size > 1:
                    rest, nth = rest.divmod(size)
                    mine &= (places[axis] < gap) | nth.equals(size - 1)
                    places[axis] += nth * gap
            for i, total in enumerate(totals[1:], 1):
                totals[0] = which.equals(i).select(total, totals[0])
            with code.when(mine):
                self.finish(places, totals)

    def finish(self, places: Sequence[Value], totals: Sequence[Value]) -> None:
        kernel = self.kernel
        views = [*kernel.outer.loads.values(), *kernel.stores.values()]
        at = _moved(Cursor.start(self.code, views, self.pointers), places)
        known = dict(zip(kernel.reductions, totals, strict=False))
        values = self.emitter.evaluate(kernel.outer, at, self.lane, known, {})
        for node, view in kernel.stores.items():
            if kernel.kind != "scatter":
                self.lane.store(view, at.addresses[view], values[node])
                continue
            row = self.emitter.row(view, at.addresses[view], values[node.args[1]], 0, node.shape[0])
            if node.op == "put":
                self.lane.store(view, row, values[node.args[0]])
            else:
                add_atomically(self.code, row.pointer(self.code), values[node.args[0]].cast(FLOAT64))

    def reduce(self) -> list[Value]:
        """The results of the tile, which every member of the team gets."""
        code, mapping, kernel = self.code, self.mapping, self.kernel
        op, dtype, axis, team = kernel.reductions[0].op, kernel.reductions[0].dtype, mapping.axis, mapping.team
        extent, step = kernel.shape[axis], team * mapping.unroll
        whole = extent // step * step
        held = accumulator(op, dtype, math.prod(kernel.shape[kernel.kept :]), PRODUCT_PIECE * team)
        totals = [code.constant(neutral(op, held), held)] * math.prod(mapping.tile)
        at = _moved(Cursor.start(code, kernel.inner.loads.values(), self.pointers), self.places)
        at = at.moved(axis, self.member)
        loops = []
        with ExitStack() as nest:
            for other in range(kernel.kept, len(kernel.shape)):
                if other != axis:
                    loops.append(nest.enter_context(code.loop(0, kernel.shape[other], 1, totals)))
                    at, totals = at.moved(other, loops[-1].index), loops[-1].carried
            if whole:
                with code.loop(0, whole, step, totals) as loop:
                    totals = loop.carried = self.add(at.moved(axis, loop.index), range(0, step, team), loop.carried)
            totals = self.add(at, range(whole, extent, team), totals)
            for loop in loops:
                loop.carried = totals
        for bit in range(team.bit_length() - 1):
            totals = [combine(op, total, _exchanged(total, 1 << bit)) for total in totals]
        return [total.cast(dtype) for total in totals]

    def add(self, cursor: Cursor, turns: range, totals: list[Value]) -> list[Value]:
        """The totals after some turns of the team, each given by its first position."""
        mapping, kernel, (node,) = self.mapping, self.kernel, self.kernel.reductions
        is_long = totals[0].dtype != node.dtype
        sums = [self.code.constant(0, node.dtype)] * len(totals) if is_long else list(totals)
        offsets_along = [range(0, n * gap, gap) for n, gap in zip(mapping.tile, mapping.gaps, strict=True)]
        for turn in turns:
            start = min(turn, kernel.shape[mapping.axis] - mapping.team)  # the last turn overlaps the one before
            at = cursor.moved(mapping.axis, start)
            loaded: dict[object, Value] = {}
            for i, offsets in enumerate(itertools.product(*offsets_along)):
                values = self.emitter.evaluate(kernel.inner, _moved(at, offsets), self.lane, {}, loaded)
                if pair := kernel.factors:
                    more = values[pair[0]].multiply_add(values[pair[1]], sums[i])
                else:
                    more = combine(node.op, sums[i], values[node.args[0]])
                sums[i] = more if start == turn else (self.member >= turn - start).select(more, sums[i])
        return [total + x.cast(FLOAT64) for total, x in zip(totals, sums, strict=True)] if is_long else sums


def _moved(cursor: Cursor, places: Sequence[Value | int]) -> Cursor:
    for axis, place in enumerate(places):
        cursor = cursor.moved(axis, place)
    return cursor
