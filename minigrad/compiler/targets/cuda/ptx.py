"""From LLVM IR to PTX, which the driver turns into machine code."""

import re

from minigrad.compiler.codegen.llvm_thread import in_llvm
from minigrad.compiler.codegen.modules import foreign_machine, parse

TRIPLE = "nvptx64-nvidia-cuda"
OLDEST_GPU = "sm_75"  # its PTX serves every later one
#: LLVM ends the whole process at an intrinsic that the GPU lacks, such as `llvm.exp`, so only these may reach it.
ALLOWED = re.compile(r"llvm\.(fabs|floor|sqrt|copysign|fmuladd|rint|[su]min|[su]max|nvvm)\.")
#: CuPy compiles its kernels with `-ftz=true`, which takes a subnormal float32 for zero. Ours must do the same.
FLUSH_TO_ZERO = '"denormal-fp-math-f32"="preserve-sign,preserve-sign"'


def assemble(ir: str) -> bytes:
    for function in re.findall(r"^declare .*?@(.+?)\(", ir, re.MULTILINE):
        if not ALLOWED.match(function):
            raise NotImplementedError(f"{function} is not known to exist on a GPU")
    flushing = re.sub(r"^(define .*) {$", rf"\1 {FLUSH_TO_ZERO} {{", ir, flags=re.MULTILINE)
    return in_llvm(lambda: _emit(flushing))


def _emit(ir: str) -> bytes:
    machine = foreign_machine(TRIPLE, OLDEST_GPU)
    return machine.emit_assembly(parse(ir, machine)).encode()
