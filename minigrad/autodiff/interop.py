"""Tensors in the hands of NumPy, SciPy and `math`: a gradient flows, or the call is refused.

A NumPy function of a tensor that needs a gradient runs our op of the same name. All else gets plain arrays and
numbers, unless it would compute floats from them that look as if they had a gradient.
"""

import functools
import inspect
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np

from minigrad.autodiff.backward import has_graph, is_live, is_used_up
from minigrad.autodiff.callers import current_call, module_of, package_of
from minigrad.autodiff.core import Tensor, method, next_serial
from minigrad.autodiff.mode import mode, using

#: These show or score what they are given, and hand nothing back to the computation.
_CONSUMERS = ("matplotlib", "mpl_toolkits", "seaborn", "plotly", "pandas", "sklearn", "minigrad")
#: These have no gradient to lose.
_STEP_FUNCTIONS = (math.isnan, math.isinf, math.isfinite, math.isclose, math.floor, math.ceil, math.trunc, np.round)
#: These write to an argument, and return nothing.
_WRITERS = ("at", "copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask")

#: What NumPy calls for an operator with an array on its left and a tensor on its right.
_OPERATORS = {np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.power, np.matmul}
_OPERATORS |= {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
_OPERATORS |= {np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift}

_signature = functools.cache(inspect.signature)

#: Ops that we have under another spelling.
_SYNONYMS: dict[Any, Callable[..., Any]] = {
    np.all: Tensor.all,
    np.any: Tensor.any,
    np.amax: Tensor.max,
    np.amin: Tensor.min,
    np.ravel: Tensor.flatten,
    np.dot: lambda a, b: a * b if not np.ndim(a) * np.ndim(b) else a @ b if np.ndim(b) <= 2 else NotImplemented,
}


def _refuse(name: str, *tensors: Tensor) -> None:
    """Raise, unless no gradient can reach these tensors any more, as with `loss / 2` after `loss.backward()`."""
    if not tensors or any(map(is_live, tensors)):
        raise TypeError(
            f"no gradient flows through {name}; use minigrad's ops (mg.stack joins a list of tensors) or "
            "mg.custom_gradient, or take a constant with .numpy() or .item()"
        )


@contextmanager
def differentiating(may_nest: bool = True) -> Iterator[Callable[[Any], None]]:
    """Run code whose result is to be differentiated. Yields a check, to be called on that result.

    `float(x)` may be for a log, so it is refused only if the result was not finished by then.
    """
    floats_taken: list[int] = []

    def check(result: Any) -> None:
        is_computed = isinstance(result, Tensor) and has_graph(result)
        if floats_taken and not (is_computed and result.history.serial < floats_taken[0]):
            _refuse("float()")

    with using(floats_taken=floats_taken, values_read=None, may_nest=may_nest):
        yield check


def _would_lose_gradient(x: Tensor, caller: FrameType) -> bool:
    """Whether a gradient would be lost if this caller computed with the plain values of `x`."""
    if not mode.grad_enabled or not x.requires_grad or is_used_up(x):
        return False
    if mode.values_read is not None:  # inside a `custom_gradient`, whose rule supplies the gradient
        mode.values_read.append(x.value())
        return False
    if mode.floats_taken is not None:
        return True
    while package_of(caller) in ("numpy", "scipy") and caller.f_back:
        if module_of(caller).startswith("numpy.testing"):
            return False
        caller = caller.f_back
    return package_of(caller) not in _CONSUMERS


@method()
def __float__(x: Tensor) -> float:
    if x.requires_grad:
        caller = sys._getframe(1)
        function, _ = current_call(caller)
        is_math = getattr(function, "__module__", None) in ("math", "cmath")
        if is_math and function not in _STEP_FUNCTIONS and _would_lose_gradient(x, caller):
            _refuse(f"{function.__module__}.{function.__name__}", x)
        if package_of(caller) in ("numpy", "scipy") and _would_lose_gradient(x, caller):
            _refuse("NumPy or SciPy", x)
        is_harmless = is_math or isinstance(function, str)  # as in "%f" % x
        if mode.floats_taken is not None and not is_harmless and _would_lose_gradient(x, caller):
            mode.floats_taken.append(next_serial())
    return float(x.item())


@method()
def __array__(x: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    """Outside a function that is being differentiated, a plain `np.asarray(x)` takes a constant."""
    if copy is False:
        raise ValueError("a tensor's memory is shared only through DLPack; NumPy must take a copy")
    if x.requires_grad:
        caller = sys._getframe(1)
        function, argument = current_call(caller)
        is_plain = package_of(caller) not in ("numpy", "scipy") and not isinstance(argument, list | tuple)
        is_plain = is_plain and mode.floats_taken is None and not _draws_floats(function)
        if not is_plain and _would_lose_gradient(x, caller):
            _refuse("NumPy or SciPy", x)
    return np.asarray(x.numpy(), dtype)


def _draws_floats(function: Any) -> bool:
    """Whether it is a method of NumPy's random generators such as `normal`, whose draws move with its arguments."""
    owner, _, name = str(getattr(function, "__qualname__", "")).partition(".")
    return owner in ("Generator", "RandomState") and name not in ("choice", "multinomial", "binomial", "poisson")


@method()
def __array_function__(x: Tensor, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if function in (np.shape, np.ndim, np.size, np.result_type):
        return function.__wrapped__(*args, **kwargs)
    return _call(function, args, kwargs, sys._getframe(1))


@method()
def __array_ufunc__(x: Tensor, ufunc: np.ufunc, how: str, *args: Any, **kwargs: Any) -> Any:
    caller = sys._getframe(1)
    is_operator = how == "__call__" and ufunc in _OPERATORS and isinstance(args[0], np.ndarray | np.generic)
    # `array += x` asks for `out`, and binds the name to what is returned.
    if is_operator and (not kwargs or (list(kwargs) == ["out"] and not callable(current_call(caller)[0]))):
        return _our_op(ufunc)(*args)
    if _tensors_in(kwargs.get("out")) or (how == "at" and isinstance(args[0], Tensor)):
        raise TypeError(f"np.{ufunc.__name__} cannot write to a tensor, which never changes; use its result")
    return _call(ufunc if how == "__call__" else getattr(ufunc, how), args, kwargs, caller)


def _call(function: Any, args: Sequence[Any], kwargs: dict[str, Any], caller: FrameType) -> Any:
    """Our op, if a gradient flows through it. Otherwise NumPy's function on arrays, if no gradient is lost."""
    used = args[1:] if function.__name__.endswith("_like") else args  # the first gives only a shape
    at_risk = [x for x in _tensors_in([used, *kwargs.values()]) if _would_lose_gradient(x, caller)]
    # Under a hook, tensors may have no values to hand over: in a `vmap`, or in a loss, for validation too.
    needs_ours = mode.hook is not None and (mode.floats_taken is not None or bool(getattr(mode.hook, "batches", ())))
    if (at_risk or needs_ours) and (result := _our_result(function, args, kwargs)) is not NotImplemented:
        if needs_ours or any(y.requires_grad for y in _tensors_in(result)):
            return result
        at_risk = []
    owner = getattr(function, "__self__", None)  # the ufunc of a method such as `reduce`
    name = "the function " + (function.__name__ if owner is None else f"{owner.__name__}.{function.__name__}")
    if at_risk and (kwargs.get("out") is not None or function.__name__ in _WRITERS):
        _refuse(name, *at_risk)
    with using(grad_enabled=False):
        result = function(*_as_arrays(args), **{key: _as_arrays(value) for key, value in kwargs.items()})
    if at_risk and _has_floats(result) and function not in _STEP_FUNCTIONS:
        _refuse(name, *at_risk)
    return result


def _our_result(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result of our op; `NotImplemented` if there is no such op, or it lacks one of these options."""
    op = _our_op(function)
    if op is None:
        return NotImplemented
    # Our ops lack some of NumPy's options, so the others are not in the same places, and must go by name.
    named = {name: args[place] for place, name in _options(function).items() if place < len(args)}
    args = args[: len(args) - len(named)]
    named = {name.removeprefix("a_"): value for name, value in (named | kwargs).items()}  # clip's a_min and a_max
    named = {name: value for name, value in named.items() if value is not None or name not in ("dtype", "out")}
    try:
        _signature(op).bind(*args, **named)
    except TypeError:
        return NotImplemented
    return op(*args, **named)


@functools.cache
def _our_op(function: Any) -> Any:
    """Our op for a function of NumPy's, or None. It is found by name, so a new op needs no entry here."""
    ops = sys.modules["minigrad.autodiff"]
    if getattr(function, "__module__", None) == "numpy.linalg":  # some of these differ from their namesakes
        return getattr(ops.linalg, function.__name__, None)
    for name in ops.__all__:
        if vars(np).get(name) is function or (isinstance(function, np.ufunc) and name == function.__name__):
            return getattr(ops, name)
    return _SYNONYMS.get(function)


@functools.cache
def _options(function: Any) -> dict[int, str]:
    """The names of the arguments that have a default and may be given by place or by name, by their places."""
    try:
        parameters = enumerate(inspect.signature(function).parameters.values())
    except ValueError:  # some functions that are written in C
        return {}
    return {i: p.name for i, p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD and p.default is not p.empty}


def _tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [x for item in value for x in _tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def _as_arrays(value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = [_as_arrays(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value.numpy() if isinstance(value, Tensor) else value


def _has_floats(result: Any) -> bool:
    if isinstance(result, list | tuple):
        return any(map(_has_floats, result))
    return isinstance(result, float | np.ndarray | np.generic) and np.result_type(result).kind in "fc"
