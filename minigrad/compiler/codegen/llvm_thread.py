"""The one way in to LLVM, which keeps it apart from Ctrl-C, `fork` and the end of the process.

Python raises `KeyboardInterrupt` only on the main thread. There it would have to wait until LLVM is done, and could
be lost in one of llvmlite's `__del__` methods. So LLVM works on a thread of its own, while its caller waits.
"""

import atexit
import functools
import queue
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from minigrad.compiler.threads import hold_during_fork

WAKE_SECONDS = 0.1  # on Windows, Ctrl-C does not end a wait
Result = TypeVar("Result")

lock = threading.RLock()  #: held while LLVM works; do not call `in_llvm` with it
hold_during_fork(lock)


def in_llvm(work: Callable[[], Result]) -> Result:
    """What `work` returns or raises. If the caller is interrupted, `work` still runs to its end."""

    def locked() -> Result:
        with lock:
            return _let_go_on_error(work)

    return side_by_side([locked])[0]


def side_by_side(works: Sequence[Callable[[], Result]]) -> list[Result]:
    """Run each on a thread of its own, and wait for all. Inside `in_llvm`, they must share no object of LLVM's."""
    outcomes: queue.SimpleQueue[tuple[int, Any, BaseException | None]] = queue.SimpleQueue()

    def run(place: int) -> None:
        try:
            outcomes.put((place, _let_go_on_error(works[place]), None))
        except BaseException as error:
            outcomes.put((place, None, error))

    for place in range(len(works)):
        if not _start_thread(start := functools.partial(run, place)):
            start()
    ended: list[tuple[int, Any, BaseException | None]] = []
    while len(ended) < len(works):
        with suppress(queue.Empty):
            ended.append(outcomes.get(timeout=WAKE_SECONDS))
    for _, _, error in ended:
        if error:
            raise error
    return [result for _, result, _ in sorted(ended)]


def _let_go_on_error(work: Callable[[], Result]) -> Result:
    try:
        return work()
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # or a module might be freed after its context
        raise


def _start_thread(run: Callable[[], None]) -> bool:
    """Whether a thread could be started. None can at exit, or when the system has no more."""
    if not sys.is_finalizing():
        with suppress(RuntimeError):
            threading.Thread(target=run, name="minigrad-llvm", daemon=True).start()
            return True
    return False


class _LastOut:
    """Waits for LLVM and keeps other threads out of it, as the process is about to destroy LLVM's globals.

    `atexit` lets go of this object after calling all its functions, which may still need a thread to compile.
    """

    def __del__(self) -> None:
        lock.acquire()


atexit.register(id, _LastOut())
