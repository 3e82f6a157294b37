"""What a loss tells `fit` and `evaluate` beyond its value, so that their logs do not depend on the batches.

Most losses are means over rows, and their batches pool by their numbers of rows. A weighted mean and a sum do not.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from minigrad.autodiff import Tensor, where
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import TensorLike, as_tensor
from minigrad.autodiff.variable import Buffer, Parameter


class Ratio(NamedTuple):
    """Two sums over rows. Batches pool by adding up each."""

    total: Tensor
    weight: Tensor

    def value(self) -> Tensor:
        """A weight of zero divides by one, so a plain sum is a ratio too."""
        return self.total / where(self.weight > 0, self.weight, 1)


class WeightedLoss(Buffer, Parameter):
    """A loss that equals its `ratios` plus a `rest`, which is a mean over rows. Adding and scaling keep that form.

    It is no variable. But only for a subclass does Python prefer the right operand's method in `buffer * loss`.
    """

    __slots__ = ("_plain", "ratios", "rest")

    def __init__(self, value: Tensor, ratios: Sequence[Ratio], rest: TensorLike = 0.0) -> None:
        Tensor.__init__(self, value.array, value.dtype, value.backend, value.history)
        self._plain, self.ratios, self.rest = value, ratios, rest

    def value(self) -> Tensor:
        return self._plain

    def __add__(self, other: TensorLike) -> Tensor:
        if isinstance(other, WeightedLoss):
            return WeightedLoss(self._plain + other._plain, [*self.ratios, *other.ratios], self.rest + other.rest)
        return WeightedLoss(self._plain + other, self.ratios, self.rest + other)

    def _scaled(self, value: Tensor, factor: TensorLike) -> Tensor:
        factor = as_tensor(factor, self.dtype, self.backend)
        ratios = [Ratio(total * factor, weight) for total, weight in self.ratios]
        return WeightedLoss(value, ratios, factor * self.rest)

    def __mul__(self, factor: TensorLike) -> Tensor:
        return self._scaled(self._plain * factor, factor)

    def __truediv__(self, divisor: TensorLike) -> Tensor:
        return self._scaled(self._plain / divisor, 1 / divisor)

    def __neg__(self) -> Tensor:
        return self * -1

    def __sub__(self, other: TensorLike) -> Tensor:
        return self + -other

    def __rsub__(self, other: TensorLike) -> Tensor:
        return -self + other

    def mean(self, *axes: Any, **options: Any) -> Tensor:
        return self._plain.mean(*axes, **options) if self.shape or axes or options else self

    __radd__, __rmul__ = __add__, __mul__


class SummedLoss(WeightedLoss):
    """A sum over rows. Arithmetic gives a plain tensor, since it may well make a mean, as in `loss / len(y)`."""

    __slots__ = ()

    def __add__(self, other: TensorLike) -> Tensor:
        if isinstance(other, SummedLoss):
            return summed(self._plain + other._plain)
        return self._plain + as_tensor(other, backend=self.backend)

    def _scaled(self, value: Tensor, factor: TensorLike) -> Tensor:
        return value

    __radd__ = __add__


class Logits(NamedTuple):
    """What a cross-entropy took."""

    are_binary: bool
    width: int  #: of a row


class _ThisThread(threading.local):
    measured_by: Any = False  # inside `measuring`, the tracer or None
    binary_logits: Any = None  # a weak reference
    class_axis: int | None = None
    logits: Logits | None = None


_this_thread = _ThisThread()


@contextmanager
def measuring(afresh: bool = True) -> Iterator[None]:
    """A block in which `fit` or `evaluate` measures a batch. Anywhere else, a loss is a plain tensor."""
    outer = _this_thread.measured_by
    if afresh:
        _this_thread.binary_logits = _this_thread.class_axis = _this_thread.logits = None
    try:
        _this_thread.measured_by = mode.hook
        yield
    finally:
        _this_thread.measured_by = outer


def is_measuring() -> bool:
    return _this_thread.measured_by is mode.hook


def note_binary_logits(logits: Tensor) -> None:
    """Accuracy cannot always tell logits from probabilities by their values, but a loss knows which it takes."""
    _this_thread.binary_logits = weakref.ref(logits)
    if is_measuring():
        _this_thread.logits = Logits(True, math.prod(logits.shape[1:]))


def are_binary_logits(outputs: Any) -> bool:
    """Whether the latest binary loss took these outputs; or, while a batch is measured, whether there was one."""
    noted = _this_thread.binary_logits
    return noted is not None and (is_measuring() or noted() is outputs)


def note_class_logits(logits: Tensor, axis: int) -> None:
    if len(logits.shape) > 2:
        _this_thread.class_axis = axis
    if is_measuring():
        _this_thread.logits = Logits(False, logits.shape[axis])


def noted_logits() -> Logits | None:
    """Those of the last cross-entropy in the batch that was measured last, even if a loss of the user's called it."""
    return _this_thread.logits


def noted_class_axis() -> int | None:
    """While a batch is measured, the axis on which its loss took the classes, if there was a choice."""
    return _this_thread.class_axis if is_measuring() else None


def weighted_mean(total: Tensor, weight: Tensor) -> Tensor:
    ratio = Ratio(total, weight)
    return WeightedLoss(ratio.value(), [ratio]) if is_measuring() else ratio.value()


def summed(total: Tensor) -> Tensor:
    if not is_measuring():
        return total
    return SummedLoss(total, [Ratio(total, as_tensor(0, total.dtype, total.backend))])
