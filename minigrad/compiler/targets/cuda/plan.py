"""A graph as GPU kernels, and the order in which to launch them.

Threads wait only at the hardware's barrier for one block and at its shuffle for one warp, which all of them reach.
No block waits for another and every loop has a fixed count, so a kernel cannot hang.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from minigrad.compiler.codegen.ir import Code, Value
from minigrad.compiler.codegen.memory import BYTE
from minigrad.compiler.codegen.modules import module_text
from minigrad.compiler.pipeline import make_program
from minigrad.compiler.program import MemoryBuffer
from minigrad.compiler.targets.cuda.mapping import FAR, NEAR, RESIDENT_WARPS, WARP, Mapping, choose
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

Mapped: TypeAlias = tuple[Stage, list[Mapping]]


@dataclass
class Launch:
    """One stage on a grid of blocks, or several on a lone block with barriers between them."""

    stages: list[Mapped]
    is_grid: bool
    name: str = "step"

    @property
    def threads(self) -> int:
        return GRID_BLOCK if self.is_grid else LONE_BLOCK

    @property
    def blocks(self) -> int:
        return math.ceil(sum(mapping.threads for mapping in self.stages[0][1]) / GRID_BLOCK) if self.is_grid else 1

    @property
    def header(self) -> str:
        limits = f'"nvvm.maxntid"="{self.threads}" "nvvm.minctasm"="1"'  # or it may take too many registers
        return f"ptx_kernel void @{self.name}({PARAMETERS}) convergent nounwind {limits}"


def needs_wide_indices(graph: Graph) -> bool:
    return any(math.prod(node.shape) >= 2**24 for node in graph.nodes)  # there may be a warp for each element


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
        self.persistent = sum(cycles for cycles, _ in alone) <= in_graph and not any(stage.products for stage in stages)
        if self.persistent:
            self.order = [Launch([(stage, best) for stage, (_, best) in zip(stages, alone, strict=True)], False)]
        self.in_shared = self.persistent and self.arena_bytes <= SHARED_BYTES

        scratch = f"@scratch = internal addrspace(3) global [{self.arena_bytes} x i8] undef, align 16"
        kernels = {launch.header: self._body(launch) for launch in self.order if isinstance(launch, Launch)}
        self.ir = module_text(kernels, [scratch] if self.in_shared else [])

    def _arrange(self, stages: Sequence[Stage], processors: int) -> float:
        """Give each stage a grid, unless it is sooner done by a lone block. Returns the cycles of a step."""
        total = 0.0
        for number, stage in enumerate(stages):
            self.order += stage.products
            last = self.order[-1] if self.order else None
            open_block = last if isinstance(last, Launch) and not last.is_grid else None
            alone, in_block = choose(stage.kernels, 1, FAR)
            spread, in_grid = choose(stage.kernels, processors, FAR)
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
                first = 0
                for mapping in mappings:  # each kernel starts at the warp after the last one's
                    number = thread - first if launch.is_grid else (thread - first) & LONE_BLOCK - 1
                    pitch = mapping.threads if launch.is_grid else LONE_BLOCK
                    with code.when((number >= 0) & (number < mapping.threads)):
                        pointers = {buffer: self._pointer(code, buffer) for buffer in mapping.kernel.buffers}
                        bounds = (number, mapping.threads, pitch) if mapping.threads > pitch else (0, 1, 1)
                        with code.loop(*bounds) as loop:
                            Thread(code, mapping, pointers, loop.index if mapping.threads > pitch else number).run()
                    first += mapping.threads
                if not launch.is_grid:
                    code.emit(code.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", "i32 0"))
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
            arena = code.register("addrspacecast ptr addrspace(3) @scratch to ptr") if self.in_shared else "%arena"
            return code.register(f"getelementptr i8, ptr {arena}, i64 {buffer.place}")
        entry = code.register(f"getelementptr i64, ptr %table, i64 {self.place(buffer)}")
        address = code.register(f"load ptr addrspace(1), ptr {entry}")
        return code.register(f"addrspacecast ptr addrspace(1) {address} to ptr")

    def place(self, buffer: MemoryBuffer) -> int:
        """Where the table holds the address of an input or an output."""
        return buffer.place + self.first_output * (buffer.kind == "output")
