"""The stand-in's `cupy.cuda`: a launcher, streams and graphs that refuse what CUDA would refuse or get wrong."""

import ctypes
import re
import threading
import weakref
from types import SimpleNamespace

import numpy as np

_sources = {}  # the LLVM IR of each piece of PTX, which is what the host runs
_local = threading.local()


def _watch_compiler():
    from minigrad.compiler.targets.cuda import ptx

    def assemble(ir, real=ptx.assemble):
        _sources[code := real(ir)] = ir
        return code

    if ptx.assemble.__module__ != __name__:
        ptx.assemble = assemble


def _refuse_in_capture(what, error=RuntimeError):
    if get_current_stream()._captured is not None:
        raise error(f"{what} is not allowed during a stream capture")


def _parameter_sizes(ptx):
    """For each kernel, the bytes of each of its parameters."""
    entries = re.findall(r"\.entry (\w+)\((.*?)\)", ptx.decode(), re.S)
    return {name: [int(bits) // 8 for bits in re.findall(r"\.param \.[a-z](\d+)", text)] for name, text in entries}


class Stream:
    def __init__(self, non_blocking=False):
        self._can_capture, self._captured, self._spoilt = non_blocking, None, False

    @property
    def ptr(self):
        return id(self)

    def __enter__(self):
        self._before, _local.stream = get_current_stream(), self
        return self

    def __exit__(self, *exception):
        _local.stream = self._before

    def begin_capture(self):
        if not self._can_capture or self._captured is not None:
            raise RuntimeError("cannot capture on this stream")
        self._captured, self._spoilt = [], False

    def end_capture(self):
        launches, self._captured = self._captured, None
        if launches is None or self._spoilt:
            raise RuntimeError("cudaErrorStreamCaptureInvalidated")
        return Graph(launches)

    def synchronize(self):
        self._spoilt = self._captured is not None
        _refuse_in_capture("waiting")


_default_stream = Stream()


def get_current_stream():
    return getattr(_local, "stream", _default_stream)


class Graph:
    def __init__(self, launches):
        self._launches = launches

    def launch(self):
        _refuse_in_capture("launching a graph")
        for run in self._launches:
            run()


class Module:
    def load(self, ptx):
        from tests.compiler.cuda.host import HostModule

        self._sizes, self._host = _parameter_sizes(ptx), HostModule(_sources[ptx], flushes=b".ftz" in ptx)

    def get_function(self, name):
        if name not in self._sizes:
            raise RuntimeError("CUDA_ERROR_NOT_FOUND: named symbol not found")
        return lambda grid, block, arguments: self._launch(name, grid, block, arguments)

    def _launch(self, name, grid, block, arguments):
        assert type(grid) is type(block) is type(arguments) is tuple
        assert 0 < grid[0] < 2**31 and 0 < block[0] <= 1024, "CuPy would launch one block of an empty grid"
        values = [_by_value(argument) for argument in arguments]
        assert [ctypes.sizeof(value) for value in values] == self._sizes[name], "CUDA would not check the arguments"
        needed = [weakref.ref(x) for x in (self, *arguments) if not isinstance(x, np.generic)]
        host = self._host

        def run():
            assert all(reference() is not None for reference in needed), "a graph does not keep its arrays alive"
            host.launch(name, grid[0], block[0], values)

        captured = get_current_stream()._captured
        run() if captured is None else captured.append(run)


def _by_value(argument):
    if isinstance(argument, np.generic):
        return np.ctypeslib.as_ctypes_type(argument.dtype)(argument.item())
    assert hasattr(argument, "get"), f"pass device arrays and NumPy scalars, not {type(argument).__name__}"
    assert argument.flags.c_contiguous, "a kernel gets no strides"
    return ctypes.c_void_p(argument.data.ptr)


class Device:
    def __init__(self, number):
        assert number == 0

    @property
    def attributes(self):
        return {"MultiProcessorCount": 132}


class OutOfMemoryError(MemoryError):
    pass


class MemoryPool:
    """Counts the bytes of the live arrays, and refuses one that would pass the limit."""

    def __init__(self):
        self._limit, self._used, self._owners = 0, 0, set()

    def set_limit(self, size):
        self._limit = size

    def used_bytes(self):
        return self._used

    def _add(self, host):
        owner = host if host.base is None else host.base
        if id(owner) in self._owners:
            return
        if self._limit and self._used + owner.nbytes > self._limit:
            raise OutOfMemoryError(f"no room for {owner.nbytes} bytes beside {self._used}")
        self._owners.add(id(owner))
        self._used += owner.nbytes
        weakref.finalize(owner, self._remove, id(owner), owner.nbytes)

    def _remove(self, owner, size):
        self._owners.remove(owner)
        self._used -= size


memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
runtime = SimpleNamespace(
    getDevice=lambda: 0, getDeviceCount=lambda: 1, deviceSynchronize=lambda: _refuse_in_capture("waiting")
)
