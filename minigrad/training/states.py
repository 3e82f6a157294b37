"""The state of a model and its optimizer at one moment, to be put back later."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from minigrad.autodiff import Tensor
from minigrad.autodiff.mode import mode
from minigrad.autodiff.variable import Variable, assign_together

State = dict[Variable, Tensor]

SMALL = 2**16  # values: up to so many, a pass over an array costs about as much as a few calls


def state_of(variables: Iterable[Variable]) -> State:
    return {variable: _value_of(variable) for variable in variables}


def _value_of(x: Variable) -> Tensor:
    """Sharing an array makes compiled code move to a copy of it. For a small one, it is quicker to take the copy."""
    if x.private and mode.hook is None and x.size <= SMALL:
        return Tensor(x.current.array.copy(), x.dtype, x.backend)
    return x.detach()


def put_back(state: State) -> None:
    assign_together({variable: value.to(variable.device) for variable, value in state.items()})


@contextmanager
def restoring(variables: Iterable[Variable]) -> Iterator[None]:
    """A block after which these variables are as they were before it."""
    before = state_of(variables)
    try:
        yield
    finally:
        put_back(before)
