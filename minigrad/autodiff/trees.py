"""Trees: tuples, lists and dicts, nested. None is a tree with no leaves, and anything else is a leaf."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

Tree: TypeAlias = Any

MAX_DEPTH = 32


def map_tree(function: Callable[..., Any], tree: Tree, *others: Tree, depth: int = 0) -> Tree:
    """`tree` with `function(leaf, *the matching leaves of the others)` for each leaf.

    Dicts match by key, and a list matches a tuple. Trees that do not match raise a `ValueError`.
    """
    if depth > MAX_DEPTH:
        raise ValueError(f"these tuples, lists or dicts are nested more than {MAX_DEPTH} deep")
    for other in others:
        if _outline(other) != _outline(tree):
            raise ValueError(f"{_described(other)} does not match {_described(tree)}")
    if isinstance(tree, dict):
        return {key: map_tree(function, tree[key], *[x[key] for x in others], depth=depth + 1) for key in tree}
    if isinstance(tree, tuple | list):
        return refilled(tree, [map_tree(function, *each, depth=depth + 1) for each in zip(tree, *others, strict=True)])
    return None if tree is None else function(tree, *others)


def map_like(function: Callable[[Any, Tree], Tree], outline: Tree, tree: Tree) -> Tree:
    """`tree` with `function(leaf, part)` for each whole part of it that lies where `outline` has a leaf or None."""
    if not isinstance(outline, dict | tuple | list):
        return function(outline, tree)
    if _outline(outline) != _outline(tree):
        raise ValueError(f"{_described(outline)} does not match {_described(tree)}")
    if isinstance(tree, dict):
        return {key: map_like(function, outline[key], part) for key, part in tree.items()}
    return refilled(tree, [map_like(function, *pair) for pair in zip(outline, tree, strict=True)])


def refilled(sequence: Any, members: list[Any]) -> Any:
    """A list, tuple or named tuple of the same type, with other members."""
    return getattr(type(sequence), "_make", type(sequence))(members)


def leaves(tree: Tree) -> list[Any]:
    found: list[Any] = []
    map_tree(found.append, tree)
    return found


def with_leaves(tree: Tree, new_leaves: Iterable[Any]) -> Tree:
    """A tree like this one with other leaves, given in the order of `leaves`."""
    remaining = iter(new_leaves)
    return map_tree(lambda _: next(remaining), tree)


def _outline(tree: Tree) -> Any:
    """What two trees must share at their top level."""
    if isinstance(tree, dict):
        return tree.keys()
    return len(tree) if isinstance(tree, tuple | list) else None if tree is None else "leaf"


def _described(tree: Tree) -> str:
    if isinstance(tree, dict):
        return f"a dict with the keys {list(tree)}"
    if isinstance(tree, tuple | list):
        return f"a {type(tree).__name__} of {len(tree)}"
    return "None" if tree is None else "a single value"
