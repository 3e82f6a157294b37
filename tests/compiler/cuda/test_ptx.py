"""NVIDIA's assembler accepts the generated kernels. They are made in a child process, which LLVM may end."""

import importlib.util
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import minigrad as mg
from minigrad.compiler.targets.cuda import plan, ptx
from minigrad.staging.trace import Trace
from tests.backends.fake_cuda import _parameter_sizes
from tests.compiler.cuda.networks import NETWORKS, fit
from tests.compiler.loop_cases import CASES, with_gradients
from tests.op_cases import TYPED_CASES, trace


def print_kernels():
    """The PTX of the op table, of loops and of whole training steps, in one module."""
    graphs = [
        trace(case.value_and_gradients, *map(mg.tensor, case.samples(dtype))).graph for case, dtype in TYPED_CASES
    ]
    graphs += [trace(with_gradients(function, 1), *map(mg.ones, shapes)).graph for function, shapes in CASES.values()]
    build = Trace.compile
    Trace.compile = lambda trace: graphs.append(trace.graph) or build(trace)
    for name in NETWORKS:
        fit(name, "cpu", epochs=1)
    modules = [plan.Plan(graph, 132, False).ir for graph in graphs]
    plan.LAUNCH_CYCLES = -1e9
    modules.append(plan.Plan(graphs[-2], 132, True).ir)
    for number, ir in enumerate(dict.fromkeys(modules)):
        code = ptx.assemble(ir).decode()
        assert code.count("bar.sync") == ir.count("call void @llvm.nvvm.barrier"), "LLVM moved a barrier"
        print(
            re.sub(
                r"\b(scratch|step|stage\d+)", rf"\1_{number}", code.partition(".address_size 64")[2] if number else code
            )
        )


@pytest.fixture(scope="module")
def ptxas():
    wheels = importlib.util.find_spec("nvidia")
    folders = [
        str(path) for root in (wheels.submodule_search_locations if wheels else ()) for path in Path(root).glob("*/bin")
    ]
    found = next(filter(None, (shutil.which("ptxas", path=folder) for folder in (*folders, None))), None)
    return found or pytest.skip("no ptxas: pip install nvidia-cuda-nvcc")


def test_every_kernel_assembles(ptxas, tmp_path, request):
    command = [sys.executable, "-c", "from tests.compiler.cuda.test_ptx import print_kernels; print_kernels()"]
    code = subprocess.run(command, cwd=request.config.rootpath, stdout=subprocess.PIPE, check=True).stdout
    sizes = _parameter_sizes(code)
    assert len(sizes) > 200 and b".func" not in code
    assert {tuple(kernel) for kernel in sizes.values()} == {(8, 8, 8, 4)}  # what `_launch` passes
    assert not re.search(rb"\.approx|\s(add|sub|mul)(\.ftz)?\.f(32|64)", code), "ptxas would be free to round otherwise"
    arithmetic = set(re.findall(rb"\s((?:add|sub|mul|div|fma|sqrt|setp|cvt)\.\S*f32\S*)", code))
    keeping = {name for name in arithmetic if b".ftz" not in name and not re.fullmatch(rb"cvt.rn.f32.[su]\d+", name)}
    assert arithmetic and not keeping, "CuPy's kernels flush subnormals"

    (tmp_path / "all.ptx").write_bytes(code)
    done = subprocess.run([ptxas, "-arch=sm_90", "-v", "all.ptx"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"Used \d+ registers", done.stderr)) == len(sizes)


def test_an_intrinsic_that_would_end_the_process_is_refused():
    with pytest.raises(NotImplementedError, match=r"llvm\.exp\.f32"):
        ptx.assemble("declare float @llvm.exp.f32(float)")
