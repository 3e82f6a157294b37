"""The processes of an MPI job: joining them, meeting them, and leaving none of them waiting."""

import atexit
import functools
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigrad import launcher
from minigrad.compiler.threads import get_num_threads, set_num_threads, usable_cores
from minigrad.extras import require

GRACE_SECONDS = 2.0  # how long a rank with an error waits to see whether all have one
LEAVING = "the end of its script"


class World:
    def __init__(self) -> None:
        self.mpi = require("mpi4py.MPI", "mpi4py mpich threadpoolctl")
        self.rank: int = self.mpi.COMM_WORLD.rank
        self.size: int = self.mpi.COMM_WORLD.size
        if self.size == 1 and launcher.launched() > 1:
            raise RuntimeError(
                f"{launcher.launched()} processes were started, but each is alone: this mpiexec does not belong to "
                f"the MPI that mpi4py has loaded, which is {self.mpi.get_vendor()[0]}"
            )
        if self.size > 1:
            launcher.end_job_on_error()
            self._work, self._failures = self.mpi.COMM_WORLD.Dup(), self.mpi.COMM_WORLD.Dup()
            self._share_cores()
            atexit.register(self._leave)

    def _share_cores(self) -> None:
        """Limit compiled code and BLAS to a fair part of the cores that other ranks may also run on."""
        machine, cores = self.mpi.Get_processor_name(), usable_cores()
        places = self.meet("its first use of mg.distributed", (machine, cores))
        rivals = sum(name == machine and not cores.isdisjoint(theirs) for name, theirs in places)
        threads = min(get_num_threads(), max(len(cores) // rivals, 1))
        set_num_threads(threads)
        for library in require("threadpoolctl", "threadpoolctl").ThreadpoolController().lib_controllers:
            library.set_num_threads(min(library.num_threads, threads))

    def meet(self, place: str, value: Any = None) -> list[Any]:
        """Each rank's value. It is an error, not an endless wait, if another rank has come to a different place."""
        places, values = zip(*self._work.allgather((place, value)), strict=True)
        for rank, theirs in enumerate(places):
            if theirs != place:
                raise RuntimeError(
                    f"rank {self.rank} has reached {place}, but rank {rank} {theirs}; "
                    "every rank must make the same calls of mg.distributed"
                )
        return list(values)

    def require_alike(self, place: str, settings: dict[str, Any]) -> None:
        first, *others = self.meet(place, settings)
        for rank, theirs in enumerate(others, 1):
            for name in first | theirs:
                if first.get(name) != theirs.get(name):
                    raise ValueError(f"{name} is {first.get(name)} on rank 0, but {theirs.get(name)} on rank {rank}")

    def broadcast(self, value: Any) -> Any:
        """Rank 0's value."""
        return self._work.bcast(value)

    def add_up(self, array: np.ndarray) -> None:
        """Replace the array's values with their sums over all ranks."""
        self._work.Allreduce(self.mpi.IN_PLACE, array)

    @contextmanager
    def together(self, place: str) -> Iterator[None]:
        """A block that all ranks run. An error on all is raised as usual; one on only some ends the job."""
        try:
            self.meet(place)
            yield
        except BaseException:
            if not self._have_all_failed():  # so the others wait for this rank, and no handler could release them
                print(f"Rank {self.rank} failed in {place}:\n{traceback.format_exc()}", file=sys.stderr)
                launcher.end_job()
            raise

    def _have_all_failed(self) -> bool:
        barrier, deadline = self._failures.Ibarrier(), time.monotonic() + GRACE_SECONDS
        while not barrier.Test():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.001)
        return True

    def _leave(self) -> None:
        """Answer any rank that still wants to meet, which then raises an error, until all are leaving."""
        while not self.mpi.Is_finalized() and any(place != LEAVING for place, _ in self._work.allgather((LEAVING, 0))):
            pass


joined = functools.cache(World)  #: the world of this process, which it joins at the first call
