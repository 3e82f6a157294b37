"""Being one of several processes that `mpiexec` started, whether or not MPI is running yet."""

import os
import signal
import sys
from typing import Any, NoReturn


def launched() -> int:
    """How many processes were started together, going by the variables of MPICH's and Open MPI's launchers."""
    count = os.environ.get("PMI_SIZE") or os.environ.get("OMPI_COMM_WORLD_SIZE", "")
    return int(count) if count.isdecimal() else 1


def end_job() -> NoReturn:
    """End every process of the job, with a status that says it failed."""
    try:
        sys.stderr.flush()
        sys.stdout.flush()
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
            mpi.COMM_WORLD.Abort(1)
    finally:
        # MPICH leaves the others waiting for a process that exits before it has started MPI, unless a signal ends it.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        os._exit(1)


def end_job_on_error() -> None:
    """From now on, an exception that nothing catches is shown as before, and then ends the job."""
    show = sys.excepthook

    def hook(*exception: Any) -> None:
        try:
            show(*exception)
        finally:
            end_job()

    sys.excepthook = hook
