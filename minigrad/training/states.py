"""The state of a model and its optimizer at one moment, to be put back later."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from minigrad.autodiff import Tensor
from minigrad.autodiff.variable import Variable, assign_together

State = dict[Variable, Tensor]


def state_of(variables: Iterable[Variable]) -> State:
    """Tensors never change, so nothing is copied."""
    return {variable: variable.detach() for variable in variables}


def put_back(state: State) -> None:
    assign_together({variable: value.to(variable.device) for variable, value in state.items()})


@contextmanager
def going_back_to(state: State) -> Iterator[None]:
    """Put a state back for the length of a block."""
    present = state_of(state)
    try:
        put_back(state)
        yield
    finally:
        put_back(present)
