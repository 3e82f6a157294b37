"""Small parameters laid end to end, so that an eager step pays for the ops of an update once and not for each."""

from collections.abc import Callable
from itertools import accumulate, chain, pairwise
from operator import attrgetter, is_not
from typing import Any, TypeAlias

import numpy as np

from minigrad.autodiff.core import Function, Tensor
from minigrad.autodiff.operands import CPU
from minigrad.autodiff.variable import Buffer, Parameter, clock

State: TypeAlias = dict[str, Buffer]
Member: TypeAlias = tuple[Parameter, Any, State]  # a parameter, its gradient or None, and its state

BLOCK_SIZE = 2**15  # elements: beyond this, copying them together costs more than the ops that it spares

_current = attrgetter("current")
_elementwise: set[Callable[..., Any]] = set()


def elementwise(update: Function) -> Function:
    """Mark an optimizer's `update` as one that treats each element by itself, whatever the shape."""
    _elementwise.add(update)
    return update


def is_elementwise(update: Any) -> bool:
    return getattr(update, "__func__", None) in _elementwise


class Block:
    """Stands in for several parameters in `update`, and hands its new value and state out to theirs, as views."""

    def __init__(self, members: list[Member]) -> None:
        self.parameters = [parameter for parameter, _, _ in members]
        self.dtype, self.backend = self.parameters[0].dtype, CPU
        edges = accumulate((parameter.size for parameter in self.parameters), initial=0)
        self.places = [slice(*span) for span in pairwise(edges)]
        self.buffers = {name: [state[name] for _, _, state in members] for name in members[0][2]}
        self.variables = [*self.parameters, *chain(*self.buffers.values())]
        self.joined = self.end_to_end([parameter.value() for parameter in self.parameters])
        values = {name: [buffer.value() for buffer in buffers] for name, buffers in self.buffers.items()}
        self.state = {name: Buffer(self.end_to_end(v) if v[0].shape else v[0]) for name, v in values.items()}
        self.first_state = {name: buffer.current for name, buffer in self.state.items()}
        self.handed_out = list(map(_current, self.variables))

    def end_to_end(self, tensors: list[Any]) -> Tensor:
        return Tensor(np.concatenate([x.array for x in tensors], axis=None), self.dtype, CPU)

    def value(self) -> Tensor:
        return self.joined

    def assign(self, value: Tensor) -> None:
        self.joined = value
        self._hand_out(value, self.parameters)
        for name, buffer in self.state.items():
            if buffer.current is not self.first_state[name]:
                self._hand_out(buffer.current, self.buffers[name])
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
            runs = [(run, [members[place] for place in run]) for run in _runs(members)]
            blocks = [(Block(own), run) for run, own in runs if len(run) > 1 and _states_agree(own)]
            alone = sorted(set(range(len(members))).difference(*[run for _, run in blocks]))
            self.learning, self.blocks, self.alone = learning, blocks, alone
        joined: list[Any] = [members[place] for place in self.alone]
        for block, run in self.blocks:
            joined.append((block, block.end_to_end([members[place][1] for place in run]), block.state))
        return joined


def _runs(members: list[Member]) -> list[list[int]]:
    """The places of the small parameters, in runs of one dtype that fit a block."""
    runs: list[list[int]] = []
    room, dtype = 0, None
    for place, (parameter, _, _) in enumerate(members):
        if parameter.shape and parameter.size <= BLOCK_SIZE // 2 and parameter.backend is CPU:
            if parameter.size > room or parameter.dtype is not dtype:
                runs.append([])
                room, dtype = BLOCK_SIZE, parameter.dtype
            runs[-1].append(place)
            room -= parameter.size
    return runs


def _states_agree(members: list[Member]) -> bool:
    """Whether each part of the state is like its parameter, or else is one number that is the same for all."""
    layouts = [
        {name: (x.shape == p.shape, x.dtype is p.dtype) if x.shape else x.item() for name, x in state.items()}
        for p, _, state in members
    ]
    fits = all(part == (True, True) for part in layouts[0].values() if type(part) is tuple)
    return fits and all(layout == layouts[0] for layout in layouts)
