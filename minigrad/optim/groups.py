"""Parameters with a rate or a weight decay of their own."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from minigrad.autodiff import Tensor, where, zeros
from minigrad.autodiff.operands import FLOAT64, TensorLike, as_tensor
from minigrad.autodiff.variable import Buffer, Parameter
from minigrad.nn.checks import amount_of
from minigrad.nn.module import Module
from minigrad.optim.blocks import Blocks

if TYPE_CHECKING:
    from minigrad.optim.optimizer import Optimizer

#: A number, or a function from the count of steps taken so far (a float64 tensor) to the rate of the next.
Rate: TypeAlias = float | Callable[[Tensor], TensorLike]
Parameters: TypeAlias = Iterable[Parameter | Mapping[str, Any]]


class _Updating(threading.local):
    weight_decay: float | None = None  #: of the group whose parameter this thread is updating, if it has its own


updating = _Updating()


def distinct(parameters: Iterable[Parameter]) -> list[Parameter]:
    """The parameters, each once."""
    is_several = isinstance(parameters, Iterable) and not isinstance(parameters, Tensor | Module)
    given: list[Any] = list(parameters) if is_several else [parameters]
    for one in given:
        if not isinstance(one, Parameter):
            advice = "make it with requires_grad=True" if isinstance(one, Tensor) else "pass model.parameters()"
            raise TypeError(f"expected a list of parameters, not {type(one).__name__}; {advice}")
    return list(dict.fromkeys(given))


class Group:
    """One of `optimizer.groups`. Its rate keeps its proportion to the optimizer's, whatever changes that."""

    def __init__(self, optimizer: Optimizer, given: Mapping[str, Any]) -> None:
        if "params" not in given or given.keys() - {"params", "lr", "weight_decay"}:
            raise ValueError(f"a group has the key 'params', and may have 'lr' and 'weight_decay'; not {list(given)}")
        self.optimizer, self.parameters = optimizer, distinct(given["params"])
        decay = given.get("weight_decay")
        self.weight_decay = None if decay is None else amount_of("weight_decay", decay)  #: None for the optimizer's
        self.schedule: Callable[[Tensor], TensorLike] | None = None
        # The group's rate is `own` while the optimizer's is `base`.
        self.state = {name: Buffer(zeros((), FLOAT64)) for name in ("own", "base")}
        self.blocks = Blocks()

    @property
    def lr(self) -> float:
        """The learning rate of the next step. Set it to a number or a schedule at any time."""
        return self.next_rate(self.optimizer._next_rate()).item()

    @lr.setter
    def lr(self, rate: Rate) -> None:
        self.set_rate(rate, self.optimizer.lr)

    def set_rate(self, rate: Rate | None, base: float) -> None:
        """Tie the rates: the group's is `rate` when the optimizer's is `base`. With None, they are always equal."""
        if rate is None:
            rate = base = 1.0
        self.state["own"].assign(0 if callable(rate) else amount_of("lr", rate))
        self.state["base"].assign(base)
        self.schedule = rate if callable(rate) else None

    def decayed(self, grad: Tensor | None, weight: Tensor) -> Tensor | None:
        return grad + weight * self.weight_decay if self.weight_decay and grad is not None else grad

    def next_rate(self, optimizers_rate: Tensor) -> Tensor:
        own, base, steps = self.state["own"].value(), self.state["base"].value(), self.optimizer.steps
        if self.schedule is not None:
            own = as_tensor(self.schedule(steps.astype(FLOAT64)), FLOAT64, steps.backend)
            if self.optimizer.schedule is not None:  # or it would decay twice
                return own
        return where(base > 0, own * (optimizers_rate / base), own)


def read_groups(optimizer: Optimizer, given: Parameters) -> tuple[list[Parameter], dict[Group, Rate | None]]:
    """All the parameters in order, and each group with the rate that it is to have."""
    parameters: list[Any] = []
    groups: dict[Group, Rate | None] = {}
    for each in given if isinstance(given, Iterable) and not isinstance(given, Mapping | Module) else [given]:
        if isinstance(each, Mapping):
            group = Group(optimizer, each)
            if any(not set(group.parameters).isdisjoint(other.parameters) for other in groups):
                raise ValueError(f"group {len(groups)} has a parameter that is in an earlier group too")
            groups[group] = each.get("lr")
            parameters += group.parameters
        else:
            parameters.append(each)
    return distinct(parameters), groups
