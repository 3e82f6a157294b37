"""What every suite needs: a fresh process, a stopwatch, peak memory and a table. Needs Linux or macOS.

This module stays light, because a process starts with its parent's peak memory.
"""

import multiprocessing
import os
import pkgutil
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

REPEATS = 3  # calls in one process, of which the best counts
ROUNDS = 3  # processes for each runner
OUTRUN = 2  # a peer that takes this many times as long as another in the first round runs no more
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # they would hold NumPy below its best kernels
RSS_UNITS_PER_MIB = 2**20 if sys.platform == "darwin" else 2**10


@dataclass(frozen=True)
class Options:
    """The command line's choices, which every suite is given."""

    only: tuple[str, ...] = ()
    device: str = "cpu"

    def chosen(self, *names: str) -> list[str]:
        return [name for name in names if not self.only or name in self.only]


@dataclass(frozen=True)
class Timing:
    first: float  #: seconds of the warm-up call, compiling included
    repeats: list[float]  #: seconds of each later call
    peak: float  #: the process's peak memory, in MiB
    result: Any  #: what the warm-up call returned

    @property
    def best(self) -> float:
        return min(self.repeats)

    @property
    def compiling(self) -> float:
        return max(self.first - self.best, 0)


def peak_mib(who: int = resource.RUSAGE_SELF) -> float:
    return resource.getrusage(who).ru_maxrss / RSS_UNITS_PER_MIB


def stopwatch(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def timed(call: Callable[[], Any], after_warm_up: Callable[[], Any] = lambda: None) -> Timing:
    """Call once to warm up, then `REPEATS` times more."""
    first, result = stopwatch(call)
    after_warm_up()
    return Timing(first, [stopwatch(call)[0] for _ in range(REPEATS)], peak_mib(), result)


def call_named(function: str, *arguments: Any) -> Any:
    return pkgutil.resolve_name(function)(*arguments)


def isolated(function: str, *arguments: Any) -> Any:
    """The result of `"module:function"` in a process of its own, which alone imports that module."""
    for name in BLAS_OVERRIDES:
        os.environ.pop(name, None)
    os.environ["MINIGRAD_CACHE"] = ""  # so that compile times are those of a first run
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(call_named, function, *arguments).result()


@dataclass(frozen=True)
class Race:
    """The result of runners that took turns, since the machine's speed drifts. The first runner is ours."""

    timings: dict[str, Timing]  #: each runner's median round
    ratio: float  #: the median over the rounds of the fastest peer's time over ours

    @property
    def own(self) -> Timing:
        return next(iter(self.timings.values()))

    @property
    def fastest_peer(self) -> str:
        return min(list(self.timings)[1:], key=lambda name: self.timings[name].best)


def race(runners: Mapping[str, Sequence[Any]]) -> Race:
    """Each runner is given as the arguments of `isolated`, for a function that returns a `Timing`."""
    ours, *peers = runners
    rounds: dict[str, list[Timing]] = {name: [] for name in runners}
    ratios = []
    for _ in range(ROUNDS):
        for name in (ours, *peers):
            rounds[name].append(isolated(*runners[name]))
        fastest = min(rounds[peer][-1].best for peer in peers)
        ratios.append(fastest / rounds[ours][-1].best)
        peers = [peer for peer in peers if rounds[peer][-1].best < OUTRUN * fastest]
    medians = {name: sorted(own, key=lambda timing: timing.best)[len(own) // 2] for name, own in rounds.items()}
    return Race(medians, statistics.median(ratios))


def figure(value: float) -> str:
    """Three significant digits, or every whole one."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def verdict(ratio: float, goal: float | None) -> list[str]:
    """The cells under "ratio" and "goal"."""
    return [f"**{ratio:.2f}x**", "" if goal is None else f"{goal:g}x, {'met' if ratio >= goal else 'MISSED'}"]


def print_head(title: str, columns: Sequence[str]) -> None:
    """Begin a Markdown table. Its rows are printed as they are measured."""
    print(f"\n### {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: str | float) -> None:
    print("|", " | ".join(cell if isinstance(cell, str) else figure(cell) for cell in cells), "|", flush=True)
