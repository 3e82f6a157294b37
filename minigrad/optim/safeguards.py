"""Two safeguards of a step: it happens wholly or not at all, and steps that teach nothing get a warning."""

import functools
import warnings
from collections.abc import Callable
from itertools import chain
from typing import Any

from minigrad.autodiff.mode import mode
from minigrad.autodiff.variable import Variable, assign_together

IDLE_AT_THE_START, IDLE_LATER = 3, 50  # so many steps in a row with no gradient at all are taken for a mistake
_CONTAINERS = (list, tuple, dict)


def whole_or_none(step: Callable[..., Any]) -> Callable[..., Any]:
    """Make a `step` method undo itself on Ctrl-C or an error. A compiled step is whole in any case."""

    @functools.wraps(step)
    def guarded(optimizer: Any, /, *args: Any, **options: Any) -> Any:
        optimizer._follow()
        if mode.hook is not None:
            return step(optimizer, *args, **options)
        attributes = dict(vars(optimizer))
        variables = _variables_of(optimizer)
        values = [variable.value() if variable.private else variable.current for variable in variables]
        grads = [parameter.leaf.stored for parameter in optimizer.parameters]
        try:
            return step(optimizer, *args, **options)
        except BaseException:
            assign_together(dict(zip(variables, values, strict=True)))
            for parameter, grad in zip(optimizer.parameters, grads, strict=True):
                parameter.grad = grad
            for name, value in attributes.items():
                if vars(optimizer).get(name) is not value:
                    setattr(optimizer, name, value)
            raise

    return guarded


def _variables_of(optimizer: Any) -> list[Variable]:
    """The parameters and their state, and any variables that a subclass keeps in an attribute, a list or a dict."""
    found = list(chain.from_iterable(map(dict.values, optimizer.states)))
    for value in vars(optimizer).values():
        if type(value) in _CONTAINERS:
            members = value.values() if type(value) is dict else value
            if isinstance(next(iter(members), None), Variable):  # a long log of numbers is not searched
                found += [member for member in members if isinstance(member, Variable)]
        elif isinstance(value, Variable):
            found.append(value)
    return found


class IdleSteps:
    """Counts the steps in a row that have no gradient, and warns once."""

    __slots__ = ("count", "has_learned", "has_warned")

    def __init__(self) -> None:
        self.count, self.has_learned, self.has_warned = 0, False, False

    def note(self, has_gradient: bool) -> None:
        if has_gradient:
            self.count, self.has_learned = 0, True
            return
        self.count += 1
        # A traced step is repeated with no further call, so it cannot be counted.
        limit = IDLE_LATER if self.has_learned else IDLE_AT_THE_START if mode.hook is None else 1
        if self.count >= limit and not self.has_warned:
            self.has_warned = True
            advice = "call loss.backward() before it, and make the optimizer from this model's parameters"
            warnings.warn(f"optimizer.step() finds no gradient, so nothing is learned; {advice}", stacklevel=4)
