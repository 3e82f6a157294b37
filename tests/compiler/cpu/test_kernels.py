"""Generated kernels stay inside their buffers and give the eager result, for each width of vector."""

import functools
import re

import llvmlite.binding as llvm
import numpy as np
import pytest
from hypothesis import given, settings

import minigrad as mg
from minigrad.backends.base import PRIMITIVES
from minigrad.compiler.codegen.memory import Lanes
from minigrad.compiler.passes import copies
from minigrad.compiler.pipeline import make_program
from minigrad.compiler.targets.cpu import native, pool, runtime
from tests.compiler.cpu.fenced import FencedExecutable
from tests.compiler.programs import Program, assert_program_compiles, programs, random_program
from tests.op_cases import TYPED_CASES, trace


@pytest.fixture(scope="module", params=["host", "haswell", "x86-64"])
def fenced(request):
    processor = native.host()
    if request.param != "host":
        if "+avx2" not in processor.features:
            pytest.skip("this processor has no AVX2")
        features = "+avx,+avx2,+fma" if request.param == "haswell" else ""
        processor = processor._replace(name=request.param, features=features)
    return functools.partial(FencedExecutable, processor=processor)


@settings(max_examples=40)
@given(program=programs)
def test_random_programs(program, fenced):
    assert_program_compiles(program, build=fenced)


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(1, 70, 1), (13, 5, 50), (54, 67, 70), (33, 3, 97), (130, 17, 131), (7, 2100, 19), (200, 700, 150)],
)
@pytest.mark.parametrize("packing", [False, True])
def test_products_with_an_update(m, k, n, packing, fenced, monkeypatch):
    if packing:
        monkeypatch.setattr(copies, "PACKED_BYTES", 0)
        monkeypatch.setattr(copies, "PACKED_USES", 0)
    shapes = {"x": (m, k), "p": (k, n), "p2": (n,), "p3": (m, n)}
    draw = np.random.default_rng(0)
    arrays = {name: draw.integers(-2, 3, shape).astype("float32") for name, shape in shapes.items()}
    lines = ["y = mg.relu(x @ p + p2)", "z = y @ p.T", "p3.assign(abs(p3 - y) * 2 + 1)"]
    assert_program_compiles(Program(arrays, lines, ["z"]), build=fenced)


def test_the_fences_catch_a_stray_store(monkeypatch):
    store = Lanes.store
    monkeypatch.setattr(Lanes, "store", lambda self, view, at, x: store(self, view, at.moved(self.code, -1), x))
    executable = FencedExecutable(trace(lambda x: [-x], mg.ones(5)), native.host())
    with pytest.raises(AssertionError, match="outside its buffer"):
        executable(np.ones(5, "float32"))


def test_every_primitive_has_a_lowering():
    machine, lowered = native.host().machine, set()
    for case, dtype in TYPED_CASES:
        graph = trace(case.value_and_gradients, *map(mg.tensor, case.samples(dtype))).graph
        if not lowered.issuperset(ops := {node.op for node in graph.nodes}):
            try:
                [runtime.kernel_body(k, machine) for phase in make_program(graph, machine).phases for k in phase]
            except (KeyError, NotImplementedError):
                continue
            lowered |= ops
    assert sorted(set(PRIMITIVES) - lowered) == []


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin"])
def test_aarch64_code_uses_neon_and_calls_no_library(triple, monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    processor = native.Processor(triple, "generic", "+neon")
    for module in (native, runtime):
        monkeypatch.setattr(module, "host", lambda: processor)
    codes = []
    for seed in range(12):
        function, arguments, _ = random_program(seed, 8, finite=True).instance()
        phases = make_program(trace(function, *arguments).graph, processor.machine).phases
        codes += [runtime.kernel_body(kernel, processor.machine) for phase in phases for kernel in phase]
    for write in (*runtime.WRITERS, pool._lead, pool._fork, pool._serve):
        write(body := runtime.Body())
        codes.append(body.closed())
    assembly = processor.target_machine().emit_assembly(llvm.parse_assembly(native.module_text(codes)))
    assert re.search(r"fmla(\.4s|\s+v\d+\.4s)", assembly)
    assert not re.findall(r"\bbl\s+(\S+)", assembly)
