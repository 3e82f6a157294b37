"""LLVM never ends the process, and never keeps Ctrl-C waiting."""

import ctypes
import itertools
import os
import subprocess
import sys
import threading

import llvmlite.binding as llvm
import pytest

import minigrad as mg
from minigrad.compiler.codegen.llvm_thread import in_llvm
from minigrad.compiler.codegen.modules import parse
from minigrad.compiler.targets.cpu import executable, native
from minigrad.compiler.targets.cpu.runtime import compile_bodies
from tests.compiler.cuda.networks import assert_same_run, fit

PRELUDE = """
import atexit, ctypes, itertools, mmap, os, threading, time
import numpy as np
import minigrad as mg

def compiled_sum(size):
    return mg.jit(lambda x: mg.exp(x).sum())(mg.zeros(size)).item()

def compile_for_ever():
    for size in itertools.count(1):
        mg.jit(lambda x: [mg.sin(x + i) for i in range(10)])(mg.zeros(size))
"""

SCATTERED_MEMORY = """
compiled_sum(1)
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_size_t
def reserve(size):
    return libc.mmap(None, ctypes.c_size_t(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, ctypes.c_long(0))
huge = reserve(60 << 30)
while reserve(mmap.PAGESIZE) > huge:  # fill the gaps that Linux would use first
    pass
for page in range(huge, huge + (60 << 30), 3 << 30):  # so that the next free pages are 3 GB apart
    libc.munmap(ctypes.c_size_t(page), ctypes.c_size_t(mmap.PAGESIZE))
print(compiled_sum(40))
"""

CALLING_OUT = """
from minigrad.compiler.targets.cpu import native
if (processor := native.host()).is_x86:
    native.host = lambda: processor._replace(name="x86-64", features="")  # it has no instruction for `floor`
print(mg.jit(lambda x: x // 1)(mg.tensor([-2.5, 2.5])).tolist())
"""

EXIT_IN_LLVM = """
from minigrad.compiler.targets.cpu import native
mg.set_num_threads(1)
compiled_sum(1)
inside, object_code = threading.Event(), native.object_code
def slowly(*arguments):
    inside.set()
    time.sleep(0.3)
    code = object_code(*arguments)
    os.write(1, b"done ")
    return code
native.object_code = slowly
threading.Thread(target=compile_for_ever, daemon=True).start()
inside.wait()
"""

EXIT_IN_FIT = """
model = mg.nn.Sequential(mg.nn.Dense(200, 200, "tanh"), mg.nn.Dense(200, 200))
x, optimizer = np.ones((512, 200), "float32"), mg.optim.SGD(model.parameters(), lr=1e-4)
settings = {"loss": mg.losses.mse, "optimizer": optimizer, "batch_size": 256, "verbose": False}
mg.fit(model, x, x, epochs=1, **settings)
threading.Thread(target=lambda: mg.fit(model, x, x, epochs=10**5, **settings), daemon=True).start()
time.sleep(0.3)
"""

COMPILE_AT_EXIT = """
go = threading.Event()
thread = threading.Thread(target=lambda: go.wait() and print(compiled_sum(30)), daemon=True)
thread.start()
atexit.register(lambda: (go.set(), thread.join(), print(compiled_sum(40))))
compiled_sum(1)
"""

