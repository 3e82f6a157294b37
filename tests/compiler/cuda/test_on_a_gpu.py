"""What only a real GPU can show: `python -m pytest --device gpu -rP tests/compiler/cuda` also prints its figures."""

import time

import numpy as np
import pytest

import minigrad as mg
from minigrad.backends import get_backend
from minigrad.compiler.targets.cuda import ptx
from tests.op_cases import assert_close, compiled, trace

SCALE = """
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
define ptx_kernel void @scale(ptr %x, float %factor, i64 %size) {
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %i = zext i32 %thread to i64
  %inside = icmp slt i64 %i, %size
  br i1 %inside, label %work, label %done
work:
  %at = getelementptr float, ptr %x, i64 %i
  %old = load float, ptr %at
  %new = fmul float %old, %factor
  store float %new, ptr %at
  br label %done
done:
  ret void
}"""
EDGES = [np.nan, np.inf, -np.inf, 0, 1e-30, -1e-30, 1, 88, -87]
KINDS = {
    "sums": (lambda x: [x.sum(0), x.sum(1), x.sum(), x.max()], [(1001, 67)]),
    "small product": (lambda a, b: [a @ b], [(31, 53), (53, 17)]),
    "products": (lambda a, b: [a @ b, a.T @ a, a @ a.T], [(131, 257), (257, 67)]),
    "scatter": (lambda x: [mg.grad(lambda t: (t[np.arange(999) % 7] * x).sum())(x[:9])], [(999, 33)]),
    "edges": (lambda x: [f(x * 0 + EDGES) for f in (mg.exp, mg.log, mg.tanh)], [(len(EDGES),)]),
}


@pytest.fixture(autouse=True)
def cupy(gpu):
    return get_backend(gpu).xp if gpu == "gpu" else pytest.skip("needs a real GPU: --device gpu")


@pytest.mark.parametrize("size", [0, 1, 45])
def test_a_kernel_loads_from_bytes_and_from_a_file(size, cupy, tmp_path):
    runtime = cupy.cuda.runtime
    print(runtime.getDeviceProperties(0)["name"], "driver", runtime.driverGetVersion(), "CuPy", cupy.__version__)
    module, path = cupy.cuda.Module(), tmp_path / "scale.ptx"
    module.load(ptx.assemble(SCALE))
    path.write_bytes(ptx.assemble(SCALE))
    x = cupy.ones(64, dtype="float32")
    for loaded in module, cupy.RawModule(path=str(path)):
        loaded.get_function("scale")((1,), (64,), (x, np.float32(3), np.int64(size)))
    assert x.get().tolist() == [9] * size + [1] * (64 - size)


@pytest.mark.parametrize("kind", KINDS)
def test_kernels_give_their_host_result_every_time(kind):
    function, shapes = KINDS[kind]
    arrays = [np.random.default_rng(0).normal(size=shape).astype("float32") for shape in shapes]
    on_host, on_gpu = ([mg.tensor(x, device=device) for x in arrays] for device in ("standin", "gpu"))
    expected, program = compiled(function, *on_host)(*on_host), compiled(function, *on_gpu)
    runs = [program(*on_gpu) for _ in range(200)]
    for wanted, first, *later in zip(expected, *runs, strict=True):
        np.testing.assert_allclose(first, wanted, rtol=1e-5, atol=0 if kind == "edges" else 1e-3)
        for found in later:
            np.testing.assert_allclose(found, first, rtol=2e-7 if kind == "scatter" else 0)


def test_one_launch_and_one_replay_beat_eager_cupy(cupy):
    def microseconds(call, repeats=200):
        call()
        cupy.cuda.get_current_stream().synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        cupy.cuda.get_current_stream().synchronize()
        return (time.perf_counter() - start) / repeats * 1e6

    def layers(x):
        for _ in range(4):
            x = mg.tanh(x @ x / len(x))
        return [x]

    for size in 16, 128, 400:
        x = mg.random.normal((size, size), device="gpu")
        program = trace(layers, x).compile()
        assert_close(program(x.array)[0].get(), layers(x)[0].numpy())
        ours, eager = microseconds(lambda p=program, x=x: p(x.array)), microseconds(lambda x=x: layers(x))
        cublas = microseconds(lambda x=x: cupy.dot(x.array, x.array))
        print(f"four layers of {size}: {ours:.1f} µs compiled, {eager:.1f} eagerly; one product by cuBLAS {cublas:.1f}")
        assert ours < eager or size == 400
