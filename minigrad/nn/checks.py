"""Checks that layers, losses and optimizers share."""

import math
import operator
from collections.abc import Callable
from typing import Any

from minigrad.autodiff.formulas import Ops, Values, formula
from minigrad.autodiff.operands import INT64


def count_of(name: str, value: int, least: int = 1) -> int:
    """A setting that is a whole number."""
    if not hasattr(value, "__index__") or operator.index(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return operator.index(value)


def amount_of(name: str, value: float, most: float = math.inf) -> float:
    """A setting that is a finite number from 0 to `most`."""
    if not (0 <= value <= most and math.isfinite(value)):
        limits = "finite and at least 0" if most == math.inf else f"from 0 to {most}"
        raise ValueError(f"{name} must be {limits}, not {value!r}")
    return float(value)


@formula
def indices_of(ops: Ops, values: Values, size: int, error: Callable[[Any], Exception]) -> tuple[Any, ...]:
    """The values as int64. The first that is not one of 0, 1, ... `size` - 1 raises `error(value)`."""
    indices = values if values.dtype is INT64 else values.astype(INT64)
    ok = (indices >= 0) & (indices < size)
    ops.require(ok if indices is values else ok & (indices == values), values, error)
    return indices, None
