"""The host's run of a kernel finds the faults that it is there to find."""

import re

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler.targets.cuda import ptx
from tests.backends import fake_cuda, fake_cupy
from tests.op_cases import trace

BARRIER = "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)"
X = np.arange(300, dtype="float32")


def altered(change):
    """A program of two stages with its IR changed, and a function that runs it with no self-check."""
    x = mg.tensor(X, device="standin")
    program = trace(lambda x: [(x * 2)[::-1] + 1], x).compile().code
    module = fake_cuda.Module()
    module.load(ptx.assemble(change(program.plan.ir)))
    program.loaded.kernels["step"] = module.get_function("step")
    (output,) = program._point_at([x.array])
    return program, lambda: program._step() and output.get()


def test_a_missing_barrier_gives_a_wrong_result(afresh):
    assert np.array_equal(altered(lambda ir: ir)[1](), X[::-1] * 2 + 1)
    assert not np.array_equal(altered(lambda ir: ir.replace(BARRIER, "", 1))[1](), X[::-1] * 2 + 1)


def test_a_barrier_that_some_threads_miss_is_a_hang(afresh):
    _, run = altered(lambda ir: re.sub(r"(?m)^store float.*", lambda store: f"{store[0]}\n{BARRIER}", ir))
    with pytest.raises(AssertionError, match="would hang"):
        run()


def test_a_write_past_the_end_is_found():
    memory = fake_cupy.empty(3, "uint8")._host.base
    memory[fake_cupy._GUARD + 3] = 0
    with pytest.raises(AssertionError, match="outside an array"):
        fake_cupy._check_guards(memory)


def test_the_launcher_refuses_what_cuda_would_misread(afresh):
    program, _ = altered(lambda ir: ir)
    launch, arrays = program.loaded.kernels["step"], (program.table, program.arena, program.gpu.status)
    for arguments in arrays, (*arrays, 1), (*arrays, np.int64(1)), (program.table[::2], *arrays[1:], np.int32(1)):
        with pytest.raises(AssertionError):
            launch((1,), (512,), arguments)
    with fake_cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        launch((1,), (512,), (program.table.copy(), *arrays[1:], np.int32(1)))
        graph = stream.end_capture()
    with pytest.raises(AssertionError, match="alive"):
        graph.launch()
