"""The arguments and results of a call: nested tuples, lists and dicts, and the signature that a trace is kept under."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from types import MethodType
from typing import Any

import numpy as np

from minigrad.autodiff.backward import is_used_up
from minigrad.autodiff.core import Tensor
from minigrad.autodiff.trees import MAX_DEPTH
from minigrad.staging.guards import PLAIN, plain_key


def is_branch(value: Any) -> bool:
    kind = type(value)
    return kind in (tuple, list, dict, OrderedDict) or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def children(branch: Any) -> Iterable[Any]:
    return branch.values() if isinstance(branch, dict) else branch


def maker(branch: Any) -> Callable[[Sequence[Any]], Any]:
    """A function from new children to a container like this one."""
    kind = type(branch)
    if isinstance(branch, dict):
        keys = list(branch)
        return lambda values: kind(zip(keys, values, strict=True))
    return getattr(kind, "_make", kind)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    return maker(tree)([map_leaves(function, child) for child in children(tree)]) if is_branch(tree) else function(tree)


def parts(tree: Any) -> list[Any]:
    """Every container, key and leaf."""
    if not is_branch(tree):
        return [tree]
    inside = [*tree, *tree.values()] if isinstance(tree, dict) else tree
    return [tree, *(part for child in inside for part in parts(child))]


def is_numeric_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biuf"


def describe(
    values: Iterable[Any], signature: list[Any], tensors: dict[int, Tensor], arrays: list[np.ndarray], depth: int = 0
) -> None:
    """Add the values' kinds, shapes and plain values to `signature`, and collect their tensors and NumPy arrays."""
    for value in values:
        kind = type(value)
        if kind is Tensor:
            if (key := id(value)) in tensors:
                signature.append(("same as", list(tensors).index(key)))
            else:
                tensors[key] = value
                signature.append((value.shape, value.dtype, value.backend, value.history and is_used_up(value)))
        elif is_numeric_array(value):
            arrays.append(value)
            signature.append((value.shape, value.dtype.str))
        elif isinstance(value, PLAIN):
            signature.append(plain_key(value))
        elif is_branch(value):
            if depth > MAX_DEPTH:
                signature.append("too deep")
                return
            signature.append((kind, len(value), None))
            if isinstance(value, dict):
                describe(value.keys(), signature, tensors, arrays, depth + 1)
            describe(children(value), signature, tensors, arrays, depth + 1)
        else:  # a bound method is made anew each time it is looked up
            signature.append((id(value.__func__), id(value.__self__)) if kind is MethodType else id(value))
