"""A whole script beside autograd's: start Python, import, compile, train 500 epochs of iris, and test."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import Options, Timing, peak_mib, print_head, print_row, race, timed, verdict

HERE = Path(__file__).parent
GOALS = {"with cached code": 2, "with no cached code": 2.5}
MEMORY_GOAL = 140


def time_script(library: str, caches: bool) -> Timing:
    command = [sys.executable, HERE / "scripts" / f"iris_{library}.py", HERE.parent / "examples" / "iris"]
    with tempfile.TemporaryDirectory() as folder:
        cache = os.path.join(folder, "cache")
        environment = {**os.environ, "MINIGRAD_CACHE": cache, "PYTHONDONTWRITEBYTECODE": ""}  # as if installed

        def run() -> str:
            if not caches:
                shutil.rmtree(cache, ignore_errors=True)
            return subprocess.check_output(command, text=True, env=environment)

        timing = timed(run)
    return replace(timing, peak=peak_mib(resource.RUSAGE_CHILDREN))


def script(options: Options) -> None:
    columns = ["", "minigrad", "autograd", "ratio", "goal", "peak MiB (autograd)", "test flowers (autograd)"]
    print_head("A whole script, in seconds", columns)
    for name, caches in zip(GOALS, (True, False), strict=True):
        result = race({each: ("benchmarks.script:time_script", each, caches) for each in ("minigrad", "autograd")})
        own, peer = result.timings.values()
        memory = (
            f"{own.peak:.0f} ({peer.peak:.0f}); under {MEMORY_GOAL}: {'met' if own.peak < MEMORY_GOAL else 'MISSED'}"
        )
        flowers = f"{own.result.strip()} ({peer.result.strip()})"
        print_row(name, own.best, peer.best, *verdict(result.ratio, GOALS[name]), memory, flowers)
