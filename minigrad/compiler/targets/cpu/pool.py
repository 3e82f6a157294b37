"""Helper threads, which live in native code and never take the GIL.

A leader offers each job but the first to a helper, and does the first. It then does those that nobody has claimed. So a
helper that is asleep, or has no core, delays nothing, and results do not depend on who did what. A job may in turn lead
helpers that no other job has. Idle helpers spin briefly, yielding their core, and then sleep on one of Python's own
portable locks.
"""

import ctypes
import sys
from collections.abc import Mapping
from typing import Any

from minigrad.compiler.codegen.ir import Value
from minigrad.compiler.codegen.llvm_thread import lock
from minigrad.compiler.targets.cpu import native
from minigrad.compiler.targets.cpu.runtime import Body, Call, Job, Words, address_of, aligned_empty, compile_bodies
from minigrad.compiler.threads import MOST_THREADS, after_fork
from minigrad.ir.types import BOOL, INT64

LINE = 16  # words: what two threads write is kept two cache lines apart
# The pool has a line with the system's functions, and one that says whether it has a leader.
YIELD, ACQUIRE, RELEASE, BUSY = 0, 1, 2, LINE
# Then each helper has a line.
STATE, JOB, ADDRESSES, ASLEEP, LOCK, POOL = range(6)
DONE, FAILED, OFFERED, CLAIMED = range(4)  # the states of a helper's job
SPINS_PER_YIELD = 64
SPINS_BEFORE_SLEEP = 20_000  # some tenths of a millisecond: longer than Python takes between two compiled steps


def _line(thread: Any) -> Any:
    return (thread + 1) * LINE


def _read(code: Body, pointer: str, index: Any) -> Value:
    return code.value(f"load atomic i64, ptr {code.at(pointer, index)} acquire, align 8", INT64)


def _write(code: Body, pointer: str, index: Any, value: Any) -> None:
    code.emit(f"store atomic {code.first.like(value)}, ptr {code.at(pointer, index)} release, align 8")


def _swap(code: Body, pointer: str, index: Any, old: Any, new: Any) -> Value:
    """Whether this thread was the one to replace `old` with `new`."""
    pair = code.register(
        f"cmpxchg ptr {code.at(pointer, index)}, {code.first.like(old)}, {code.first.like(new)} acq_rel acquire"
    )
    return code.value(f"extractvalue {{i64, i1}} {pair}, 1", BOOL)


def _pause(code: Body, pool: str, spins: Value) -> None:
    if native.host().is_x86:
        code.emit(code.call("void", "llvm.x86.sse2.pause"))
    with code.when((spins % SPINS_PER_YIELD).equals(SPINS_PER_YIELD - 1)):
        code.emit(f"call void {code.pointer(pool, YIELD)}()")


def _do(code: Body, job: str, inherited: str) -> Value:
    """Run a job. If it has no addresses of its own, it takes the leader's."""
    own = code.word(job, 0).differs(0)
    addresses = code.register(f"select {own}, ptr {code.pointer(job, 0)}, ptr {inherited}")
    return code.run_calls(addresses, code.pointer(job, 1), code.word(job, 2))


def _lead(code: Body) -> None:
    """Run the second job at `data`, which forks; or the first, if the pool at address `first` has another leader."""
    pool = code.register("inttoptr i64 %first to ptr")
    leads = _swap(code, pool, BUSY, 0, 1)
    failed = _do(code, code.at("%data", leads.cast(INT64) * 3), "%addresses")
    with code.when(leads):
        _write(code, pool, BUSY, 0)
    code.leave(failed)


