"""What all optimizers share: the parameters, their state, the learning rate and the step."""

from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any

from minigrad.autodiff import Tensor, zeros
from minigrad.autodiff.backward import release
from minigrad.autodiff.mode import mode, using
from minigrad.autodiff.operands import FLOAT64, INT64, TensorLike, as_tensor, operand_for
from minigrad.autodiff.random import Streams
from minigrad.autodiff.variable import Buffer, Parameter
from minigrad.nn.checks import amount_of
from minigrad.nn.module import HoldsVariables
from minigrad.optim.blocks import Blocks, Member, State, is_elementwise
from minigrad.optim.groups import Group, Parameters, Rate, read_groups, updating
from minigrad.optim.safeguards import IdleSteps, whole_or_none
from minigrad.optim.schedules import Schedule, call_of


class Optimizer(HoldsVariables):
    """The base of optimizers. A subclass defines `update`, and `init` if it keeps state.

    Among the parameters may be groups, such as `{"params": head.parameters(), "lr": 0.1, "weight_decay": 0}`.

    >>> class SignDescent(mg.optim.Optimizer):
    ...     def update(self, value, grad, state, lr):
    ...         return value - mg.where(grad > 0, lr, -lr)
    >>> w = mg.tensor(1.0, requires_grad=True)
    >>> (w * w).backward()
    >>> SignDescent([w], lr=0.25).step()
    >>> w.item()
    0.75
    """

    searches = False  #: whether `step` takes a function for the loss on all rows, and calls it as often as it needs
    streams: Streams | None = None  #: the random state of `fit(..., seed=...)`, kept and saved for resuming
    schedule: Callable[[Tensor], TensorLike] | None = None
    groups: tuple[Group, ...] = ()  #: those given among the parameters, each with `parameters`, `lr` and `weight_decay`
    _weight_decay: float | None = None  # None if `update` knows of no decay
    _replaced_schedule = False  # whether a fixed rate has taken the place of a schedule, as on a plateau

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not cls.searches and isinstance(vars(cls).get("step"), FunctionType):  # a search keeps its progress
            cls.step = whole_or_none(cls.step)  # type: ignore[method-assign]

    def __init__(self, parameters: Parameters, lr: Rate) -> None:
        self.parameters, rates = read_groups(self, parameters)
        if not self.parameters:
            raise ValueError("there are no parameters to optimize")
        self.states = [{name: Buffer(value) for name, value in self.init(p).items()} for p in self.parameters]
        self.steps = Buffer(zeros((), INT64))
        self._rate = Buffer(zeros((), FLOAT64))
        self._idle, self._blocks = IdleSteps(), Blocks()
        self.lr = lr
        if rates:
            if type(self).update is Optimizer.update and not self.searches:
                raise ValueError(f"groups act through an `update` method, and {type(self).__name__} has none")
            self.groups = tuple(rates)
            full_rate = lr.lr if isinstance(lr, Schedule) else self.lr  # and not that of the first step of a warm-up
            for group, rate in rates.items():
                group.set_rate(rate, full_rate)
        self._follow()

    def __repr__(self) -> str:
        call, count = call_of(self, lr=self.schedule or self.lr), sum(p.size for p in self.parameters)
        rates = f", with groups at lr={', '.join(f'{group.lr:g}' for group in self.groups)}" if self.groups else ""
        return f"{call} on {count:,} parameters{rates}; steps taken: {self.steps.item():,}"

    def init(self, parameter: Parameter) -> dict[str, TensorLike]:
        """The state to keep for one parameter, at its starting values. Floats take the parameter's dtype."""
        return {}

    def update(self, value: Tensor, grad: Tensor, state: State, lr: Tensor) -> Tensor:
        """The next value of one parameter. Change its state with `state[name].assign(...)`."""
        raise NotImplementedError(f"{type(self).__name__} needs an update method")

    @property
    def lr(self) -> float:
        """The learning rate of the next step. Set it to a number or a schedule at any time."""
        return self._next_rate().item()

    @lr.setter
    def lr(self, rate: Rate) -> None:
        if callable(rate):
            self.schedule = rate
        else:
            self._rate.assign(amount_of("lr", rate))
            self._replaced_schedule |= self.schedule is not None
            self.schedule = None

    @property
    def weight_decay(self) -> float:
        """The optimizer's weight decay; but inside `update`, that of the parameter's group."""
        own = updating.weight_decay
        return (self._weight_decay or 0.0) if own is None else own

    @weight_decay.setter
    def weight_decay(self, decay: float) -> None:
        self._weight_decay = decay

    def _next_rate(self) -> Tensor:
        if self.schedule is None:
            return self._rate.value()
        return as_tensor(self.schedule(self.steps.astype(FLOAT64)), FLOAT64, self.steps.backend)

    @whole_or_none
    def step(self, grads: Sequence[TensorLike] | None = None) -> Any:
        """Update the parameters from `grads`, in the order of `parameters`; or from each `.grad`, and clear it.

        A parameter that is frozen or has no gradient is left alone, and so is its state. After Ctrl-C, the step has
        happened wholly or not at all.
        """
        if grads is None:
            grads = [parameter.leaf.get() for parameter in self.parameters]
            self.zero_grad()
        else:
            grads = self._checked(grads)
            release(grad for grad in grads if grad is not None)
        if any(parameter.requires_grad for parameter in self.parameters):
            self._idle.note(any(grad is not None for grad in grads))
        before = mode.grad_enabled
        try:
            mode.grad_enabled = False
            rate, members = self._next_rate(), zip(self.parameters, grads, self.states, strict=True)
            if self.groups:
                self._update_groups(members, rate)
            else:
                self._update_all(members, rate, self._blocks)
            self.steps.assign(self.steps.value() + 1)
        finally:
            mode.grad_enabled = before

    def _update_all(self, members: Iterable[Member], rate: Tensor, blocks: Blocks) -> None:
        learning: list[Any] = [member for member in members if member[1] is not None and member[0].history is not None]
        if learning and mode.hook is None and is_elementwise(self.update):
            learning = blocks.join(learning)
        lr = rate
        for parameter, grad, state in learning:
            if lr.dtype is not parameter.dtype or lr.backend is not parameter.backend:
                lr = rate if rate.backend is parameter.backend else rate.to(parameter.device)
                lr = lr.astype(parameter.dtype)
            parameter.assign(self.update(parameter.value(), grad, state, lr))

    def _update_groups(self, members: Iterable[Member], rate: Tensor) -> None:
        left = {member[0]: member for member in members}
        for group in self.groups:
            own = [left.pop(parameter) for parameter in group.parameters]
            if self._weight_decay is None:
                own = [(weight, group.decayed(grad, weight), state) for weight, grad, state in own]
            try:
                updating.weight_decay = None if self._weight_decay is None else group.weight_decay
                self._update_all(own, group.next_rate(rate), group.blocks)
            finally:
                updating.weight_decay = None
        self._update_all(left.values(), rate, self._blocks)

    def _checked(self, grads: Sequence[TensorLike]) -> list[Tensor | None]:
        if not isinstance(grads, list | tuple):
            raise TypeError(f"step takes a list with a gradient for each parameter, not a {type(grads).__name__}")
        if len(grads) != len(self.parameters):
            raise ValueError(f"there are {len(grads)} gradients for {len(self.parameters)} parameters")
        checked = []
        for place, (parameter, grad) in enumerate(zip(self.parameters, grads, strict=True)):
            if grad is not None:
                grad = as_tensor(operand_for(parameter, grad), parameter.dtype)
                if grad.shape != parameter.shape:
                    raise ValueError(f"gradient {place} has shape {grad.shape}, and its parameter {parameter.shape}")
            checked.append(grad)
        return checked

    def zero_grad(self) -> None:
        """Forget the gradients gathered so far. `step` does this itself."""
        for parameter in self.parameters:
            parameter.leaf.set(None)

    def named_state(self) -> dict[str, Buffer]:
        """All that changes in training: `lr`, `steps`, and each parameter's state, as in `0.velocity`."""
        self._follow()
        named = {f"{place}.{name}": value for place, state in enumerate(self.states) for name, value in state.items()}
        for place, group in enumerate(self.groups):
            named |= {f"group{place}.{name}": value for name, value in group.state.items()}
        return {"lr": self._rate, "steps": self.steps, **named}

    def _follow(self) -> None:
        """Keep state beside its parameter, which may have been moved or cast since the last step."""
        for parameter, state in zip(self.parameters, self.states, strict=True):
            dtype, backend = parameter.dtype, parameter.backend
            for value in state.values():
                if value.backend is not backend or (value.dtype is not dtype and value.dtype.kind == "f"):
                    with using(hook=None):
                        value.convert(backend.name, dtype if value.dtype.kind == "f" else None)
        if self.steps.backend is not self.parameters[0].backend:
            with using(hook=None):
                for value in (self.steps, self._rate, *(x for group in self.groups for x in group.state.values())):
                    value.convert(self.parameters[0].device)
