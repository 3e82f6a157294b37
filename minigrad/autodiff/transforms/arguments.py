"""What transforms take and give: trees of tensors, and modules."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.operands import as_tensor, leaf_types
from minigrad.autodiff.trees import Tree, _described, leaves, map_tree


def is_module(x: Any) -> bool:
    return hasattr(x, "parameters")


def map_like(function: Callable[[Any, Tree], Tree], outline: Tree, tree: Tree) -> Tree:
    """`function(leaf, part)` for each leaf or None of `outline`, and the whole part of `tree` that is in its place."""
    if not isinstance(outline, dict | tuple | list):
        return function(outline, tree)
    if isinstance(outline, dict) and isinstance(tree, dict) and outline.keys() == tree.keys():
        return {key: map_like(function, outline[key], part) for key, part in tree.items()}
    if isinstance(outline, tuple | list) and isinstance(tree, tuple | list) and len(outline) == len(tree):
        return _like(tree, [map_like(function, *pair) for pair in zip(outline, tree, strict=True)])
    raise ValueError(f"{_described(outline)} does not match {_described(tree)}")


def _like(sequence: Any, parts: list[Any]) -> Any:
    return getattr(type(sequence), "_make", type(sequence))(parts)  # a named tuple has `_make`


def number_lists_as_tensors(tree: Tree) -> Tree:
    """The tree with a tensor for each list or tuple that holds only numbers, since it spells an array."""
    if isinstance(tree, dict):
        leaves(tree)  # refuses what is nested too deeply
        return {key: number_lists_as_tensors(part) for key, part in tree.items()}
    if not isinstance(tree, tuple | list):
        return tree
    is_named = hasattr(tree, "_make")
    types = leaf_types(tree)
    if types and not is_named and all(issubclass(kind, int | float | np.generic) for kind in types):
        return as_tensor(tree)
    return _like(tree, [number_lists_as_tensors(part) for part in tree])


def as_tensors(tree: Tree, advice: str) -> Tree:
    """The tree with a tensor for each leaf. The advice is for a leaf that cannot be one."""

    def one(x: Any) -> Tensor:
        if callable(x) or isinstance(x, str):
            raise TypeError(f"a {type(x).__name__} is not a tensor; {advice}")
        return as_tensor(x)

    return map_tree(one, number_lists_as_tensors(tree))
