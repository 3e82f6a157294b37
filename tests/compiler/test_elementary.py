"""The generated elementary functions against NumPy, with and without fused multiply-add."""

import ctypes
import re

import llvmlite.binding as llvm
import numpy as np
import pytest

from minigrad.compiler.codegen import elementary
from minigrad.compiler.codegen.ir import Code, element_type, vector_type

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

FUNCTIONS = ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "pow"]
ULPS = 3


def module(name, dtype, lanes, fused=True):
    """A function `run(out, a, b, size)` over arrays."""
    code, dtype = Code(), np.dtype(dtype)
    element = element_type(dtype)
    with code.loop(0, code.value("add i64 %size, 0", np.dtype("int64")), lanes) as loop:
        out, *places = (code.register(f"getelementptr {element}, ptr %{p}, {loop.index}") for p in ("out", "a", "b"))
        a, b = (code.value(f"load {vector_type(element, lanes)}, ptr {p}, align 4", dtype, lanes) for p in places)
        result = elementary.pow(a, b) if name == "pow" else getattr(elementary, name)(a)
        code.emit(f"store {result}, ptr {out}, align 4")
    code.emit("ret void")
    text = "\n".join([*code.declarations, code.function("void @run(ptr %out, ptr %a, ptr %b, i64 %size)")])
    if not fused:
        call = r"(%\w+) = call (.+) @llvm\.fmuladd\.\w+\(\2 (.+), \2 (.+), \2 (.+)\)"
        text = re.sub(call, r"\1.product = fmul \2 \3, \4\n\1 = fadd \2 \1.product, \5", text)
        assert not re.search("call.*fmuladd", text)
    return llvm.parse_assembly(text)


def run(name, lanes, fused, *arrays):
    host = llvm.Target.from_default_triple()
    machine = host.create_target_machine(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    engine = llvm.create_mcjit_compiler(module(name, arrays[0].dtype, lanes, fused), machine)
    engine.finalize_object()
    size = len(arrays[0])
    a, b = (np.pad(x, (0, -size % lanes)) for x in (arrays[0], arrays[-1]))
    out = np.empty_like(a)
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)(engine.get_function_address("run"))
    function(out.ctypes.data, a.ctypes.data, b.ctypes.data, len(a))
    return out[:size]


def arguments(name, dtype, count):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    limits = [info.smallest_subnormal, info.tiny, info.eps, info.max, np.log(info.max), 2**20, 2**info.nmant + 1]
    edges = np.array([0, 0.5, 1, 2, 3, 2.5, np.inf, np.nan, *limits], dtype)
    edges = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)])
    edges = np.concatenate([edges, -edges])
    anything = np.frombuffer(rng.bytes(count * info.bits // 8), dtype) * 1  # the product quiets signalling NaNs
    spread = [rng.uniform(-width, width, count) for width in (0.01, 1, 3, 20, info.maxexp)]
    if name == "pow":
        bases = np.concatenate([np.abs(anything), 1 + spread[0], 1 + spread[1] / 2, spread[3]]).astype(dtype)
        exponents = rng.uniform(-0.85, 0.75, len(bases)) * info.maxexp / np.log(np.abs(bases))
        exponents = np.where(bases < 0, np.rint(exponents), exponents)
        pairs = zip(np.meshgrid(edges, edges), (bases, exponents), strict=True)
        return [np.concatenate([grid.ravel(), values]).astype(dtype) for grid, values in pairs]
    right_angles = np.concatenate([np.arange(count), rng.integers(2**21, size=count)]) * (np.pi / 2)
    return [np.concatenate([edges, anything, *spread, right_angles]).astype(dtype)]


def errors(name, dtype, lanes, fused, count=10_000):
    """The arguments, and the error at each in units in the last place."""
    with np.errstate(all="ignore"):
        arrays = arguments(name, dtype, count)
        exact = getattr(np, name)(*(x.astype(np.float64) for x in arrays))
        found, expected = run(name, lanes, fused, *arrays), exact.astype(dtype)
        error = np.abs(found - exact) / np.spacing(np.minimum(np.abs(expected), np.finfo(dtype).max * 0.75))
    error = np.where((found == expected) | (np.isnan(found) & np.isnan(expected)), 0, error)
    wrong_sign = (np.signbit(found) != np.signbit(expected)) & ~np.isnan(expected)
    return arrays, np.where(wrong_sign | np.isnan(error), np.inf, error)


@pytest.mark.parametrize(("lanes", "fused"), [(1, True), (8, True), (4, False)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_matches_numpy(name, dtype, lanes, fused):
    arrays, error = errors(name, dtype, lanes, fused)
    assert error.max() <= ULPS, [x[error.argmax()] for x in arrays]


def test_the_float_nearest_to_a_right_angle():
    """NumPy's cosine can be several units off here, so the reference is mpmath's, at 400 digits."""
    [found] = run("cos", 1, True, np.array([6381956970095103 * 2.0**797]))
    assert found == pytest.approx(-4.6871659242546276e-19, rel=5e-16, abs=0)


@pytest.mark.parametrize(
    ("triple", "features", "lanes", "call"),
    [
        ("aarch64-linux-gnu", "+neon", 4, "bl"),
        ("nvptx64-nvidia-cuda", "", 1, "call"),
        ("wasm32-unknown-unknown", "+simd128", 4, "call"),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_other_targets_need_no_library(triple, features, lanes, call, dtype):
    machine = llvm.Target.from_triple(triple).create_target_machine(features=features, codemodel="large")
    for name in FUNCTIONS:
        assembly = machine.emit_assembly(module(name, dtype, lanes))
        assert "run" in assembly
        assert not re.search(rf"^\s*{call}\b", assembly, re.MULTILINE), name
