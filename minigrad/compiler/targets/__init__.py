"""The machines that a program runs on. A target, and LLVM with it, is imported on first use."""

import functools
import pkgutil

from minigrad.compiler.codegen.llvm_thread import lock
from minigrad.compiler.executable import Executable

TARGETS = {
    "cpu": "minigrad.compiler.targets.cpu.executable:CpuExecutable",
    "cuda": "minigrad.compiler.targets.cuda.executable:CudaExecutable",
}


@functools.cache
def executable_for(target: str | None) -> type[Executable]:
    with lock:  # `fork` waits for it: a child would wait for ever on an import that another thread had begun
        return Executable if target is None else pkgutil.resolve_name(TARGETS[target])
