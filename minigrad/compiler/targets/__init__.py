"""From a trace to an executable for its device. A target, and LLVM with it, is imported on first use."""

import functools
import pkgutil

from minigrad.compiler.executable import Executable
from minigrad.staging.tracer import Trace

TARGETS = {
    "cpu": "minigrad.compiler.targets.cpu.executable:CpuExecutable",
    "cuda": "minigrad.compiler.targets.cuda.executable:CudaExecutable",
}


@functools.cache
def _target(name: str | None) -> type[Executable]:
    return Executable if name is None else pkgutil.resolve_name(TARGETS[name])


def build(trace: Trace) -> Executable:
    """Compile a trace; with no `target`, interpret it. Machine code is reused for graphs of the same structure."""
    return _target(trace.backend.target)(trace)
