"""A graph as GPU kernels, and the order in which to launch them.

Threads wait only at the hardware's barrier for one block and at its shuffle for one warp, which all of them reach.
No block waits for another and every loop has a fixed limit, so a kernel cannot hang.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from minigrad.compiler.codegen.ir import Code, Value
from minigrad.compiler.codegen.loops import Pointers, emit_region
from minigrad.compiler.codegen.memory import BYTE
from minigrad.compiler.codegen.modules import module_text
from minigrad.compiler.pipeline import make_program
from minigrad.compiler.program import Kernel, LoopRegion, MemoryBuffer, Phases
from minigrad.compiler.targets.cuda.mapping import FAR, NEAR, RESIDENT_WARPS, WARP, ThreadMapping, choose
from minigrad.compiler.targets.cuda.stages import Product, Stage, Stages
from minigrad.compiler.targets.cuda.thread_code import MACHINE, Thread, add_atomically
from minigrad.ir.graph import Graph
from minigrad.ir.types import INT32, INT64

LONE_BLOCK = RESIDENT_WARPS * WARP  # threads of a block that runs several stages alone
GRID_BLOCK = 128
LAUNCH_CYCLES = 2500  # from one kernel of a CUDA graph to the next
SHARED_BYTES = 48 * 1024
#: `table` has the address of each input and output. `status` is whether a check has failed, after which every kernel
#: returns at once, and the number of steps that passed theirs. Only a persistent kernel reads `steps`.
PARAMETERS = "ptr %table, ptr %arena, ptr %status, i32 %steps"

Mapped: TypeAlias = tuple[Stage, list[ThreadMapping]]


@dataclass
class Launch:
    """One stage on a grid of blocks, or several on a lone block with barriers between them.

    A loop whose rows never meet is a launch of its own, in which each block is a lone one for some of the rows.
    """

    stages: list[Mapped]
    is_grid: bool
    name: str = "step"

    @property
    def threads(self) -> int:
        return GRID_BLOCK if self.is_grid else LONE_BLOCK

    @property
    def blocks(self) -> int:
        stage, mappings = self.stages[0]
        if self.is_grid:
            return math.ceil(sum(mapping.threads for mapping in mappings) / GRID_BLOCK)
        return stage.loop.items if stage.loop else 1

    @property
    def header(self) -> str:
        limits = f'"nvvm.maxntid"="{self.threads}" "nvvm.minctasm"="1"'  # or it may take too many registers
        return f"ptx_kernel void @{self.name}({PARAMETERS}) convergent nounwind {limits}"


def needs_wide_indices(graph: Graph) -> bool:
    """There may be a warp for each element."""
    bodies = [node.settings[0].body for node in graph.nodes if node.op == "loop"]
    return any(math.prod(node.shape) >= 2**24 for node in graph.nodes) or any(map(needs_wide_indices, bodies))


def _is_split(stage: Stage) -> bool:
    return stage.loop is not None and stage.loop.items > 1


def _block_bytes(stage: Stage) -> int:
    """What each block of a split loop keeps in shared memory: all its carries and scratch buffers, if they fit."""
    size = stage.loop.arena.bytes // stage.loop.items if stage.loop and _is_split(stage) else 0
    return size if size <= SHARED_BYTES else 0


def _barrier(code: Code) -> None:
    code.emit(code.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", "i32 0"))


def _shared_memory(code: Code) -> str:
    return code.register("addrspacecast ptr addrspace(3) @scratch to ptr")


def _run_kernels(
    code: Code, mappings: list[ThreadMapping], thread: Value, pointer: Callable[[MemoryBuffer], str], is_grid: bool
) -> None:
    first = 0
    for mapping in mappings:  # each kernel starts at the warp after the last one's
        number = thread - first if is_grid else (thread - first) & LONE_BLOCK - 1
        pitch = mapping.threads if is_grid else LONE_BLOCK
        with code.when((number >= 0) & (number < mapping.threads)):
            pointers = {buffer: pointer(buffer) for buffer in mapping.kernel.buffers}
            bounds = (number, mapping.threads, pitch) if mapping.threads > pitch else (0, 1, 1)
            with code.loop(*bounds) as loop:
                Thread(code, mapping, pointers, loop.index if mapping.threads > pitch else number).run()
        first += mapping.threads


def _run_region(code: Code, region: LoopRegion, outside: Pointers, item: Value, thread: Value) -> None:
    """All threads of one block run one item of a loop."""

    def run(phases: Phases, pointers: Pointers) -> None:
        for phase in phases:
            _, mappings = choose([task for task in phase if isinstance(task, Kernel)], 1, NEAR)
            _run_kernels(code, mappings, thread, pointers.__getitem__, is_grid=False)
            for task in phase:
                if isinstance(task, LoopRegion):
                    _run_region(code, task, pointers, code.constant(0), thread)
            _barrier(code)

    emit_region(code, region, outside, item, run, functools.partial(_barrier, code))


class Plan:
    """The code and the launches for one graph. It holds no data, so any number of executables share it."""

    def __init__(self, graph: Graph, processors: int, wide_indices: bool) -> None:
        program = make_program(graph, MACHINE)
        stages = Stages(program)
        self.ok, self.arena_bytes, self.first_output = program.ok, stages.arena_bytes, len(graph.inputs)
        self.index = INT64 if wide_indices else INT32
        self.order: list[Launch | Product] = []
        in_graph = self._arrange(stages, processors)
        alone = [choose(stage.kernels, 1, NEAR) for stage in stages]
        #: Whether there is just one launch, with the loop over steps inside it.
        self.persistent = sum(cycles for cycles, _ in alone) <= in_graph
        self.persistent &= not any(stage.products or _is_split(stage) for stage in stages)
        if self.persistent:
            self.order = [Launch([(stage, best) for stage, (_, best) in zip(stages, alone, strict=True)], False)]
        self.in_shared = self.persistent and self.arena_bytes <= SHARED_BYTES
        in_blocks = [_block_bytes(stage) for stage in stages]
        shared = self.arena_bytes if self.in_shared else max(in_blocks)

        scratch = f"@scratch = internal addrspace(3) global [{shared} x i8] undef, align 16"
        kernels = {launch.header: self._body(launch) for launch in self.order if isinstance(launch, Launch)}
        self.ir = module_text(kernels, [scratch] if shared else [])

    def _arrange(self, stages: Sequence[Stage], processors: int) -> float:
        """Give each stage a grid, unless it is sooner done by a lone block. Returns the cycles of a step."""
        total = 0.0
        for number, stage in enumerate(stages):
            self.order += stage.products
            last = self.order[-1] if self.order else None
            open_block = last if isinstance(last, Launch) and not last.is_grid and last.blocks == 1 else None
            alone, in_block = choose(stage.kernels, 1, FAR)
            spread, in_grid = choose(stage.kernels, processors, FAR)
            open_block = None if _is_split(stage) else open_block
            if in_grid and alone > spread + LAUNCH_CYCLES * (1 if open_block else 0.25):
                self.order.append(Launch([(stage, in_grid)], True, f"stage{number}"))
                total += spread + LAUNCH_CYCLES
            elif open_block:
                open_block.stages.append((stage, in_block))
                total += alone
            else:
                self.order.append(Launch([(stage, in_block)], False, f"stage{number}"))
                total += alone + LAUNCH_CYCLES
        return total

    def _body(self, launch: Launch) -> Code:
        code = Code(self.index)
        block, thread = (
            code.value(code.call("i32", f"llvm.nvvm.read.ptx.sreg.{name}.x"), INT32).cast(self.index)
            for name in ("ctaid", "tid")
        )
        thread += block * launch.threads
        code.return_if(code.value("load i32, ptr %status", INT32).differs(0))
        with code.loop(0, Value(code, "%steps", INT32, 1).cast(self.index) if self.persistent else 1):
            for stage, mappings in launch.stages:
                if stage.gated:
                    self._gate(code, thread)
                _run_kernels(code, mappings, thread, functools.partial(self._pointer, code), launch.is_grid)
                if region := stage.loop:
                    pointers = {buffer: self._pointer(code, buffer) for buffer in region.buffers}
                    if _block_bytes(stage):
                        pointers[region.arena] = _shared_memory(code)
                        region = replace(
                            region, windows={x: at._replace(per_item=0) for x, at in region.windows.items()}
                        )
                    _run_region(code, region, pointers, block, thread)
                if not launch.is_grid:
                    _barrier(code)
        code.emit("ret void")
        return code

    def _gate(self, code: Code, thread: Value) -> None:
        """Every thread reads the same verdict, so all of them go on or all return."""
        failed = code.value(f"load i8, ptr {self._pointer(code, self.ok)}", BYTE) if self.ok else code.constant(1, BYTE)
        failed = failed.equals(0)
        with code.when(thread.equals(0)):
            counter = code.register(f"getelementptr i32, ptr %status, {(~failed).cast(INT32)}")
            add_atomically(code, counter, code.constant(1, INT32))
        code.return_if(failed)

    def _pointer(self, code: Code, buffer: MemoryBuffer) -> str:
        if buffer.kind == "scratch":
            arena = _shared_memory(code) if self.in_shared else "%arena"
            return code.register(f"getelementptr i8, ptr {arena}, i64 {buffer.place}")
        entry = code.register(f"getelementptr i64, ptr %table, i64 {self.place(buffer)}")
        address = code.register(f"load ptr addrspace(1), ptr {entry}")
        return code.register(f"addrspacecast ptr addrspace(1) {address} to ptr")

    def place(self, buffer: MemoryBuffer) -> int:
        """Where the table holds the address of an input or an output."""
        return buffer.place + self.first_output * (buffer.kind == "output")
