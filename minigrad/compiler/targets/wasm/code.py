"""From programs, with a fixed address for every buffer, to the bytes of one WebAssembly module.

LLVM's object file is a module already, as it refers to nothing outside but the memory and the stack pointer.
So there is nothing to link.
"""

import functools
import itertools
from collections.abc import Callable, Mapping

from minigrad.compiler.codegen.ir import Code
from minigrad.compiler.codegen.kernels import emit_kernel
from minigrad.compiler.codegen.llvm_thread import in_llvm
from minigrad.compiler.codegen.loops import Pointers, emit_region
from minigrad.compiler.codegen.memory import BYTE
from minigrad.compiler.codegen.modules import foreign_machine, module_text, parse
from minigrad.compiler.program import Kernel, LoopRegion, Machine, MemoryBuffer, Phases, Program
from minigrad.ir.types import INT32

TRIPLE = "wasm32-unknown-unknown"
FEATURES = "+simd128,+sign-ext,+nontrapping-fptoint,+mutable-globals"  # every browser with SIMD has the others
#: A browser on x86 has sixteen registers, and with no fused multiply-add it needs some for the products.
MACHINE = Machine(vector_bytes=16, accumulators=8, tile_vectors=4, span=1024, block_rows=0)


def assemble(programs: Mapping[str, Program], address_of: Callable[[str, MemoryBuffer], int]) -> bytes:
    """A module with a function of no arguments under each name. Such a function returns zero unless a check failed."""
    kernels: dict[tuple[int, str], tuple[str, Code]] = {}  # equal kernels, in one program or in several, are one

    def call_all(code: Code, phases: Phases, pointers: Pointers) -> None:
        for task in itertools.chain.from_iterable(phases):
            if isinstance(task, LoopRegion):
                emit_region(code, task, pointers, code.constant(0), functools.partial(call_all, code))
            else:
                body = _kernel_body(task)
                callee, _ = kernels.setdefault((len(task.buffers), body.body), (f"kernel{len(kernels)}", body))
                code.emit(f"call void @{callee}({', '.join(f'ptr {pointers[buffer]}' for buffer in task.buffers)})")

    functions: dict[str, Code] = {}
    for name, program in programs.items():
        buffers = {buffer for phase in program.phases for task in phase for buffer in task.buffers}
        step, pointers = Code(INT32), {x: f"inttoptr (i32 {address_of(name, x)} to ptr)" for x in buffers}
        call_all(step, program.phases[: program.checked_after], pointers)
        if program.ok:
            step.return_if(step.value(f"load i8, ptr {pointers[program.ok]}", BYTE).equals(0), "i32 1")
        call_all(step, program.phases[program.checked_after :], pointers)
        step.emit("ret i32 0")
        functions[f'i32 @{name}() nounwind "wasm-export-name"="{name}"'] = step
    for (count, _), (name, body) in kernels.items():
        parameters = ", ".join(f"ptr %buffer{i}" for i in range(count))
        functions[f"internal void @{name}({parameters}) nounwind"] = body
    return in_llvm(lambda: _emit(module_text(functions)))


def _emit(text: str) -> bytes:
    machine = foreign_machine(TRIPLE, "mvp", FEATURES, reloc="static")
    return machine.emit_object(parse(text, machine))


def _kernel_body(kernel: Kernel) -> Code:
    code = Code(INT32)
    pointers = {buffer: f"%buffer{i}" for i, buffer in enumerate(kernel.buffers)}
    emit_kernel(code, kernel, MACHINE, pointers, 0, kernel.items)
    code.emit("ret void")
    return code
