"""From LLVM IR to PTX, which the driver turns into machine code."""

import functools
import re

import llvmlite.binding as llvm

TRIPLE = "nvptx64-nvidia-cuda"
OLDEST_GPU = "sm_75"  # its PTX serves every later one
#: LLVM ends the whole process at an intrinsic that the GPU lacks, such as `llvm.exp`, so only these may reach it.
ALLOWED = re.compile(r"llvm\.(fabs|floor|sqrt|copysign|fmuladd|rint|[su]min|[su]max|nvvm)\.")


@functools.cache
def _target_machine() -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(TRIPLE).create_target_machine(OLDEST_GPU, opt=2)


def assemble(ir: str) -> bytes:
    for function in re.findall(r"^declare .*?@(.+?)\(", ir, re.MULTILINE):
        if not ALLOWED.match(function):
            raise NotImplementedError(f"{function} is not known to exist on a GPU")
    machine = _target_machine()
    header = f'target triple = "{TRIPLE}"\ntarget datalayout = "{machine.target_data}"\n'
    module = llvm.parse_assembly(header + ir, llvm.create_context())
    module.verify()
    return machine.emit_assembly(module).encode()
