"""What transforms take and give: trees of tensors, and modules."""

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.operands import as_tensor, leaf_types, operand_for
from minigrad.autodiff.ops.shapes import broadcast_to
from minigrad.autodiff.trees import Tree, leaves, map_like, map_tree, refilled


def is_module(x: Any) -> bool:
    return hasattr(x, "parameters")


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
        with contextlib.suppress(ValueError):  # unless its rows differ in length
            return as_tensor(tree)
    return refilled(tree, [number_lists_as_tensors(part) for part in tree])


def as_tensors(tree: Tree, advice: str) -> Tree:
    """The tree with a tensor for each leaf. The advice is for a leaf that cannot be one."""

    def one(x: Any) -> Tensor:
        if callable(x) or isinstance(x, str):
            raise TypeError(f"a {type(x).__name__} is not a tensor; {advice}")
        return as_tensor(x)

    return tree if type(tree) is Tensor else map_tree(one, number_lists_as_tensors(tree))


def floats(x: Tree) -> Tree:
    """What is differentiated with respect to, with a module or a float tensor for each leaf."""

    def checked(leaf: Any) -> Any:
        if not is_module(leaf) and (leaf := as_tensor(leaf)).dtype.kind != "f":
            raise ValueError(f"only floats have gradients, and this argument is {leaf.dtype}; write 3.0 for 3")
        return leaf

    return map_tree(checked, number_lists_as_tensors(x))


def tensors_of(x: Tree) -> Tree:
    return map_tree(lambda leaf: list(leaf.parameters()) if is_module(leaf) else leaf, x)


def fitted(name: str, given: Tree, like: Tree) -> list[Tensor]:
    """A tensor like each leaf of `like`, broadcast from the matching part of `given` or from one number for all."""

    def fit(x: Tensor | None, part: Any) -> Tensor | None:
        return None if x is None else broadcast_to(as_tensor(operand_for(x, part), x.dtype), x.shape)

    parts = map_tree(lambda _: given, like) if isinstance(given, int | float | np.generic) else given
    try:
        return leaves(map_tree(lambda _, found: found, like, map_like(fit, like, parts)))  # in the order of `like`
    except ValueError as error:
        raise type(error)(f"the {name} does not fit: {error}") from None


def varying(f: Callable[..., Any], argnums: Any, args: Sequence[Any], kwargs: Any) -> tuple[Callable[..., Any], Tree]:
    """`f` as a function of the arguments at `argnums` alone, and those arguments."""
    is_many = isinstance(argnums, tuple | list)
    places = [operator.index(place) for place in (argnums if is_many else [argnums])]
    if not all(-len(args) <= place < len(args) for place in places):
        raise TypeError(f"argnums is {argnums}, but the function was given {len(args)} positional arguments")
    if len({place % len(args) for place in places}) < len(places):
        raise ValueError(f"an argument is repeated in argnums={argnums}")

    def of_those(x: Tree) -> Any:
        given = list(args)
        for place, part in zip(places, x if is_many else [x], strict=True):
            given[place] = part
        return f(*given, **kwargs)

    return of_those, tuple([floats(args[place]) for place in places]) if is_many else args[argnums]
