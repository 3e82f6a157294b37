"""How many threads compiled code may use on the CPU, and what `fork` does about other threads."""

import operator
import os
from collections.abc import Callable
from typing import Any

MOST_THREADS = 64
_limit: int | None = None


def set_num_threads(threads: int | None) -> None:
    """Limit the threads of compiled code. Small programs use fewer, and no result depends on the number.

    With None, the default, the limit is `OMP_NUM_THREADS`, which joblib and Dask set for their workers.
    It is never more than the cores that this process may run on.

    >>> mg.set_num_threads(1)
    >>> mg.get_num_threads()
    1
    >>> mg.set_num_threads(None)
    """
    global _limit
    if threads is not None and operator.index(threads) < 1:
        raise ValueError(f"the number of threads must be at least 1, not {threads}")
    _limit = threads


def get_num_threads() -> int:
    """The most threads that compiled code will use.

    >>> mg.get_num_threads() >= 1
    True
    """
    cores = len(usable_cores())
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return min(_limit or (setting.isdecimal() and int(setting)) or cores, cores, MOST_THREADS)


def usable_cores() -> set[int]:
    """The numbers of the cores that this process may run on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def after_fork(reset: Callable[[], None]) -> None:
    """Call this in the child of a `fork`, which has only the thread that forked."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def hold_during_fork(*locks: Any) -> None:
    """Have `fork` take these reentrant locks, in order, so that no child inherits another thread's half-done work."""
    if hasattr(os, "register_at_fork"):
        for lock in reversed(locks):  # the last hook to be registered is the first to run
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
