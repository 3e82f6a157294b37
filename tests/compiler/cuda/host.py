"""Runs the LLVM IR of GPU kernels on this processor, with blocks, warps and threads in shuffled order.

Each thread is a coroutine that pauses at every barrier and shuffle. A warp runs alone from one barrier to the next,
so a missing barrier gives a wrong result. Threads that pause at different places, which would hang a GPU, fail.
"""

import ctypes
import re

import llvmlite.binding as llvm
import numpy as np

from minigrad.autodiff.operands import INT32
from minigrad.compiler.codegen.ir import Code, Value
from minigrad.compiler.codegen.llvm_thread import lock
from minigrad.compiler.targets.cpu import native

WARP, MOST_THREADS, FRAME_BYTES = 32, 1024, 2**15
_frames = np.empty(MOST_THREADS * FRAME_BYTES, "uint8")
_random = np.random.default_rng(0)

# For each thread: where it has paused (a barrier if positive, a shuffle if negative, or 0 at its end), what it offers
# to a shuffle, what it offered to the last one that the whole warp reached, and its coroutine.
GLOBALS = [
    f"@{name} = internal global [{MOST_THREADS} x i64] zeroinitializer" for name in ("site", "sent", "seen", "frame")
]
DECLARATIONS = """
declare token @llvm.coro.id(i32, ptr, ptr, ptr)
declare i64 @llvm.coro.size.i64()
declare ptr @llvm.coro.begin(token, ptr)
declare i8 @llvm.coro.suspend(token, i1)
declare void @llvm.coro.end(ptr, i1, token)
declare void @llvm.coro.resume(ptr)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
"""
START = """
%id = call token @llvm.coro.id(i32 0, ptr null, ptr null, ptr null)
%size = call i64 @llvm.coro.size.i64()
%wide = zext i32 %tid to i64
%offset = mul i64 %size, %wide
%memory = getelementptr i8, ptr %frames, i64 %offset
%handle = call ptr @llvm.coro.begin(token %id, ptr %memory)
"""


FLUSH = """
define internal float @flush(float %x) {
%bits = bitcast float %x to i32
%exponent = and i32 %bits, u0x7F800000
%is_subnormal = icmp eq i32 %exponent, 0
%sign = and i32 %bits, u0x80000000
%kept = select i1 %is_subnormal, i32 %sign, i32 %bits
%flushed = bitcast i32 %kept to float
ret float %flushed
}
"""
FLOAT32_ARITHMETIC = (
    r"(?m)^(%\w+) = ((?:fadd|fsub|fmul|fdiv|fneg|fcmp \w+|fpext) float .*"
    r"|fptrunc .*|call float @llvm\.(?!copysign).*)$"
)


def _flushing(instruction):
    """An instruction with its float32 operands and result flushed to zero, as PTX's `.ftz` has it."""
    result, text = instruction.groups()
    lines = []
    if not text.startswith("fptrunc"):
        for operand in dict.fromkeys(re.findall(r"%\w+|0x\w+", text)):
            flushed = f"{result}.operand{len(lines)}"
            lines.append(f"{flushed} = call float @flush(float {operand})")
            text = re.sub(rf"{operand}(?![\w.])", flushed, text)
    if text.startswith(("fcmp", "fpext")):
        return "\n".join([*lines, f"{result} = {text}"])
    return "\n".join([*lines, f"{result}.exact = {text}", f"{result} = call float @flush(float {result}.exact)"])


def _pause(site, label):
    return f"""%{label}.site = getelementptr i64, ptr @site, i32 %tid
store i32 {site}, ptr %{label}.site
%{label}.how = call i8 @llvm.coro.suspend(token none, i1 false)
switch i8 %{label}.how, label %paused [i8 0, label %{label}]
{label}:"""


def _coroutine(name, parameters, body):
    """A kernel as a function that starts one thread, and runs it to its first pause."""
    lines, last_piece = [], {}
    for site, line in enumerate(body.splitlines(), 1):
        label = f"resume{site}"
        if line.endswith(":"):
            block = line[:-1]
            line += START if block == "entry" else ""
        elif found := re.fullmatch(r"(\S+) = call i32 @llvm.nvvm.read.ptx.sreg.(\w+).x\(\)", line):
            line = f"{found[1]} = add i32 %{found[2]}, 0"
        elif line == "ret void":
            line = f"%{label} = getelementptr i64, ptr @site, i32 %tid\nstore i32 0, ptr %{label}\nbr label %paused"
        elif "@llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)" in line:
            line, last_piece[block] = _pause(site, label), label
        elif found := re.fullmatch(
            r"(\S+) = call i32 @llvm.nvvm.shfl.sync.bfly.i32\(i32 -1, (.+), (.+), i32 31\)", line
        ):
            last_piece[block] = label
            line = f"""%{label}.mine = getelementptr i64, ptr @sent, i32 %tid
store {found[2]}, ptr %{label}.mine
{_pause(-site, label)}
%{label}.other = xor {found[3]}, %tid
%{label}.theirs = getelementptr i64, ptr @seen, i32 %{label}.other
{found[1]} = load i32, ptr %{label}.theirs"""
        assert "nvvm" not in line, f"the host does not know {line}"
        lines.append(line)
    body = re.sub(r", %(\w+)\]", lambda phi: f", %{last_piece.get(phi[1], phi[1])}]", "\n".join(lines))
    end = "paused:\ncall void @llvm.coro.end(ptr %handle, i1 false, token none)\nret ptr %handle"
    header = f"internal ptr @{name}.thread({parameters}, i32 %ctaid, i32 %tid, ptr %frames) presplitcoroutine noinline"
    return f"define {header} {{\n{body}\n{end}\n}}"


