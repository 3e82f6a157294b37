"""Being one of several processes that `mpiexec` started, whether or not MPI is running yet."""

import os
import signal
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

PATIENCE_SECONDS = 5.0  # for a launcher that is slow to read a process's output


def launched() -> int:
    """How many processes were started together, going by the variables of MPICH's and Open MPI's launchers."""
    count = os.environ.get("PMI_SIZE") or os.environ.get("OMPI_COMM_WORLD_SIZE", "")
    return int(count) if count.isdecimal() else 1


def end_job() -> NoReturn:
    """End every process of the job, with a status that says it failed."""
    try:
        sys.stderr.flush()
        sys.stdout.flush()
        _wait_for_the_launcher()
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
            mpi.COMM_WORLD.Abort(1)
    finally:
        # MPICH leaves the others waiting for a process that exits before it has started MPI, unless a signal ends it.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        os._exit(1)


def _wait_for_the_launcher() -> None:
    """Until it has read our output from its pipes. What is still in them when the job is aborted is lost."""
    with suppress(ImportError, OSError):  # on Windows, or with no pipe
        from fcntl import ioctl
        from termios import FIONREAD

        deadline, none_unread = time.monotonic() + PATIENCE_SECONDS, bytes(4)
        for descriptor in (2, 1):
            while ioctl(descriptor, FIONREAD, none_unread) != none_unread and time.monotonic() < deadline:
                time.sleep(0.001)


def end_job_on_error() -> None:
    """From now on, an exception that nothing catches is shown as before, and then ends the job."""
    show = sys.excepthook

    def hook(*exception: Any) -> None:
        try:
            show(*exception)
        finally:
            end_job()

    sys.excepthook = hook
