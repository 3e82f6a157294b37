"""`vmap`: a function of one example, run on many at once."""

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.mode import using
from minigrad.autodiff.operands import UINT32, positions
from minigrad.autodiff.ops.arranging import moveaxis
from minigrad.autodiff.random import Stream, Streams, key_of, streams
from minigrad.autodiff.transforms.arguments import as_tensors
from minigrad.autodiff.transforms.hook import Transforming
from minigrad.autodiff.transforms.members import Batch, batches_of, joined, split
from minigrad.autodiff.trees import Tree, leaves, map_like, map_tree


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that gives `f` of each member along an axis of its arguments, stacked. `f` runs once, for all.

    `in_axes` is one axis for all positional arguments, or a tuple with one for each. None shares an argument between
    the members, as keywords are shared. `out_axes` says where the members go in the results. For a tuple, list or
    dict of tensors, give one axis or a matching tree. Each member has its own random draws.

    >>> mg.vmap(lambda a, b: a @ b, in_axes=(0, None))(mg.tensor([[1.0, 2.0], [3.0, 4.0]]), mg.tensor([1.0, 1.0]))
    tensor([3., 7.])
    """
    if not callable(f):
        raise TypeError(f"vmap takes a function or a module, not {type(f).__name__}")

    @functools.wraps(f, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        axes = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * len(args)
        if len(axes) != len(args):
            raise ValueError(f"in_axes has {len(axes)} entries, for {len(args)} positional arguments")
        hook, batch = Transforming.now(), Batch(-1)
        with hook.changed(batches=(*hook.batches, batch), batching=True), using(streams=_streams_of(batch)):
            args = map_like(functools.partial(_member, batch), axes, args)
            if batch.size < 0:
                raise ValueError("vmap needs a positional argument to run along, with an axis other than None")
            return map_like(functools.partial(_stacked, batch), out_axes, f(*args, **kwargs))

    return mapped


def _member(batch: Batch, axis: Any, tree: Tree) -> Tree:
    def one(x: Tensor) -> Tensor:
        place = _axis("in_axes", axis, x.ndim, x)
        if batch.size not in (-1, x.shape[place]):
            raise ValueError(f"vmap's arguments must have as many members, not {batch.size} and {x.shape[place]}")
        batch.size = x.shape[place]
        return split(moveaxis(x, place, 0), batch)

    return tree if axis is None else map_tree(one, as_tensors(tree, "share it, with None in in_axes"))


def _stacked(batch: Batch, axis: Any, tree: Tree) -> Tree:
    def one(y: Tensor) -> Tensor:
        return moveaxis(joined(y, batch), 0, _axis("out_axes", axis, y.ndim + 1, y))

    if axis is not None:
        return map_tree(one, as_tensors(tree, "give it None in out_axes"))
    if any(isinstance(y, Tensor) and batch in batches_of(y.value()) for y in leaves(tree)):
        raise ValueError("out_axes is None for a result that differs between members; give it an axis")
    return tree


def _axis(name: str, axis: Any, ndim: int, x: Tensor) -> int:
    if not hasattr(axis, "__index__"):
        raise TypeError(f"{name} holds integers or None, not {axis!r}")
    if not -ndim <= operator.index(axis) < ndim:
        advice = "; None shares an argument between members" if name == "in_axes" else ""
        raise ValueError(f"{name} has the axis {axis}, which is out of range for a value of shape {x.shape}{advice}")
    return operator.index(axis) % ndim


class _MemberStream(Stream):
    """Counts its draws with another stream, and gives each member a key of its own for each."""

    def __init__(self, shared: Stream, batch: Batch) -> None:
        self.key, self.counter, self.shared, self.batch = shared.key, shared.counter, shared, batch

    def peek(self, device: str) -> Tensor:
        key = self.shared.peek(device)
        return key_of(split(positions(self.batch.size, key.backend, UINT32), self.batch) + 1, key)


def _streams_of(batch: Batch) -> Streams:
    own = copy.copy(streams())
    own.update({name: _MemberStream(stream, batch) for name, stream in own.items()})
    return own
