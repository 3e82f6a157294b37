"""One module for each library. A runner takes a workload and a device, and returns the call that is timed.

A training call returns its losses, in order: one for each step, or one for each epoch.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from benchmarks.harness import Timing, call_named, timed
from benchmarks.workloads import Workload

Train: TypeAlias = Callable[[], Sequence[Any]]

RUNNERS = {
    "mg.fit": "benchmarks.runners.ours:fit",
    "mg.jit": "benchmarks.runners.ours:jit_loop",
    "minigrad eager": "benchmarks.runners.ours:eager_loop",
    "mg.predict": "benchmarks.runners.ours:predict",
    "JAX scan": "benchmarks.runners.with_jax:scan",
    "JAX jit": "benchmarks.runners.with_jax:jit_loop",
    "PyTorch": "benchmarks.runners.with_torch:eager_loop",
    "torch.compile": "benchmarks.runners.with_torch:compiled_loop",
    "PyTorch graphs": "benchmarks.runners.with_torch:cuda_graph",
    "mg.scan": "benchmarks.runners.loops_ours:fit",
    "lax.scan": "benchmarks.runners.loops_jax:scan",
    "PyTorch RNN": "benchmarks.runners.loops_torch:recurrent",
    "scikit-learn": "benchmarks.runners.with_sklearn:fit",
    "onnxruntime": "benchmarks.runners.with_onnxruntime:predict",
    "onnxruntime, one thread": "benchmarks.runners.with_onnxruntime:predict_on_one_thread",
}


def time_training(runner: str, workload: Workload, device: str, *after_warm_up: Callable[[], Any]) -> Timing:
    """Time a runner. The result is the mean loss of each epoch of the first run."""
    timing = timed(call_named(RUNNERS[runner], workload, device), *after_warm_up)
    losses = np.array([float(loss) for loss in timing.result])
    return replace(timing, result=losses.reshape(workload.epochs, -1).mean(axis=1))


def time_prediction(runner: str, workload: Workload, device: str, calls: int) -> Timing:
    """Time `calls` predictions of all the workload's rows. The result is the prediction."""
    predict = call_named(RUNNERS[runner], workload, device)

    def repeat() -> np.ndarray:
        for _ in range(calls - 1):
            predict()
        return predict()

    return timed(repeat)
