"""Optimizers that take one step for each gradient."""

from typing import Any

from minigrad.autodiff import Tensor, sqrt, zeros_like
from minigrad.autodiff.formulas import Ops, Values, formula
from minigrad.autodiff.operands import TensorLike
from minigrad.autodiff.variable import Buffer, Parameter
from minigrad.nn.checks import amount_of
from minigrad.optim.blocks import State, elementwise
from minigrad.optim.groups import Parameters, Rate
from minigrad.optim.optimizer import Optimizer


def _decay_of(name: str, value: float) -> float:
    if not 0 <= value < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {value!r}")
    return float(value)


def _accumulate(running: Buffer, keep: float, new: TensorLike) -> Tensor:
    """Set `running` to `keep * running + new`, and return that."""
    result = running.value() * keep + new
    running.assign(result)
    return result


class SGD(Optimizer):
    """Gradient descent: `w -= lr * g`, where `g` is the gradient plus `weight_decay * w`.

    With momentum, `v = momentum * v + g`, and the step is along `v`, or with `nesterov` along `g + momentum * v`.

    >>> w = mg.tensor(1.0, requires_grad=True)
    >>> (w * w).backward()
    >>> mg.optim.SGD([w], lr=0.25).step()
    >>> w.item()
    0.5
    """

    def __init__(
        self,
        parameters: Parameters,
        lr: Rate = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
    ) -> None:
        if nesterov and not momentum:
            raise ValueError("nesterov needs a momentum above 0")
        self.momentum = amount_of("momentum", momentum, 1)
        self.nesterov = nesterov
        self.weight_decay = amount_of("weight_decay", weight_decay)
        super().__init__(parameters, lr)

    def init(self, parameter: Parameter) -> dict[str, TensorLike]:
        return {"velocity": zeros_like(parameter)}

    @elementwise
    def update(self, value: Tensor, grad: Tensor, state: State, lr: Tensor) -> Tensor:
        if self.weight_decay:
            grad = grad + value * self.weight_decay
        if self.momentum:
            velocity = _accumulate(state["velocity"], self.momentum, grad)
            grad = grad + velocity * self.momentum if self.nesterov else velocity
        return value - lr * grad


class Adam(Optimizer):
    """`w -= lr * m / (sqrt(v) + eps)`, where `m` and `v` are running means of `g` and `g ** 2`, corrected for bias.

    The means decay by `betas`, and `g` is the gradient plus `weight_decay * w`.

    >>> w = mg.tensor(0.0, requires_grad=True)
    >>> mg.optim.Adam([w], lr=0.1).step([1.0])
    >>> round(w.item(), 6)
    -0.1
    """

    def __init__(
        self,
        parameters: Parameters,
        lr: Rate = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        first, second = betas
        self.betas = (_decay_of("betas[0]", first), _decay_of("betas[1]", second))
        self.eps = amount_of("eps", eps)
        self.weight_decay = amount_of("weight_decay", weight_decay)
        super().__init__(parameters, lr)

    def init(self, parameter: Parameter) -> dict[str, TensorLike]:
        return {"mean": zeros_like(parameter), "square": zeros_like(parameter), "mean_share": 1.0, "square_mass": 0.0}

    @elementwise
    def update(self, value: Tensor, grad: Tensor, state: State, lr: Tensor) -> Tensor:
        if self.weight_decay:
            grad = grad + value * self.weight_decay
        return value - self._move(grad, state, lr)

    def _move(self, grad: Tensor, state: State, lr: Tensor) -> Tensor:
        buffers = [state[name] for name in ("mean", "square", "mean_share", "square_mass")]
        move, *values = _adam(grad, *[buffer.value() for buffer in buffers], lr, *self.betas, self.eps)
        for buffer, value in zip(buffers, values, strict=True):
            buffer.assign(value)
        return move


@formula
def _adam(ops: Ops, grad: Values, *others: Values) -> tuple[Any, ...]:
    """The move, which has no gradient, and the next state."""
    mean, square, share, mass, lr, first, second, eps = others
    # The t-th gradient has a share of `(1 - first) / (1 - first ** t)`, so the mean needs no correction.
    mean = mean + (grad - mean) * share
    # Squares are corrected only after their root is taken, which is less apt to overflow.
    square = square * second + grad * (1 - second) * grad
    mass = mass * second + (1 - second)
    correction = ops.sqrt(mass)
    move = lr * correction * mean / (ops.sqrt(square) + correction * eps)
    return move, None, mean, square, share / (share + first), mass


class AdamW(Adam):
    """`Adam` with the weight decay kept out of the gradient: each step also multiplies `w` by `1 - lr * weight_decay`.

    >>> w = mg.tensor(1.0, requires_grad=True)
    >>> mg.optim.AdamW([w], lr=0.1, weight_decay=0.1).step([1.0])
    >>> round(w.item(), 6)
    0.89
    """

    def __init__(
        self,
        parameters: Parameters,
        lr: Rate = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(parameters, lr, betas, eps, weight_decay)

    @elementwise
    def update(self, value: Tensor, grad: Tensor, state: State, lr: Tensor) -> Tensor:
        return value * (1 - lr * self.weight_decay) - self._move(grad, state, lr)


class RMSprop(Optimizer):
    """`w -= lr * g / (sqrt(v) + eps)`, where `v` is a running mean of `g ** 2` that decays by `alpha`.

    `g` is the gradient plus `weight_decay * w`. With `momentum`, the quotient is accumulated as in `SGD`.

    >>> w = mg.tensor(0.0, requires_grad=True)
    >>> mg.optim.RMSprop([w], lr=0.01).step([1.0])
    >>> round(w.item(), 6)
    -0.1
    """

    def __init__(
        self,
        parameters: Parameters,
        lr: Rate = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
    ) -> None:
        self.alpha = _decay_of("alpha", alpha)
        self.eps = amount_of("eps", eps)
        self.weight_decay = amount_of("weight_decay", weight_decay)
        self.momentum = amount_of("momentum", momentum, 1)
        super().__init__(parameters, lr)

    def init(self, parameter: Parameter) -> dict[str, TensorLike]:
        return {"square": zeros_like(parameter), "velocity": zeros_like(parameter)}

    @elementwise
    def update(self, value: Tensor, grad: Tensor, state: State, lr: Tensor) -> Tensor:
        if self.weight_decay:
            grad = grad + value * self.weight_decay
        square = _accumulate(state["square"], self.alpha, grad * (1 - self.alpha) * grad)
        direction = grad / (sqrt(square) + self.eps)
        if self.momentum:
            direction = _accumulate(state["velocity"], self.momentum, direction)
        return value - lr * direction
