"""A stand-in for CuPy on NumPy: the `"standin"` device is `CuPyBackend` on this module.

It has only the names that the backend needs. It refuses what CuPy refuses, and is silently different from NumPy
where CuPy is. `test_fake_cupy.py` says how, and runs on the real CuPy too where there is a GPU.
"""

import collections
import math
import numbers
import sys
import weakref
from types import SimpleNamespace

import numpy as np

from minigrad.backends import gpu
from tests.backends import fake_cuda as cuda

__version__ = "0"

_transfers = collections.Counter()  # copies "to device" and "to host"
_ATOMIC = ("float16", "float32", "float64", "int32", "int64", "uint32", "uint64")
_pool = cuda.MemoryPool()
_GUARD = 256  # bytes on each side of an array that a kernel may be given
#: These only move float32 values, or are cuBLAS. CuPy's other kernels are compiled to take a subnormal for zero.
_KEEP_SUBNORMALS = ("broadcast_to", "dot", "fill", "full", "matmul", "reshape", "transpose", "view", "where")


def get_default_memory_pool():
    return _pool


def _backend():
    cuda._watch_compiler()
    return gpu.CuPyBackend(sys.modules[__name__])


def _operand(x):
    if isinstance(x, ndarray):
        return x._host
    if isinstance(x, numbers.Number | np.generic):
        return x
    raise TypeError(f"Unsupported type {type(x)}")


def _flushed(x):
    if getattr(x, "dtype", None) != np.float32:
        return x
    subnormal = np.abs(x) < np.finfo("float32").tiny
    return np.where(subnormal, np.copysign(np.float32(0), x), x) if subnormal.any() else x


def _kernel(function, operands):
    """`function` with its first few arguments on the device. The result is an array, and nothing warns."""
    flush = (lambda x: x) if function.__name__ in _KEEP_SUBNORMALS else _flushed

    def launch(*arguments, **settings):
        cuda._refuse_in_capture(
            "cuBLAS" if function in (np.matmul, np.dot) else "this stand-in's kernel", NotImplementedError
        )
        with np.errstate(all="ignore"):
            arrays = [flush(_operand(x)) for x in arguments[:operands]]
            return ndarray(flush(function(*arrays, *arguments[operands:], **settings)))

    return launch


def _wrapped(index, size):
    return np.asarray(_operand(index) if isinstance(index, ndarray) else index) % (size or 1)


class ndarray:
    """It wraps NumPy's array, as `np.asarray` would ignore the `__array__` of a subclass."""

    __array_ufunc__ = None

    def __init__(self, host):
        self._host = np.asarray(host)
        _pool._add(self._host)
        self.shape, self.dtype = self._host.shape, self._host.dtype
        self.ndim, self.size = self._host.ndim, self._host.size

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def get(self):
        cuda._refuse_in_capture("a copy to the host")
        _transfers["to host"] += 1
        return self._host.copy()

    def set(self, array):
        cuda._refuse_in_capture("a copy to the device")
        if type(array) is not np.ndarray or (array.shape, array.dtype) != (self.shape, self.dtype):
            raise TypeError("set takes a NumPy array of the same shape and dtype")
        _transfers["to device"] += 1
        self._host[...] = array

    def copy(self):
        result = empty(self.shape, self.dtype)
        result._host[...] = self._host
        return result

    @property
    def data(self):
        return SimpleNamespace(ptr=self._host.ctypes.data)

    @property
    def flags(self):
        return SimpleNamespace(c_contiguous=self._host.flags.c_contiguous)

    @property
    def T(self):
        return ndarray(self._host.T)

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __getitem__(self, key):
        if isinstance(key, ndarray | np.ndarray | list):
            return take(self, key, axis=0)
        return ndarray(self._host[key])

    astype = _kernel(np.ndarray.astype, 1)
    fill = _kernel(np.ndarray.fill, 1)
    reshape = _kernel(np.ndarray.reshape, 1)
    view = _kernel(np.ndarray.view, 1)
    __eq__ = _kernel(np.equal, 2)
    __or__ = _kernel(np.bitwise_or, 2)


def empty(shape, dtype):
    """Full of NaN, and between two bands that must be untouched when it is freed."""
    size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
    memory = np.full(size + 2 * _GUARD, 255, "uint8")
    array = ndarray(memory[_GUARD:-_GUARD].view(dtype).reshape(shape))
    weakref.finalize(array, _check_guards, memory)
    return array


def _check_guards(memory):
    assert (memory[:_GUARD] & memory[-_GUARD:] == 255).all(), "a kernel wrote outside an array"


def dot(a, b, out):
    assert out.flags.c_contiguous and a.dtype == b.dtype == out.dtype
    return _kernel(np.dot, 3)(a, b, out)


def asarray(x):
    if isinstance(x, ndarray):
        return x
    cuda._refuse_in_capture("a copy to the device")
    _transfers["to device"] += 1
    return ndarray(np.array(x))


def concatenate(arrays, axis=0):
    return ndarray(np.concatenate([_operand(x) for x in arrays], axis))


def take(x, indices, axis):
    return ndarray(_operand(x).take(_wrapped(indices, x.shape[axis]), axis))


def _add_at(x, indices, values):
    if x.dtype.name not in _ATOMIC:
        raise TypeError(f"add.at does not support {x.dtype}")
    with np.errstate(all="ignore"):
        np.add.at(_operand(x), _wrapped(indices, x.shape[0]), _operand(values))


_BY_OPERANDS = {
    0: "arange full zeros",
    1: "abs all broadcast_to cos exp expm1 floor log log1p max min negative reshape sin sqrt sum tanh transpose "
    "zeros_like",
    2: "add bitwise_and bitwise_or bitwise_xor divide equal floor_divide less less_equal matmul maximum minimum "
    "fmod multiply not_equal power right_shift subtract",
    3: "where",
}
for _count, _names in _BY_OPERANDS.items():
    globals().update({name: _kernel(getattr(np, name), _count) for name in _names.split()})
globals()["add"].at = _add_at