FORK_IN_LLVM = """
threading.Thread(target=compile_for_ever, daemon=True).start()
for size in range(40, 44):
    time.sleep(0.1)
    if not (child := os.fork()):
        os._exit(int(compiled_sum(size)))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


def output_of(script):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.skipif(sys.platform != "linux", reason="it counts on where Linux maps memory")
def test_code_loads_between_huge_arrays():
    assert output_of(SCATTERED_MEMORY) == ["40.0"]


def test_exit_waits_for_a_daemon_thread_to_leave_llvm():
    assert "done" in output_of(EXIT_IN_LLVM)


def test_exit_is_clean_while_a_daemon_thread_and_the_pool_train():
    assert output_of(EXIT_IN_FIT) == []


def test_exit_handlers_compile_and_wait_for_threads_that_do():
    assert output_of(COMPILE_AT_EXIT) == ["30.0", "40.0"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_child_forked_beside_a_compiling_thread_compiles():
    assert output_of(FORK_IN_LLVM) == ["40", "41", "42", "43"]


@pytest.mark.parametrize(("owner", "method"), [(native, "object_code"), (llvm.ModuleRef, "_dispose")])
def test_ctrl_c_is_neither_kept_waiting_nor_lost(owner, method, ctrl_c, monkeypatch):
    answered, waits, real = threading.Event(), [], getattr(owner, method)

    def interrupted(*arguments):
        monkeypatch.undo()
        ctrl_c()
        waits.append(answered.wait(30))
        return real(*arguments)

    factor = 1234.0 + len(method)  # so that the code is new
    function = mg.jit(lambda x: x * factor)
    monkeypatch.setattr(owner, method, interrupted)
    with pytest.raises(KeyboardInterrupt):
        function(mg.ones(3))
    answered.set()
    assert function(mg.ones(3)).tolist() == [factor] * 3
    assert waits == [True]


def test_a_large_program_is_compiled_in_pieces(monkeypatch):
    lines, object_code = [], native.object_code
    monkeypatch.setattr(native, "PIECE_LINES", 300)
    monkeypatch.setattr(native, "object_code", lambda *given: lines.append(given[0].count("\n")) or object_code(*given))
    found = mg.jit(lambda x: [mg.exp(x[:size] * 0) * 4321 for size in range(1, 30)])(mg.ones(30))
    assert [y.tolist() for y in found] == [[4321] * size for size in range(1, 30)]
    assert len(lines) > 2 and max(lines) < 400


def test_pieces_are_compiled_side_by_side(monkeypatch):
    both, object_code = threading.Barrier(2, timeout=30), native.object_code

    def with_the_other(*given):
        both.wait()
        return object_code(*given)

    monkeypatch.setattr(native, "get_num_threads", lambda: 2)
    monkeypatch.setattr(native, "object_code", with_the_other)
    functions = compile_bodies([lambda code, number=number: code.leave(number) for number in range(7000, 7020)])
    assert [ctypes.CFUNCTYPE(ctypes.c_int64)(function.address)() for function in functions] == [*range(7000, 7020)]


def test_code_that_nothing_uses_is_freed(monkeypatch):
    monkeypatch.setattr(native, "CACHED_FUNCTIONS", 0)
    monkeypatch.setattr(native, "_cache", type(native._cache)())
    before = len(native._engines)
    for number in range(10):
        compile_bodies([lambda code, number=number: code.leave(number)])
    assert len(native._engines) <= before + 2


def test_a_mistake_in_the_ir_is_an_exception():
    with pytest.raises(RuntimeError, match="does not dominate"):
        in_llvm(lambda: parse("define i32 @f() {\n%a = add i32 %b, 1\n%b = add i32 %a, 1\nret i32 %b\n}"))


def test_code_that_calls_the_c_library_loads():
    assert output_of(CALLING_OUT) == ["[-3.0,", "2.0]"]


@pytest.mark.parametrize("arenas_that_fit", [0, 1])
def test_fit_runs_eagerly_if_an_arena_cannot_be_had(arenas_that_fit, monkeypatch):
    expected, made, workspace = fit("dense", "cpu", compile=False), itertools.count(), executable._Workspace

    def scarce(plan):
        if next(made) >= arenas_that_fit:
            raise MemoryError
        return workspace(plan)

    monkeypatch.setattr(executable, "_Workspace", scarce)
    with pytest.warns(mg.EagerWarning, match="too little free memory"):
        found = fit("dense", "cpu")
    assert not found[0].compiled
    assert_same_run(found, expected)
