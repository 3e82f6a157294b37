"""scikit-learn's variants of momentum and Adam, and the exchange of their state with its optimizer objects.

They differ from `mg.optim`'s: the velocity includes the rate, and `epsilon` is added before the correction for bias.
"""

from typing import Any

from minigrad.autodiff import Tensor, sqrt, where, zeros_like
from minigrad.nn import Buffer, Parameter
from minigrad.optim import Optimizer
from minigrad.sklearn.network import Design, Network, array_of, assign
from minigrad.staging.jit import jit


class Rule(Optimizer):
    """An update rule, with its network. Its constants and its state go by their names on scikit-learn's optimizer."""

    constant_names: tuple[str, ...]
    state_names: tuple[str, ...]

    def __init__(self, design: Design, constants: tuple[Any, ...]) -> None:
        self.network, self.constants = Network(design), constants
        super().__init__(self.network.parameters(), 0.0)

    @jit
    def descend(self, x: Tensor, targets: Tensor) -> Tensor:
        """Take a step on one batch, and return its loss."""
        descended, reported = self.network.objective(x, targets)
        weight = targets[:, -1].sum()
        share = where(weight == 0, 0, 1 / weight)
        (descended * share).backward()
        self.step()
        return reported * share

    def init(self, parameter: Parameter) -> dict[str, Any]:
        return {name: zeros_like(parameter) for name in self.state_names}

    def load(self, theirs: Any) -> None:
        for name in self.state_names:
            assign((state[name] for state in self.states), getattr(theirs, name))

    def copy_to(self, theirs: Any) -> None:
        for name in self.state_names:
            setattr(theirs, name, [array_of(state[name]) for state in self.states])


class Momentum(Rule):
    constant_names, state_names = ("momentum", "nesterov"), ("velocities",)

    def load(self, theirs: Any) -> None:
        super().load(theirs)
        self.lr = theirs.learning_rate

    def update(self, value: Tensor, grad: Tensor, state: dict[str, Buffer], lr: Tensor) -> Tensor:
        momentum, nesterov = self.constants
        velocity = momentum * state["velocities"] - lr * grad
        state["velocities"].assign(velocity)
        return value + (momentum * velocity - lr * grad if nesterov else velocity)


class Adam(Rule):
    constant_names, state_names = ("beta_1", "beta_2", "epsilon"), ("ms", "vs")

    def load(self, theirs: Any) -> None:
        super().load(theirs)
        self.lr = theirs.learning_rate_init
        self.steps.assign(theirs.t)

    def copy_to(self, theirs: Any) -> None:
        super().copy_to(theirs)
        theirs.t = self.steps.item()

    def update(self, value: Tensor, grad: Tensor, state: dict[str, Buffer], lr: Tensor) -> Tensor:
        beta_1, beta_2, epsilon = self.constants
        mean = beta_1 * state["ms"] + (1 - beta_1) * grad
        square = beta_2 * state["vs"] + (1 - beta_2) * (grad * grad)
        state["ms"].assign(mean)
        state["vs"].assign(square)
        step = (self.steps + 1).astype("float64")
        correction = sqrt(1 - beta_2**step) / (1 - beta_1**step)
        return value - lr * correction.astype(lr.dtype) * mean / (sqrt(square) + epsilon)