def _fork(code: Body) -> None:
    """Run the `last` jobs at `data` with the pool at address `first`. After each job comes its thread's number."""
    pool = code.register("inttoptr i64 %first to ptr")

    def line_of(number: Value) -> str:
        return code.at(pool, _line(code.word("%data", number * 4 + 3)))

    with code.loop(1, code.last) as loop:
        line = line_of(loop.index)
        for index, pointer in ((JOB, code.at("%data", loop.index * 4)), (ADDRESSES, "%addresses")):
            code.emit(f"store ptr {pointer}, ptr {code.at(line, index)}")
        _write(code, line, STATE, OFFERED)
        with code.when(_read(code, line, ASLEEP).differs(0)), code.when(_swap(code, line, ASLEEP, 1, 0)):
            code.emit(f"call void {code.pointer(pool, RELEASE)}(ptr {code.pointer(line, LOCK)})")
    own = _do(code, "%data", "%addresses")

    with code.loop(1, code.last) as loop:
        _work(code, line_of(loop.index))
    with code.loop(1, code.last, carried=[own]) as loop:
        line = line_of(loop.index)
        with code.loop(0, code.constant(2**62)) as spin:
            state = _read(code, line, STATE)
            spin.stop = state.differs(CLAIMED)
            with code.when(~spin.stop):
                _pause(code, pool, spin.index)
        loop.carried = [loop.carried[0] | state]
    code.leave(loop.carried[0])


def _work(code: Body, line: str) -> Value:
    """Do a line's job, if it is on offer, and say whether it was. To look is cheaper than to try to claim it."""
    on_offer = _read(code, line, STATE).equals(OFFERED)
    with code.when(on_offer), code.when(_swap(code, line, STATE, OFFERED, CLAIMED)):
        _write(code, line, STATE, _do(code, code.pointer(line, JOB), code.pointer(line, ADDRESSES)))
    return on_offer


def _serve(code: Body) -> None:
    """A helper's life. Its one argument is its line."""
    line = "%addresses"
    pool = code.pointer(line, POOL)
    with code.loop(0, code.constant(2**62), carried=[code.constant(0)]) as loop:
        on_offer, spins = _work(code, line), loop.carried[0]
        _pause(code, pool, spins)
        tired = spins > SPINS_BEFORE_SLEEP
        with code.when(tired & ~on_offer):
            _write(code, line, ASLEEP, 1)
            code.emit(f"call i32 {code.pointer(pool, ACQUIRE)}(ptr {code.pointer(line, LOCK)}, i32 1)")
        loop.carried = [(on_offer | tired).select(0, spins + 1)]


def _python(name: str, returns: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(returns, *arguments)((name, ctypes.pythonapi))


class Pool:
    def __init__(self) -> None:
        self.lead, self.fork, self.serve = compile_bodies([_lead, _fork, _serve])
        self.words = aligned_empty((_line(MOST_THREADS),), INT64)
        self.address = address_of(self.words)
        self.reset()
        _python("Py_IncRef", None, ctypes.py_object)(self)  # helpers outlive the interpreter, so this must too
        after_fork(self.reset)

    def reset(self) -> None:
        """Start with no helpers, as the child of a `fork` has."""
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        functions = (give_way, ctypes.pythonapi.PyThread_acquire_lock, ctypes.pythonapi.PyThread_release_lock)
        self.words[:] = 0
        self.words[YIELD : RELEASE + 1] = [ctypes.cast(function, ctypes.c_void_p).value for function in functions]
        self.threads = 1

    def leading(self, words: Words, alone: Job, helped: Job) -> Call:
        """A call that runs a job with forks in it, unless the helpers are taken. Both jobs give the same results."""
        return self.lead.address, words.add([*alone, *helped]), self.address, 0

    def forking(self, words: Words, jobs: Mapping[int, Job]) -> Call:
        """A call that runs jobs at once, each on the thread with its number. The first is the caller's own."""
        data = words.add([word for thread, job in jobs.items() for word in (*job, thread)])
        return self.fork.address, data, self.address, len(jobs)

    def grow(self, threads: int) -> None:
        """See that there are enough helpers for this many threads, the leader included."""
        with lock:
            for number in range(self.threads, threads):
                sleep_lock = _python("PyThread_allocate_lock", ctypes.c_void_p)()
                _python("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(sleep_lock, 1)
                line = self.words[_line(number) :]
                line[[LOCK, POOL]] = sleep_lock, self.address
                start = _python("PyThread_start_new_thread", ctypes.c_ulong, ctypes.c_void_p, ctypes.c_void_p)
                start(self.serve.address, address_of(line))  # if it fails, leaders do that helper's jobs
                self.threads = number + 1


_pool: list[Pool] = []


def pool() -> Pool:
    if not _pool:
        _pool.append(Pool())  # if two threads get here at once, both go on to use the first pool
    return _pool[0]
