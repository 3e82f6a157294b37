"""Limited-memory BFGS. The loss and its gradient are compiled; the search runs on the host, in NumPy."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff import Tensor, concatenate, zeros, zeros_like
from minigrad.autodiff.mode import using
from minigrad.autodiff.operands import FLOAT64, TensorLike, as_tensor
from minigrad.autodiff.variable import Parameter, Variable, assign_together
from minigrad.nn.checks import amount_of, count_of
from minigrad.optim.groups import Parameters, Rate
from minigrad.optim.optimizer import Optimizer
from minigrad.staging.stage import Staged, attached

# The Wolfe conditions: the least share of the promised decrease, and the most of the slope that may be left.
DECREASE, FLATTENING = 1e-4, 0.9
TRIALS = 25  # for each line search


class Point(NamedTuple):
    x: np.ndarray
    loss: float
    grad: np.ndarray


class Pair(NamedTuple):
    """A past move, the change of gradient over it, and their dot product."""

    move: np.ndarray
    change: np.ndarray
    curvature: float


class LBFGS(Optimizer):
    """A quasi-Newton method for smooth, full-batch losses. It is at its best in float64.

    Each `step` makes up to `max_iter` moves along `-H @ grad`, where `H` estimates the inverse Hessian from the last
    `history_size` moves. A line search, which tries `lr` first, sets each move's length. The step ends early when no
    gradient is above `tolerance_grad`, or a move changes the loss or the weights by less than `tolerance_change`.

    >>> w = mg.tensor([0.0, 0.0], requires_grad=True)
    >>> first_loss = mg.optim.LBFGS([w]).step(lambda: mg.losses.mse(w, [1.0, 2.0]))
    >>> w.numpy().round(4)
    array([1., 2.], dtype=float32)
    """

    searches = True

    def __init__(
        self,
        parameters: Parameters,
        lr: Rate = 1.0,
        max_iter: int = 20,
        history_size: int = 100,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
    ) -> None:
        self.max_iter = count_of("max_iter", max_iter)
        self._history_size = count_of("history_size", history_size)
        self.tolerance_grad = amount_of("tolerance_grad", tolerance_grad)
        self.tolerance_change = amount_of("tolerance_change", tolerance_change)
        super().__init__(parameters, lr)

    def init(self, parameter: Parameter) -> dict[str, TensorLike]:
        shape = (self._history_size, *parameter.shape)  # oldest first; rows of zeros are unused
        return {name: zeros(shape, parameter.dtype, parameter.device) for name in ("moves", "changes")}

    def step(self, closure: Any = None, compile: bool = True) -> Tensor:
        """Search, and return the loss at the start. `closure()` returns the loss; it may call `backward` or not."""
        if not callable(closure):
            raise TypeError("LBFGS.step needs a function that computes the loss, as in step(lambda: mse(model(x), y))")
        self._follow()
        live = [i for i, parameter in enumerate(self.parameters) if parameter.requires_grad]
        if not live:
            raise ValueError("every parameter is frozen, so there is nothing to search for")
        parameters = [self.parameters[i] for i in live]
        moves, changes = ([self.states[i][name] for i in live] for name in ("moves", "changes"))
        lr, start = self.lr, _gather(parameters, 1)[0]
        past = map(_pair, _gather(moves, self._history_size), _gather(changes, self._history_size))
        pairs = deque((pair for pair in past if pair.curvature > 0), self._history_size)
        measure, (scales, decays) = self._measure(closure, compile), self._group_settings(parameters)
        lr = lr or float(bool(self.groups))  # then only the groups move, and their scales are their rates

        def visit(x: np.ndarray) -> Point:
            assign_together(_split(parameters, x[None]))
            loss, grad = measure()
            point = Point(x, loss.item(), grad.numpy().astype(np.float64))
            return Point(x, point.loss + x @ (decays * x) / 2, point.grad + decays * x) if self.groups else point

        first = here = visit(start)
        try:
            for _ in range(self.max_iter):
                if not (math.isfinite(here.loss) and self.tolerance_grad < np.abs(here.grad).max() < math.inf):
                    break
                length = lr if pairs else lr * min(1, 1 / np.abs(here.grad).sum())
                before, here = here, _search(visit, here, _direction(here.grad, pairs, scales), length)
                pair = _pair(here.x - before.x, here.grad - before.grad)
                if pair.curvature > 0:
                    pairs.append(pair)
                if here is before and pairs:
                    pairs.clear()  # the estimate led nowhere, so try straight downhill
                elif min(before.loss - here.loss, np.abs(pair.move).max()) <= self.tolerance_change:
                    break
        finally:  # even if interrupted, end on a point that was accepted
            unused = [np.zeros_like(start)] * (self._history_size - len(pairs))
            assign_together(
                _split(parameters, here.x[None])
                | _split(moves, np.array(unused + [pair.move for pair in pairs]))
                | _split(changes, np.array(unused + [pair.change for pair in pairs]))
            )
        self.steps.assign(self.steps + 1)
        return as_tensor(first.loss, parameters[0].dtype, parameters[0].backend)

    def _group_settings(self, parameters: Sequence[Parameter]) -> tuple[Any, Any]:
        """For each weight, its rate as a multiple of the optimizer's, and its decay."""
        if not self.groups:
            return 1.0, 0.0
        lr = self.lr
        own = {x: (group.lr, group.weight_decay or 0.0) for group in self.groups for x in group.parameters}
        rates, decays = np.repeat([own.get(x, (lr, 0.0)) for x in parameters], [x.size for x in parameters], 0).T
        return rates / (lr or 1), decays

    def _measure(self, closure: Callable[[], Tensor], compile: bool) -> Callable[[], tuple[Tensor, Tensor]]:
        """A function for the loss and its gradient, as one vector."""
        parameters = self.parameters

        def measure() -> tuple[Tensor, Tensor]:
            for parameter in parameters:
                parameter.grad = None
            with using(grad_enabled=True):
                loss = as_tensor(closure())
            if all(parameter.grad is None for parameter in parameters):
                loss.backward()
            grads = [zeros_like(p) if p.grad is None else p.grad for p in parameters if p.requires_grad]
            for parameter in parameters:
                parameter.grad = None
            return loss.detach(), concatenate(grads, axis=None)

        if not compile:
            return measure
        kept = attached(self)  # for the latest closure
        if closure not in kept:
            kept.clear()
            kept[closure] = Staged(measure, "LBFGS")
        return kept[closure]


