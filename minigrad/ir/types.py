"""Shapes and dtypes."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # whatever a backend's library calls an array
Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]

BOOL, INT32, INT64, UINT8, UINT32 = (np.dtype(name) for name in ("bool", "int32", "int64", "uint8", "uint32"))
FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")
