"""Two MPI ranks against one process, with the terms of the formula in docs/scaling.md.

The suite starts `mpiexec -n RANKS python -m benchmarks.ranks WORKLOAD BATCH THREADS DEVICE` for each figure.
"""

import json
import os
import subprocess
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import BLAS_OVERRIDES, Options, print_head, print_row, timed
from benchmarks.workloads import WORKLOADS

MPIEXEC = Path(sysconfig.get_path("scripts"), "mpiexec")
MESSAGES = 100


def on_each_rank(name: str, batch: int, threads: int, device: str) -> None:
    """Rank 0 prints the microseconds of a step, the bytes of its message, and the microseconds to add one up."""
    from mpi4py import MPI

    import minigrad as mg
    from benchmarks.runners import ours

    mg.set_num_threads(threads)
    workload = replace(WORKLOADS[name], batch=batch)
    model, (x, y) = ours.build_model(workload, device), map(np.ascontiguousarray, mg.distributed.share(workload.data()))
    settings = {**ours.loss_setting(workload), "optimizer": ours.build_optimizer(workload, model), "verbose": False}
    training = timed(lambda: mg.distributed.fit(model, x, y, epochs=workload.epochs, batch_size=batch, **settings))

    message = np.zeros(2 + sum(parameter.size + 1 for parameter in model.parameters()), workload.dtype)
    adding = timed(lambda: [MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, message) for _ in range(MESSAGES)])
    if mg.distributed.rank == 0:
        print(json.dumps([training.best / workload.steps * 1e6, message.nbytes, adding.best / MESSAGES * 1e6]))


def launch(count: int, *arguments: object) -> list[float]:
    command = [MPIEXEC, "-n", count, sys.executable, "-m", "benchmarks.ranks", *arguments]
    environment = {name: value for name, value in os.environ.items() if name not in BLAS_OVERRIDES}
    return json.loads(subprocess.check_output(list(map(str, command)), env=environment, cwd=Path(__file__).parents[1]))


def ranks(options: Options) -> None:
    columns = ["", "batch", "one core", "one core, half the batch", "message kB", "all-reduce", "two ranks"]
    print_head("Two ranks of one core each, in microseconds a step", [*columns, "against one core", "two threads"])
    for name in options.chosen("mnist"):
        for batch in (WORKLOADS[name].batch, 8 * WORKLOADS[name].batch):
            runs = (batch, 1), (batch // 2, 1), (batch, 2)
            one, half, threads = (launch(1, name, *run, options.device)[0] for run in runs)
            two, size, adding = launch(2, name, batch, 1, options.device)
            print_row(name, str(batch), one, half, size / 1000, adding, two, f"**{one / two:.2f}x**", threads)


if __name__ == "__main__":
    on_each_rank(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
