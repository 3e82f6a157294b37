"""A NumPy argument of a traced function."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.operands import CPU, as_tensor
from minigrad.backends import Backend, DType
from minigrad.staging.guards import PLAIN
from minigrad.staging.tracer import Tracer

_METHODS = ("astype", "copy", "flatten", "ravel", "reshape", "squeeze", "transpose", "sum", "mean", "max", "min")
_ARITHMETIC = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow")


class HostArray(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands in for an array, which is not a tensor: it takes another dtype next to a tensor, and NumPy computes on it.

    NumPy's work is noted, and done again before each replay. That is right only where the result's shape
    cannot depend on the values, so anything else is refused.
    """

    def __init__(
        self, tracer: Tracer, feeds: dict[Any, Any], example: Any, compute: Callable[[Sequence[np.ndarray]], Any]
    ) -> None:
        self._tracer, self._feeds, self._example, self.compute = tracer, feeds, example, compute
        self.shape, self.dtype, self.ndim, self.size = example.shape, example.dtype, example.ndim, example.size

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` should find."""
        return type(self._example)

    def as_tensor(self, dtype: DType | None, backend: Backend) -> Tensor:
        x = self._tracer.argument(as_tensor(self._example, dtype, backend))
        compute, dtype = self.compute, x.dtype
        self._feeds[x.array] = lambda arrays: backend.from_numpy(CPU.astype(np.asarray(compute(arrays)), dtype))
        return x

    def _call(self, function: Callable[..., Any], *operands: Any, **options: Any) -> HostArray:
        """`function` of some stand-ins and constants."""
        if options.get("out") is not None or not all(map(_is_constant, options.values())):
            self._refuse()
        if not all(type(x) is HostArray or _is_constant(x) for x in operands):
            self._refuse()
        example = function(*[x._example if type(x) is HostArray else x for x in operands], **options)
        if not isinstance(example, np.ndarray | np.generic):
            self._refuse()
        parts = [x.compute if type(x) is HostArray else _constant(x) for x in operands]
        return HostArray(
            self._tracer, self._feeds, example, lambda arrays: function(*[part(arrays) for part in parts], **options)
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> HostArray:
        if method != "__call__":
            self._refuse()
        return self._call(ufunc, *operands, **options)

    def __getitem__(self, key: Any) -> HostArray:
        return self._call(operator.getitem, self, key if _is_constant(key) else self._refuse())

    def __len__(self) -> int:
        return len(self._example)

    def __getattr__(self, name: str) -> Any:
        if name == "T":
            return self.transpose()
        if name in _METHODS:
            method = getattr(type(self._example), name)
            return lambda *settings, **options: self._call(method, self, *map(self._setting, settings), **options)
        if name.startswith("__") or not hasattr(self._example, name):
            raise AttributeError(f"{type(self._example).__name__!r} object has no attribute {name!r}")
        self._refuse()

    def _setting(self, value: Any) -> Any:
        return value if _is_constant(value) and type(value) is not np.ndarray else self._refuse()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._tracer.refuse("a NumPy argument's values are read or changed; pass a tensor instead")

    __array__ = __bool__ = __float__ = __int__ = __index__ = __contains__ = __setitem__ = _refuse
    __repr__ = __format__ = __reduce_ex__ = _refuse


def _yielding(operate: Callable[[HostArray, Any], Any]) -> Callable[[HostArray, Any], Any]:
    """An operator that is left to a tensor on its right, as an array's is."""
    return lambda self, other: NotImplemented if isinstance(other, Tensor) else operate(self, other)


for _name in (*_ARITHMETIC, "and", "or", "xor", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(HostArray, f"__{_name}__", _yielding(getattr(HostArray, f"__{_name}__")))


def _is_constant(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(_is_constant, value))
    if type(value) is slice:
        return _is_constant((value.start, value.stop, value.step))
    return issubclass(type(value), (*PLAIN, type, np.ndarray))


def _constant(value: Any) -> Callable[[Sequence[np.ndarray]], Any]:
    """A copy of the value for each replay, since a result may be a view of it."""
    saved = copy.deepcopy(value)
    return lambda arrays: saved.copy() if isinstance(saved, np.ndarray) else saved
