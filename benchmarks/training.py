"""Training beside the peers: `fit`, loops of one's own, the examples' networks and random ones."""

import functools
from collections.abc import Sequence

import numpy as np

from benchmarks.harness import Options, Timing, figure, isolated, print_head, print_row, race, verdict
from benchmarks.workloads import FEATURES, WORKLOADS, Workload, random_workload

FIT_GOALS = {"iris": 9, "odd": 3, "cars": 2.5, "tabular": 2.4, "odd-tabular": 2.2, "mnist": 1.8, "wide": 1.2}
FIT_GOALS |= {"ratings": 5, "ratings-large": 5, "ratings-adam": 1, "images": 2, "colour": 1.5, "transformer": 3}
GPU_GOALS = {"iris": 2, "cars": 2, "tabular": 2, "mnist": 1, "wide": 1, "odd": 2}
JIT_GOALS = {"iris": 6, "cars": 7, "tabular": 2.5}
EAGER_GOALS = {"iris": 2, "cars": 1.2, "tabular": 1.2, "mnist": 1, "gelu": 1, "batch-norm": 1}
EXAMPLE_GOALS = {"digits": 2, "oscillator": 2}
MAIN_PEERS = {"cpu": ["JAX scan", "PyTorch"], "gpu": ["JAX scan", "PyTorch graphs"]}
ONLY_ON = {
    "torch.compile": ["wide"],  # it loses to eager PyTorch on smaller networks, and is slow to start
    "scikit-learn": ["iris", "odd", "cars", "tabular", "odd-tabular", "mnist", "wide"],  # it has only Dense layers
    "PyTorch RNN": ["gru", "lstm", "odd-gru", "odd-lstm"],  # equations would need a Python loop, far slower than JAX
}
TIME_TRAINING = "benchmarks.runners:time_training"
SWEEP_SEEDS = range(2 * len(FEATURES))


@functools.cache
def measure(runner: str, workload: Workload, device: str) -> Timing:
    return isolated(TIME_TRAINING, runner, workload, device)


def microseconds(runner: str, workload: Workload, device: str) -> float:
    return measure(runner, workload, device).best / workload.steps * 1e6


def strays(losses: dict[str, np.ndarray]) -> list[str]:
    """The runners whose loss did not fall, or ended apart from the others' by over 15% of the typical fall."""
    first, last = np.median([curve[[0, -1]] for curve in losses.values()], axis=0)
    alike = {name: abs(curve[-1] - last) <= 0.15 * (first - last) for name, curve in losses.items()}
    return [name for name, curve in losses.items() if not (curve[-1] < curve[0] and alike[name])]


def describe_losses(losses: dict[str, np.ndarray]) -> str:
    if strays(losses):
        return "UNLIKE: " + ", ".join(f"{name} {curve[0]:.3g} to {curve[-1]:.3g}" for name, curve in losses.items())
    first, last = np.median([curve[[0, -1]] for curve in losses.values()], axis=0)
    return f"alike, {first:.2g} to {last:.2g}"


def compare(
    title: str, ours: str, peers: Sequence[str], goals: dict[Workload, float | None], device: str
) -> dict[Workload, float]:
    """Print a row for each workload, and return its ratio to the fastest peer."""
    if not goals:
        return {}
    pairs = ["compile s (fastest peer)", "peak MiB (fastest peer)"]
    print_head(f"{title}, in microseconds a step", ["", ours, *peers, "ratio", "goal", *pairs, "losses"])
    ratios = {}
    for workload, goal in goals.items():
        rivals = [peer for peer in peers if workload.name in ONLY_ON.get(peer, [workload.name])]
        result = race({runner: (TIME_TRAINING, runner, workload, device) for runner in (ours, *rivals)})
        timings, ratios[workload] = result.timings, result.ratio
        own, fastest = result.own, timings[result.fastest_peer]
        print_row(
            workload.name,
            *(timings[runner].best / workload.steps * 1e6 if runner in timings else "" for runner in (ours, *peers)),
            *verdict(ratios[workload], goal),
            f"{own.compiling:.2f} ({fastest.compiling:.2f})",
            f"{own.peak:.0f} ({fastest.peak:.0f})",
            describe_losses({runner: timing.result for runner, timing in timings.items()}),
        )
    return ratios


def chosen(goals: dict[str, float], options: Options) -> dict[Workload, float | None]:
    return {WORKLOADS[name]: goals[name] for name in options.chosen(*goals)}


def fit(options: Options) -> None:
    if options.device == "cpu":
        peers = ["JAX scan", "JAX jit", "PyTorch", "torch.compile", "scikit-learn"]
        compare("`mg.fit`", "mg.fit", peers, chosen(FIT_GOALS, options), "cpu")
        return
    for workload in compare("`mg.fit` on the GPU", "mg.fit", MAIN_PEERS["gpu"], chosen(GPU_GOALS, options), "gpu"):
        cpu, gpu = (microseconds("mg.fit", workload, device) for device in ("cpu", "gpu"))
        if cpu < gpu:
            print(f"\nOn {workload.name} the CPU is the faster choice: {figure(cpu)} µs a step against {figure(gpu)}.")


def jit(options: Options) -> None:
    compare("A loop around an `mg.jit` step", "mg.jit", ["JAX jit"], chosen(JIT_GOALS, options), options.device)


def eager(options: Options) -> None:
    compare("An eager loop", "minigrad eager", ["PyTorch"], chosen(EAGER_GOALS, options), options.device)


def examples(options: Options) -> None:
    peers = [*MAIN_PEERS[options.device], "JAX jit"]
    compare("The examples' networks", "mg.fit", peers, chosen(EXAMPLE_GOALS, options), options.device)


def sweep(options: Options) -> None:
    workloads = [workload for workload in map(random_workload, SWEEP_SEEDS) if options.chosen(workload.name)]
    ratios = compare("Random networks", "mg.fit", MAIN_PEERS[options.device], dict.fromkeys(workloads), options.device)
    for workload in sorted(ratios, key=ratios.__getitem__)[:3]:
        print(f"\nAmong the worst, at {ratios[workload]:.2f}x: {workload.describe()}.")
