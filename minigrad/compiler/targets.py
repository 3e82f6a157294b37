"""From a trace to an executable for its device. A target, and LLVM with it, is imported on first use."""

from minigrad.compiler.executable import Executable
from minigrad.compiler.tracer import Trace


def build(trace: Trace) -> Executable:
    """Compile a trace whose backend has a `target`. Machine code is reused for graphs of the same structure."""
    return Executable(trace)
