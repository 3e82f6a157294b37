"""CuPy, the `"gpu"` device."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.backends.base import Array, Backend, DeviceError, DType, Shape

INSTALL = 'in the minigrad checkout, run pip install ".[cuda13]" (or ".[cuda12]" for a CUDA 12 driver)'
INSUFFICIENT_DRIVER = 35  # cudaErrorInsufficientDriver, which is also the answer when there is no driver
RENAMED = {"pow": "power", "bitwise_right_shift": "right_shift"}


def _brief(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def usable_cupy() -> Any:
    """CuPy, once it has computed something. Otherwise an error that says what is missing."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        reason = _brief(error.__cause__ or error)
        cause = "is not installed" if error.name == "cupy" else f"cannot be imported ({reason})"
        raise DeviceError(f"no usable GPU: CuPy {cause}; {INSTALL}") from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        if getattr(error, "status", None) == INSUFFICIENT_DRIVER:
            cause = "the CUDA driver is missing, or too old for this CuPy; install a current NVIDIA driver"
        else:
            cause = f"no CUDA device was found; check nvidia-smi and CUDA_VISIBLE_DEVICES ({error})"
        raise DeviceError(f"no usable GPU: {cause}") from error
    try:
        x = cupy.zeros((2, 2))
        cupy.matmul(cupy.exp(x), x).get()  # the one needs NVRTC, the other cuBLAS
    except Exception as error:  # a missing library surfaces as any of several types
        raise DeviceError(f"no usable GPU: CuPy cannot run a kernel ({_brief(error)}); {INSTALL}") from error
    return cupy


class CuPyBackend(Backend):
    target = "cuda"

    def __init__(self, cupy: Any = None) -> None:
        super().__init__(cupy or usable_cupy())

    def find(self, primitive: str) -> Callable[..., Array]:
        return super().find(RENAMED.get(primitive, primitive))

    def native(self, dtype: DType) -> Any:
        return dtype

    def to_numpy(self, x: Array) -> np.ndarray:
        return x.get()

    def astype(self, x: Array, dtype: DType) -> Array:
        return x.astype(dtype)

    def fmod(self, a: Array, b: Array) -> Array:
        return self.xp.fmod(a, b)  # CuPy's `remainder` rounds the quotient

    def permute_dims(self, x: Array, axes: Shape) -> Array:
        return self.xp.transpose(x, axes)

    def concat(self, *arrays_then_axis: Any) -> Array:
        *arrays, axis = arrays_then_axis
        return self.xp.concatenate(arrays, axis=axis)

    def scatter_add(self, x: Array, rows: Array, size: int) -> Array:
        sums = self.xp.zeros((size, *x.shape[1:]), dtype="float64")  # they are added one at a time, in any order
        self.xp.add.at(sums, rows, x.astype("float64"))
        return sums.astype(x.dtype)
