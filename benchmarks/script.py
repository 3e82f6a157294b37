"""A whole script beside autograd's: start Python, import, compile, train 500 epochs of iris, and test."""

import os
import resource
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.harness import Options, Timing, isolated, peak_mib, print_head, print_row, timed, verdict

HERE = Path(__file__).parent
GOAL, MEMORY_GOAL = 2, 140


def time_script(library: str) -> Timing:
    command = [sys.executable, HERE / "scripts" / f"iris_{library}.py", HERE.parent / "examples" / "iris"]
    with tempfile.TemporaryDirectory() as cache:  # empty at the first run
        environment = {**os.environ, "MINIGRAD_CACHE": cache, "PYTHONDONTWRITEBYTECODE": ""}  # as if installed
        timing = timed(partial(subprocess.check_output, command, text=True, env=environment))
    return replace(timing, peak=peak_mib(resource.RUSAGE_CHILDREN))


def script(options: Options) -> None:
    own, peer = (isolated("benchmarks.script:time_script", library) for library in ("minigrad", "autograd"))
    print_head("A whole script", ["", "seconds", "first run", "ratio", "goal", "peak MiB", "test flowers"])
    memory = f"{own.peak:.0f} (under {MEMORY_GOAL}: {'met' if own.peak < MEMORY_GOAL else 'MISSED'})"
    print_row("minigrad", own.best, own.first, *verdict(peer.best / own.best, GOAL), memory, own.result.strip())
    print_row("autograd", peer.best, peer.first, "", "", peer.peak, peer.result.strip())
