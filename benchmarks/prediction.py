"""`mg.predict` beside onnxruntime, from NumPy rows to NumPy results."""

from dataclasses import replace

import numpy as np

from benchmarks.harness import Options, print_head, print_row, race, verdict
from benchmarks.workloads import WORKLOADS

GOALS = {("iris", 1): 3, ("tabular", 1): 2.5, ("iris", 100_000): 5, ("tabular", 100_000): 2}
CALLS = {1: 20_000, 100_000: 10}  # in one timing, by rows
RUNNERS = ["mg.predict", "onnxruntime", "onnxruntime, one thread"]


def predict(options: Options) -> None:
    columns = ["", "rows", *RUNNERS, "ratio", "goal", "compile s", "peak MiB", "largest difference"]
    print_head("`mg.predict`, in microseconds a call", columns)
    for (name, rows), goal in GOALS.items():
        if options.chosen(name):
            job = replace(WORKLOADS[name], rows=rows), options.device, CALLS[rows]
            result = race({runner: ("benchmarks.runners:time_prediction", runner, *job) for runner in RUNNERS})
            own, *peers = result.timings.values()
            print_row(
                name,
                rows,
                *(timing.best / CALLS[rows] * 1e6 for timing in (own, *peers)),
                *verdict(result.ratio, goal),
                f"{own.compiling:.2f}",
                own.peak,
                f"{np.abs(own.result - peers[0].result).max():.0e}",
            )
