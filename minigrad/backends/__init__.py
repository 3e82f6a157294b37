"""Array libraries behind one small set of primitives."""

from minigrad.backends.base import PRIMITIVES, Array, Backend, DeviceError, DType, Shape
from minigrad.backends.registry import device_names, get_backend, register

__all__ = [
    "PRIMITIVES",
    "Array",
    "Backend",
    "DType",
    "DeviceError",
    "Shape",
    "device_names",
    "get_backend",
    "register",
]
