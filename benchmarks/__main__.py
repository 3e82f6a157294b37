"""`python -m benchmarks`: minigrad beside its peers, as Markdown tables.

To add a suite, write a function of `Options` that prints a table with `benchmarks.harness`, and name it in `SUITES`.
"""

import os
import platform
import sys
import traceback
from importlib.metadata import distributions
from typing import Annotated, Literal

import typer

from benchmarks.harness import Options, call_named, isolated
from benchmarks.layers import NAMES as LAYERS
from benchmarks.loops import NAMES as LOOPS
from benchmarks.tabular import NAMES as TABLES
from benchmarks.workloads import FEATURES, WORKLOADS

SUITES = {
    "fit": "benchmarks.training:fit",
    "jit": "benchmarks.training:jit",
    "eager": "benchmarks.training:eager",
    "loops": "benchmarks.loops:loops",
    "built-in-loops": "benchmarks.built_in_loops:built_in_loops",
    "layers": "benchmarks.layers:layers",
    "predict": "benchmarks.prediction:predict",
    "script": "benchmarks.script:script",
    "search": "benchmarks.search:search",
    "estimators": "benchmarks.estimators:estimators",
    "per-example": "benchmarks.per_example:per_example",
    "ops": "benchmarks.ops:ops",
    "linalg": "benchmarks.ops:linalg",
    "tabular": "benchmarks.tabular:tabular",
    "web": "benchmarks.web:web",
    "examples": "benchmarks.training:examples",
    "sweep": "benchmarks.training:sweep",
    "growth": "benchmarks.costs:growth",
    "overheads": "benchmarks.costs:overheads",
    "contention": "benchmarks.costs:contention",
    "ranks": "benchmarks.ranks:ranks",
}
GPU_SUITES = ["fit", "loops", "examples", "sweep"]  # the default with --device gpu
LIBRARIES = (
    "minigrad",
    "numpy",
    "llvmlite",
    "jax",
    "torch",
    "scikit-learn",
    "onnxruntime",
    "autograd",
    "diffrax",
    "catboost",
    "lightgbm",
    "pytabkit",
    "cupy",
)


def check_names(names: list[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise typer.BadParameter(f"{name!r} is not one of {', '.join(known)}")


def print_setting(device: str) -> None:
    cpu = isolated("llvmlite.binding:get_host_cpu_name")
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    gpu = f", {isolated('torch.cuda:get_device_name')}" if device == "gpu" else ""
    versions = {f"{each.name} {each.version}" for each in distributions() if each.name.split("-cuda")[0] in LIBRARIES}
    print(f"{platform.system()}, {cores} core(s) of {platform.machine()} ({cpu}){gpu}.")
    print(f"Python {platform.python_version()}, {', '.join(sorted(versions))}.")


def main(
    suites: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(SUITES)}. Default: all.")] = None,
    only: Annotated[str, typer.Option(help="Workloads, such as iris,cars; in the sweep, such as Conv2d.")] = "",
    device: Literal["cpu", "gpu"] = "cpu",
) -> None:
    """Time minigrad beside its peers. A ratio is the fastest peer's time over minigrad's."""
    options = Options(tuple(filter(None, only.split(","))), device)
    check_names(suites or [], list(SUITES))
    check_names(list(options.only), [*WORKLOADS, *FEATURES, *LOOPS, *LAYERS, *TABLES])
    try:
        isolated("benchmarks.runners.ours:check_device", device)
    except ValueError as error:
        raise SystemExit(str(error)) from None
    print_setting(device)
    failed = []
    for suite in suites or (GPU_SUITES if device == "gpu" else SUITES):
        try:
            call_named(SUITES[suite], options)
        except Exception:  # the other suites' figures are still worth having
            traceback.print_exc()
            failed.append(suite)
    if failed:
        raise SystemExit(f"These suites failed: {', '.join(failed)}")


if __name__ == "__main__":
    typer.run(main)
