"""Layers that carry a state along sequences of shape (n, time, inputs), with PyTorch's formulas and weights."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

from minigrad.autodiff import Tensor, arange, concatenate, random, scan, sigmoid, split, tanh, where, zeros
from minigrad.autodiff.operands import TensorLike, as_tensor
from minigrad.autodiff.ops.shapes import affine
from minigrad.autodiff.variable import Parameter
from minigrad.nn.checks import count_of, indices_of
from minigrad.nn.module import Layer

State: TypeAlias = list[Tensor]  # each of shape (n, hidden); the first is the output

WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")  # "ih" is from the input, and "hh" from the hidden state


class _Recurrent(Layer):
    gates: ClassVar[int]
    states: ClassVar[int] = 1
    weight_ih: Parameter
    weight_hh: Parameter

    def __init__(self, inputs: int, hidden: int, *, last: bool = False, bidirectional: bool = False) -> None:
        rows = self.gates * count_of("hidden", hidden)
        shapes = [(rows, count_of("inputs", inputs)), (rows, hidden), (rows,), (rows,)]
        for suffix in ("", "_reverse") if bidirectional else ("",):
            for name, shape in zip(WEIGHTS, shapes, strict=True):
                setattr(self, name + suffix, Parameter(random.uniform(shape, -(hidden**-0.5), hidden**-0.5)))
        self.last, self.bidirectional = bool(last), bool(bidirectional)

    def cell(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        """The next state. The first two arguments have `hidden` columns for each gate."""
        raise NotImplementedError

    def forward(self, x: TensorLike, lengths: TensorLike = None) -> Tensor:
        x = self._input(x, "n", "time").transpose(1, 0, 2)
        if not len(x):
            raise ValueError("the sequences have no steps: their time axis is empty")
        real = None if lengths is None else _real_steps(x, lengths)
        if real is not None:
            x = where(real, x, 0)  # the padding may be NaN
        y = self._run(x, real, reverse=False)
        return concatenate([y, self._run(x, real, reverse=True)], -1) if self.bidirectional else y

    def step(self, x: TensorLike, state: Any = None) -> tuple[Tensor, Any]:
        """One step in time, from (n, inputs): the output (n, hidden), and the state to pass to the next step."""
        if self.bidirectional:
            raise ValueError("a bidirectional layer needs the whole sequence, so it has no step; call layer(x)")
        x = self._input(x, "n")
        parts = start = self._start(len(x))
        if state is not None:
            given = state if self.states > 1 and isinstance(state, tuple | list) else [state]
            parts = [as_tensor(part, x.dtype, x.backend) for part in given]
            if [part.shape for part in parts] != [part.shape for part in start]:
                wanted = f"{'a pair (h, c), each' if self.states > 1 else 'a tensor'} of shape {start[0].shape}"
                raise ValueError(f"the state must be {wanted}, not of {' and '.join(str(p.shape) for p in parts)}")
        parts = self._stepper(reverse=False)(parts, x)
        return parts[0], tuple(parts) if self.states > 1 else parts[0]

    def _run(self, x: Tensor, real: Tensor | None, reverse: bool) -> Tensor:
        """One direction, over `x` of shape (time, n, inputs). A row keeps its state through its padding."""
        advance = self._stepper(reverse)

        def one_step(state: State, now: tuple[Tensor, Tensor | None]) -> tuple[State, Tensor | None]:
            inputs, is_real = now
            new = advance(state, inputs)
            if is_real is not None:
                new = [where(is_real, after, before) for after, before in zip(new, state, strict=True)]
            return new, None if self.last else new[0]

        state, outputs = scan(one_step, self._start(x.shape[1]), (x, real), reverse=reverse)
        if self.last:
            return state[0]
        return (outputs if real is None else where(real, outputs, 0)).transpose(1, 0, 2)

    def _stepper(self, reverse: bool) -> Callable[[State, Tensor], State]:
        """The function from a state and an input to the next state, with the weights of one direction."""
        suffix = "_reverse" if reverse else ""
        weight_ih, weight_hh, bias_ih, bias_hh = (getattr(self, name + suffix).T for name in WEIGHTS)
        return lambda state, x: self.cell(affine(x, weight_ih, bias_ih), affine(state[0], weight_hh, bias_hh), state)

    def _input(self, given: TensorLike, *axes: str) -> Tensor:
        x, inputs = as_tensor(given, self.weight_ih.dtype, self.weight_ih.backend), self.weight_ih.shape[1]
        if x.shape[len(axes) :] != (inputs,):
            advice = "; add the last axis with x[..., None]" if inputs == 1 and x.ndim == len(axes) else ""
            raise ValueError(f"the input must have the shape ({', '.join(axes)}, {inputs}), not {x.shape}{advice}")
        return x

    def _start(self, rows: int) -> State:
        weight = self.weight_hh
        return [zeros((rows, weight.shape[1]), weight.dtype, weight.device)] * self.states

    def config(self) -> dict[str, Any]:
        inputs, hidden = self.weight_ih.shape[1], self.weight_hh.shape[1]
        return {"inputs": inputs, "hidden": hidden, "last": self.last, "bidirectional": self.bidirectional}


def _real_steps(x: Tensor, given: TensorLike) -> Tensor:
    """For `x` of shape (time, n, inputs), where it is not padding, in the shape (time, n, 1)."""
    steps, rows, _ = x.shape
    lengths = as_tensor(given, backend=x.backend)
    if lengths.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"lengths must have one number for each of the {rows} rows, not the shape {lengths.shape}")
    message = f"lengths must be whole numbers from 0 to {steps}, the steps in x"
    lengths = indices_of(lengths, steps + 1, lambda value: ValueError(f"{message}, not {value}"))
    return arange(steps, device=x.device).reshape(steps, 1, 1) < lengths.reshape(rows, 1)


class RNN(_Recurrent):
    """The plain recurrent layer, `h = tanh(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)`. See `GRU`.

    >>> mg.nn.RNN(3, 8, bidirectional=True)(mg.ones((5, 20, 3))).shape
    (5, 20, 16)
    """

    gates = 1

    def cell(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        return [tanh(from_input + from_hidden)]


class GRU(_Recurrent):
    """A gated recurrent unit, from (n, time, inputs) to (n, time, hidden), or with `last` to the final (n, hidden).

    The state starts at zero. With `bidirectional`, a second set of weights reads from the end to the start, and its
    `hidden` outputs follow those of the first. `layer(x, lengths)` takes rows that are padded at the end: the padding
    is never read, and the outputs there are zero. `layer.step(x, state)` takes one step.

    `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh` have `hidden` rows for each gate: reset, update and candidate.

    >>> mg.nn.GRU(3, 8, last=True)(mg.ones((2, 20, 3)), lengths=[20, 7]).shape
    (2, 8)
    """

    gates = 3

    def cell(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        x, h = split(from_input, 3, -1), split(from_hidden, 3, -1)
        reset, update = sigmoid(x[0] + h[0]), sigmoid(x[1] + h[1])
        candidate = tanh(x[2] + reset * h[2])
        return [candidate + update * (state[0] - candidate)]


class LSTM(_Recurrent):
    """Long short-term memory, used as a `GRU` is. The state of `step` is the pair (h, c).

    The gates are, in the order of their weights: input, forget, candidate and output.

    >>> output, (h, c) = mg.nn.LSTM(3, 8).step(mg.ones((5, 3)))
    >>> output.shape
    (5, 8)
    """

    gates = 4
    states = 2

    def cell(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        write, keep, candidate, show = split(from_input + from_hidden, 4, -1)
        memory = sigmoid(keep) * state[1] + sigmoid(write) * tanh(candidate)
        return [sigmoid(show) * tanh(memory), memory]