def _gather(variables: Sequence[Variable], rows: int) -> np.ndarray:
    """The variables side by side, each as that many rows."""
    return np.concatenate([v.numpy().reshape(rows, v.size // rows) for v in variables], axis=1, dtype=FLOAT64)


def _split(variables: Sequence[Variable], table: np.ndarray) -> dict[Variable, np.ndarray]:
    """Each variable's columns of a table that `_gather` could have made."""
    values, start = {}, 0
    for variable in variables:
        stop = start + variable.size // len(table)
        values[variable] = table[:, start:stop].reshape(variable.shape)
        start = stop
    return values


def _pair(move: np.ndarray, change: np.ndarray) -> Pair:
    return Pair(move, change, float(move @ change))


def _direction(grad: np.ndarray, pairs: deque[Pair], scales: Any) -> np.ndarray:
    """`-H @ grad`, by Nocedal's two loops. `H` starts from a multiple of the diagonal `scales`."""
    direction, shares = -grad, []
    for move, change, curvature in reversed(pairs):
        shares.append(move.dot(direction) / curvature)
        direction -= shares[-1] * change
    direction *= scales
    if pairs and (size := pairs[-1].change.dot(scales * pairs[-1].change)):
        direction *= pairs[-1].curvature / size
    for move, change, curvature in pairs:
        direction += (shares.pop() - change.dot(direction) / curvature) * move
    return direction


def _search(visit: Callable[[np.ndarray], Point], start: Point, direction: np.ndarray, length: float) -> Point:
    """A point along the line that meets the weak Wolfe conditions; failing that, a lower one, or the start."""
    slope = float(start.grad @ direction)
    best, short, long = start, 0.0, math.inf
    for _ in range(TRIALS if slope < 0 else 0):
        point = visit(start.x + length * direction)
        if not (-math.inf < point.loss <= start.loss + DECREASE * length * slope and np.isfinite(point.grad).all()):
            long = length
        elif point.grad @ direction < FLATTENING * slope:
            best, short = point, length
        else:
            return point
        length = length * 4 if long == math.inf else (short + long) / 2 if short else length / 4
    return best
