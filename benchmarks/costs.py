"""minigrad against itself: how its cost grows, what `fit`'s extras cost, and how it shares the cores."""

import multiprocessing
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import Options, isolated, peak_mib, print_head, print_row, timed
from benchmarks.training import measure
from benchmarks.workloads import WORKLOADS, Workload, dense, mlp

BASE = mlp("base", (32,) * 4, "tanh", "mse", "Adam", batch=32, rows=3200, epochs=30)
GROWN = [
    BASE,
    replace(BASE, name="10x the rows", rows=10 * BASE.rows),
    replace(BASE, name="10x the epochs", epochs=10 * BASE.epochs),
    replace(BASE, name="10x the depth", layers=dense(*(32,) * 31, activation="tanh")),
]
SHORT = replace(BASE, rows=64, epochs=2)
SERIES = {
    "one run of 100,000 steps": [replace(BASE, epochs=1000)],
    "200 short fits of new models": [SHORT] * 200,
    "40 short fits, each of another width": [
        replace(SHORT, layers=dense(32, width, 32, activation="tanh")) for width in range(8, 48)
    ],
}


def peaks_around(workloads: list[Workload], device: str) -> tuple[float, float]:
    """Peak memory after one ordinary fit, and after all of these too."""
    from benchmarks.runners import ours

    ours.fit(BASE, device)()
    before = peak_mib()
    for workload in workloads:
        ours.fit(workload, device)()
    return before, peak_mib()


def growth(options: Options) -> None:
    print_head("How the cost of `mg.fit` grows", ["", "milliseconds", "against the base", "compile s", "peak MiB"])
    base = measure("mg.fit", BASE, options.device)
    for workload in GROWN:
        run = measure("mg.fit", workload, options.device)
        print_row(workload.name, run.best * 1e3, f"{run.best / base.best:.1f}x", f"{run.compiling:.2f}", run.peak)
    print_head("Peak memory over time, in MiB", ["", "before", "after"])
    for name, workloads in SERIES.items():
        print_row(name, *isolated("benchmarks.costs:peaks_around", workloads, options.device))


def epoch_costs(workload: Workload, device: str) -> dict[str, float]:
    """Microseconds an epoch of `fit`, alone and with each extra."""
    import minigrad as mg
    from benchmarks.runners import ours

    held_out = replace(workload, rows=workload.rows // 4).data()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        callbacks = {
            "a function": lambda epoch, logs: None,
            "a function every 50 epochs": mg.callbacks.Every(50, lambda epoch, logs: None),
            "EarlyStopping": mg.callbacks.EarlyStopping(monitor="loss", patience=workload.epochs),
            "ReduceOnPlateau": mg.callbacks.ReduceOnPlateau(monitor="loss", patience=workload.epochs),
            "Checkpoint": mg.callbacks.Checkpoint(folder / "model.safetensors"),
            "Report": mg.callbacks.Report(folder / "report.html"),
            "TensorBoard": mg.callbacks.TensorBoard(folder),
        }
        extras = {
            "nothing": {},
            "accuracy": {"metrics": ["accuracy"]},
            "validation on a quarter as many rows": {"validation": held_out},
            **{label: {"callbacks": [callback]} for label, callback in callbacks.items()},
        }
        timings = {label: timed(ours.fit(workload, device, **extra)) for label, extra in extras.items()}
    return {label: timing.best / workload.epochs * 1e6 for label, timing in timings.items()}


def overheads(options: Options) -> None:
    print_head("What `fit`'s extras cost, in microseconds an epoch", ["", "with", "an epoch", "added"])
    for name in options.chosen("iris", "tabular"):
        workload = replace(WORKLOADS[name], epochs=min(WORKLOADS[name].epochs, 500))
        costs = isolated("benchmarks.costs:epoch_costs", workload, options.device)
        for label, cost in costs.items():
            print_row(name, label, cost, f"{cost - costs['nothing']:+,.1f}")


def side_by_side(count: int, workload: Workload, device: str) -> float:
    """The mean microseconds a step of `count` processes that start together. The best time would hide a collapse."""
    with multiprocessing.get_context("spawn").Manager() as manager, ThreadPoolExecutor(count) as pool:
        job = "mg.fit", workload, device, manager.Barrier(count, timeout=120).wait
        runs = [pool.submit(isolated, "benchmarks.runners:time_training", *job) for _ in range(count)]
        return statistics.mean(seconds for run in runs for seconds in run.result().repeats) / workload.steps * 1e6


def contention(options: Options) -> None:
    print_head("Two trainings at once, in microseconds a step", ["", "alone", "each of two", "slowdown (2x is fair)"])
    for name in options.chosen("iris", "tabular", "mnist", "wide"):
        alone, shared = (side_by_side(count, WORKLOADS[name], options.device) for count in (1, 2))
        print_row(name, alone, shared, f"{shared / alone:.2f}x")