def _scheduler(name, parameters, threads, shared_bytes):
    """A function that runs a whole grid, and returns whether threads parted ways. `order` has blocks, then threads."""
    code = Code(INT32)
    blocks = Value(code, "%blocks", INT32, 1)

    def cell(array, index):
        return code.register(f"getelementptr i64, ptr {array}, {index}")

    def read(array, index):
        return code.value(f"load i32, ptr {cell(array, index)}", INT32)

    def require_same_site(a, b):
        with code.when(read("@site", a).differs(read("@site", b))):
            code.emit("ret i32 1")
            code.start(code.fresh())

    def resume(thread):
        frame = code.register(f"load ptr, ptr {cell('@frame', thread)}")
        code.emit(f"call void @llvm.coro.resume(ptr {frame})")

    with code.loop(0, blocks) as grid:
        if shared_bytes:
            code.emit(f"call void @llvm.memset.p0.i64(ptr @scratch, i8 -1, i64 {shared_bytes}, i1 false)")
        with code.loop(0, 2**31 - 1) as barriers:
            with code.loop(0, threads, WARP) as warp:
                first = read("%order", blocks + warp.index) & -WARP
                with code.loop(0, 2**31 - 1) as shuffles:
                    with code.loop(0, WARP) as lane:
                        thread = read("%order", blocks + warp.index + lane.index)
                        is_new = (barriers.index | shuffles.index).equals(0)
                        with code.when(is_new):
                            place = f"{read('%order', grid.index)}, {thread}, ptr %frames"
                            frame = code.register(f"call ptr @{name}.thread({parameters}, {place})")
                            code.emit(f"store ptr {frame}, ptr {cell('@frame', thread)}")
                        with code.when(~is_new):
                            resume(thread)
                    with code.loop(1, WARP) as lane:
                        require_same_site(first, first + lane.index)
                    offers = f"ptr {cell('@seen', first)}, ptr {cell('@sent', first)}, i64 {8 * WARP}"
                    code.emit(f"call void @llvm.memcpy.p0.p0.i64({offers}, i1 false)")
                    shuffles.stop = read("@site", first) >= 0
                require_same_site(first, read("%order", blocks))
            barriers.stop = read("@site", code.constant(0)).equals(0)
    code.emit("ret i32 0")
    return code.function(f"i32 @{name}({parameters}, i32 %blocks, ptr %order, ptr %frames)")


class HostModule:
    def __init__(self, ir, flushes):
        if flushes:
            ir = re.sub(FLOAT32_ARITHMETIC, _flushing, ir)
        ir = re.sub(r"addrspacecast ptr addrspace\(\d\) (\S+) to ptr", r"bitcast ptr \1 to ptr", ir)
        ir = re.sub(r' addrspace\(\d\)| syncscope\("device"\)', "", ir)
        shared = re.search(r"@scratch = .*\[(\d+) x i8\].*", ir)
        parts = [
            *GLOBALS,
            DECLARATIONS,
            FLUSH,
            shared[0] if shared else "",
            *re.findall(r"^declare (?!.*nvvm).*", ir, re.M),
        ]
        self.threads = {}
        for name, parameters, threads, body in re.findall(
            r'define ptx_kernel void @(\w+)\((.*?)\) .*?maxntid"="(\d+)".*?{\n(.*?)\n}', ir, re.S
        ):
            self.threads[name] = int(threads)
            parts.append(_coroutine(name, parameters, body))
            parts.append(_scheduler(name, parameters, int(threads), shared and shared[1]))
        processor = native.host()
        with lock:
            machine = llvm.Target.from_triple(processor.triple).create_target_machine(
                processor.name, processor.features, opt=0, jit=True
            )
            module = llvm.parse_assembly(f'target datalayout = "{machine.target_data}"\n' + "\n".join(parts))
            passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0))
            passes.getModulePassManager().run(module, passes)  # splits the coroutines
            self.engine = llvm.create_mcjit_compiler(module, machine, use_lmm=True)
            self.engine.finalize_object()

    def launch(self, name, blocks, threads, arguments):
        """`arguments` are ctypes values."""
        assert threads == self.threads[name]
        lanes = _random.permutation(WARP)
        order = [_random.permutation(blocks), (_random.permutation(threads // WARP)[:, None] * WARP + lanes).ravel()]
        order = np.concatenate(order)
        run = ctypes.PYFUNCTYPE(ctypes.c_int32)(self.engine.get_function_address(name))
        parted = run(*arguments, ctypes.c_int32(blocks), *(ctypes.c_void_p(x.ctypes.data) for x in (order, _frames)))
        assert not parted, f"{name} would hang: its threads wait at different places"
