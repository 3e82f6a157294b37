"""Helper threads, which live in native code and never take the GIL.

A leader posts a ticket for jobs 0 to n - 1 and does job 0. Helper i claims job i if it can; the leader does those
that nobody has claimed. So a helper that is asleep, or has no core, delays nothing, and results do not depend on who
did what. Idle helpers spin briefly, yielding their core, and then sleep on one of Python's own portable locks.
"""

import ctypes
import sys
from typing import Any

from minigrad.compiler.codegen.ir import Value
from minigrad.compiler.codegen.llvm_thread import lock
from minigrad.compiler.targets.cpu import native
from minigrad.compiler.targets.cpu.runtime import Body, address_of, aligned_empty, compile_bodies
from minigrad.compiler.threads import MOST_THREADS, after_fork
from minigrad.ir.types import BOOL, INT64

LINE = 16  # words: what two threads write is kept two cache lines apart
# The pool's first line is what the leader posts and the system's functions; its second is the leader's own.
JOBS, ADDRESSES, YIELD, ACQUIRE, RELEASE = range(5)
BUSY, TICKET = LINE, LINE + 1
# Then each job has a line. Tickets are even: CLAIMED is one less while the job is on offer, then the ticket.
CLAIMED, DONE, FAILED, ASLEEP, LOCK, POOL, NUMBER = range(7)
SPINS_PER_YIELD = 64
SPINS_BEFORE_SLEEP = 20_000  # some tenths of a millisecond: longer than Python takes between two compiled steps


def _line(job: Any) -> Any:
    return (job + 2) * LINE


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


def _do(code: Body, jobs: str, number: Value, inherited: str) -> Value:
    """Run a job. If it has no addresses of its own, it takes the leader's."""
    job = code.at(jobs, number * 3)
    own = code.word(job, 0).differs(0)
    return code.run_calls(
        code.register(f"select {own}, ptr {code.pointer(job, 0)}, ptr {inherited}"),
        code.pointer(job, 1),
        code.word(job, 2),
    )


def _fork(code: Body) -> None:
    """Run the `last` jobs at `data`, with the help of the pool at address `first` unless another leader has it."""
    pool = code.register("inttoptr i64 %first to ptr")
    with code.when(~_swap(code, pool, BUSY, 0, 1)):
        with code.loop(0, code.last, carried=[code.constant(0)]) as loop:
            loop.carried = [loop.carried[0] | _do(code, "%data", loop.index, "%addresses")]
        code.leave(loop.carried[0])

    ticket = code.word(pool, TICKET) + 2
    for index, pointer in ((JOBS, "%data"), (ADDRESSES, "%addresses")):
        code.emit(f"store ptr {pointer}, ptr {code.at(pool, index)}")
    with code.loop(1, code.last) as loop:
        line = code.at(pool, _line(loop.index))
        _write(code, line, CLAIMED, ticket - 1)
        with code.when(_read(code, line, ASLEEP).differs(0)), code.when(_swap(code, line, ASLEEP, 1, 0)):
            code.emit(f"call void {code.pointer(pool, RELEASE)}(ptr {code.pointer(line, LOCK)})")
    code.emit(f"store {ticket}, ptr {code.at(pool, TICKET)}")
    own = _do(code, "%data", code.constant(0), "%addresses")

    with code.loop(1, code.last) as loop:
        _work(code, pool, code.at(pool, _line(loop.index)), loop.index, ticket)
    with code.loop(1, code.last, carried=[own]) as loop:
        line = code.at(pool, _line(loop.index))
        with code.loop(0, code.constant(2**62)) as spin:
            spin.stop = _read(code, line, DONE).equals(ticket)
            with code.when(~spin.stop):
                _pause(code, pool, spin.index)
        loop.carried = [loop.carried[0] | code.word(line, FAILED)]
    _write(code, pool, BUSY, 0)
    code.leave(loop.carried[0])


def _work(code: Body, pool: str, line: str, number: Value, ticket: Value) -> None:
    with code.when(_swap(code, line, CLAIMED, ticket - 1, ticket)):
        _write(code, line, FAILED, _do(code, code.pointer(pool, JOBS), number, code.pointer(pool, ADDRESSES)))
        _write(code, line, DONE, ticket)


def _serve(code: Body) -> None:
    """A helper's life. Its one argument is its line."""
    line = "%addresses"
    pool, number = code.pointer(line, POOL), code.word(line, NUMBER)
    with code.loop(0, code.constant(2**62), carried=[code.constant(0)]) as loop:
        offer = _read(code, line, CLAIMED)
        on_offer, spins = (offer & 1).differs(0), loop.carried[0]
        with code.when(on_offer):
            _work(code, pool, line, number, offer + 1)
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
        self.fork, self.serve = compile_bodies([_fork, _serve])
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

    def grow(self, threads: int) -> None:
        """See that there are enough helpers for this many threads, the leader included."""
        with lock:
            for number in range(self.threads, threads):
                sleep_lock = _python("PyThread_allocate_lock", ctypes.c_void_p)()
                _python("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(sleep_lock, 1)
                line = self.words[_line(number) :]
                line[[LOCK, POOL, NUMBER]] = sleep_lock, self.address, number
                start = _python("PyThread_start_new_thread", ctypes.c_ulong, ctypes.c_void_p, ctypes.c_void_p)
                start(self.serve.address, address_of(line))  # if it fails, leaders do that helper's jobs
                self.threads = number + 1


_pool: list[Pool] = []


def pool() -> Pool:
    if not _pool:
        _pool.append(Pool())  # if two threads get here at once, both go on to use the first pool
    return _pool[0]
