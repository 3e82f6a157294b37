import pytest

from minigrad.compiler.executable import per_structure
from minigrad.compiler.passes import long_sums
from minigrad.compiler.targets.cuda import executable, plan, stages


@pytest.fixture
def gpu(request):
    """The real GPU under `--device gpu`, and otherwise the stand-in."""
    return "gpu" if request.config.getoption("--device") == "gpu" else "standin"


@pytest.fixture
def afresh(monkeypatch):
    """`monkeypatch`, for a test that changes the compiler: it shares no program with any other test."""
    monkeypatch.setattr(executable, "_load", per_structure(executable._Loaded))
    return monkeypatch


@pytest.fixture
def as_if_large(afresh):
    """Small programs get a grid for each stage, cuBLAS, reductions in pieces and 64-bit indices."""
    afresh.setattr(plan, "LAUNCH_CYCLES", -1e9)
    afresh.setattr(executable, "needs_wide_indices", lambda graph: True)
    afresh.setattr(stages, "CUBLAS_FROM", 1000)
    for name, value in {"LEAST_TERMS": 30, "GPU_TERMS": 30, "GPU_PIECE": 7}.items():
        afresh.setattr(long_sums, name, value)
