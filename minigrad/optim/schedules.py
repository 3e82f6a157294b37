"""Learning rates as functions of the optimizer's count of steps. Pass one as `lr`."""

import inspect
import math
from typing import Any

from minigrad.autodiff import Tensor, cos, maximum, minimum
from minigrad.autodiff.operands import FLOAT64, TensorLike, as_tensor
from minigrad.nn.checks import amount_of, count_of

SHOWN_TYPES = (bool, int, float, str, tuple)


def call_of(thing: Any, **known: Any) -> str:
    """How an optimizer or a schedule could be made: its class, and the settings that it keeps under their own names."""
    names = [name for name in inspect.signature(type(thing)).parameters if name != "parameters"]
    values = {name: getattr(thing, name, None) for name in names} | known
    shown = [f"{name}={value!r}" for name, value in values.items() if name in known or type(value) in SHOWN_TYPES]
    return f"{type(thing).__name__}({', '.join(shown)})"


class Schedule:
    """`warmup` steps that rise evenly from `lr / warmup` to `lr`, then a decay that is counted from their end."""

    def __init__(self, lr: float, warmup: int) -> None:
        self.lr = amount_of("lr", lr)
        self.warmup = count_of("warmup", warmup, 0)

    def decayed(self, step: Tensor) -> Tensor:
        raise NotImplementedError

    def __repr__(self) -> str:
        return call_of(self)

    def __call__(self, step: TensorLike) -> Tensor:
        step = as_tensor(step, FLOAT64)
        if not self.warmup:
            return self.decayed(step)
        return self.decayed(maximum(step - self.warmup, 0)) * minimum((step + 1) / self.warmup, 1)


class StepDecay(Schedule):
    """`lr * factor ** (step // every)`, after `warmup` steps.

    >>> mg.optim.StepDecay(1.0, every=10, factor=0.5)(25).item()
    0.25
    """

    def __init__(self, lr: float, every: int, factor: float = 0.1, warmup: int = 0) -> None:
        super().__init__(lr, warmup)
        self.every = count_of("every", every)
        self.factor = amount_of("factor", factor)

    def decayed(self, step: Tensor) -> Tensor:
        return self.lr * self.factor ** (step // self.every)


class ExponentialDecay(Schedule):
    """`lr * factor ** (step / every)`, after `warmup` steps.

    >>> mg.optim.ExponentialDecay(1.0, factor=0.5)(3).item()
    0.125
    """

    def __init__(self, lr: float, factor: float, every: int = 1, warmup: int = 0) -> None:
        super().__init__(lr, warmup)
        self.factor = amount_of("factor", factor)
        self.every = count_of("every", every)

    def decayed(self, step: Tensor) -> Tensor:
        return self.lr * self.factor ** (step / self.every)


class CosineDecay(Schedule):
    """Half a cosine from `lr` down to `final`, where it stays from step `steps` on. That count includes `warmup`.

    >>> schedule = mg.optim.CosineDecay(1.0, steps=12, warmup=2)
    >>> [round(schedule(step).item(), 6) for step in (0, 1, 7, 12)]
    [0.5, 1.0, 0.5, 0.0]
    """

    def __init__(self, lr: float, steps: int, final: float = 0.0, warmup: int = 0) -> None:
        super().__init__(lr, warmup)
        self.steps = count_of("steps", steps, warmup + 1)
        self.final = amount_of("final", final)

    def decayed(self, step: Tensor) -> Tensor:
        progress = minimum(step / (self.steps - self.warmup), 1)
        return self.final + (self.lr - self.final) / 2 * (1 + cos(math.pi * progress))
