"""Small parameters laid end to end, so that an eager step pays for the ops of an update once and not for each."""

from collections.abc import Callable
from itertools import accumulate, chain, pairwise
from operator import attrgetter, is_not
from typing import Any, TypeAlias

import numpy as np

from minigrad.autodiff.core import Function, Tensor
from minigrad.autodiff.operands import CPU, TensorLike, as_dtype
from minigrad.autodiff.variable import Buffer, Parameter, clock

State: TypeAlias = dict[str, Buffer]
Member: TypeAlias = tuple[Parameter, Any, State]  # a parameter, its gradient or None, and its state

BLOCK_SIZE = 2**15  # elements, roughly: beyond this, copying them together costs more than the ops that it spares

_current = attrgetter("current")
_elementwise: set[Callable[..., Any]] = set()


def elementwise(update: Function) -> Function:
    """Mark an optimizer's `update` as one that treats each element by itself, whatever the shape."""
    _elementwise.add(update)
    return update


def is_elementwise(update: Any) -> bool:
    return getattr(update, "__func__", None) in _elementwise


class Block(Buffer):
    """Several parameters as one vector, with their state joined likewise. `assign` gives each its part, as a view."""

    def __init__(self, members: list[Member]) -> None:
        parameters, _, states = zip(*members, strict=True)
        super().__init__(_joined([parameter.value() for parameter in parameters]))
        edges = accumulate((parameter.size for parameter in parameters), initial=0)
        self.places = [slice(*span) for span in pairwise(edges)]
        self.state: State = {}
        self.parts: list[tuple[Buffer, Tensor, Any]] = [(self, self.current, parameters)]  # with each first value
        for name in states[0]:
            buffers = [state[name] for state in states]
            values = [buffer.value() for buffer in buffers]
            whole = self.state[name] = Buffer(_joined(values) if values[0].shape else values[0])
            self.parts.append((whole, whole.current, buffers))
        self.variables = [variable for _, _, variables in self.parts for variable in variables]
        self.handed_out = list(map(_current, self.variables))

    def assign(self, data: TensorLike) -> None:
        super().assign(data)
        for whole, first_value, variables in self.parts:
            if whole.current is not first_value:
                self._hand_out(whole.current, variables)
        self.handed_out = list(map(_current, self.variables))
        clock.now = object()

    def _hand_out(self, whole: Tensor, variables: list[Any]) -> None:
        """As `store` does, in half its time. Having been read, none of the variables is `private`."""
        array, dtype = whole.array, whole.dtype
        for variable, place in zip(variables, self.places, strict=True):
            if not variable.shape:
                variable.current = whole
            else:
                part = array[place] if len(variable.shape) == 1 else array[place].reshape(variable.shape)
                variable.current = Tensor(part, dtype, CPU, variable.history)

    def is_stale(self) -> bool:
        """Whether anything else has changed its parameters or their state."""
        return any(map(is_not, self.handed_out, map(_current, self.variables)))


class Blocks:
    """The blocks of an optimizer or a group. They are kept for as long as the same parameters learn."""

    __slots__ = ("alone", "blocks", "learning")

    def __init__(self) -> None:
        self.learning: list[int] = []  # the ids of the parameters and of their state
        self.blocks: list[tuple[Block, list[int]]] = []  # each with its places among the members
        self.alone: list[int] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Blocks, ()

    def join(self, members: list[Member]) -> list[Any]:
        """The members, with blocks in the place of the small ones."""
        parameters, _, states = zip(*members, strict=True)
        learning = list(map(id, chain(parameters, *map(dict.values, states))))
        if learning != self.learning or any(block.is_stale() for block, _ in self.blocks):
            blocks = [(Block([members[place] for place in run]), run) for run in _runs(members)]
            alone = sorted(set(range(len(members))).difference(*[run for _, run in blocks]))
            self.learning, self.blocks, self.alone = learning, blocks, alone
        joined: list[Any] = [members[place] for place in self.alone]
        for block, run in self.blocks:
            joined.append((block, _joined([members[place][1] for place in run]), block.state))
        return joined


def _joined(tensors: list[Any]) -> Tensor:
    array = np.concatenate([x.array for x in tensors], axis=None)
    return Tensor(array, as_dtype(array.dtype), CPU)


def _runs(members: list[Member]) -> list[list[int]]:
    """For each block, the places of its parameters. They share a dtype, and each single number in their state."""
    runs: dict[Any, list[int]] = {}
    total = 0
    for place, (parameter, _, state) in enumerate(members):
        is_small = parameter.shape and parameter.size <= BLOCK_SIZE // 2 and parameter.backend is CPU
        if is_small and all(x.dtype is parameter.dtype and x.shape in ((), parameter.shape) for x in state.values()):
            total += parameter.size
            numbers = [(name, None if x.shape else x.item()) for name, x in state.items()]
            runs.setdefault((total // BLOCK_SIZE, parameter.dtype, *numbers), []).append(place)
    return [run for run in runs.values() if len(run) > 1]
