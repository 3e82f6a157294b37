"""`odeint`: ordinary differential equations, solved in tensor ops and loops, so that gradients pass through."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import NamedTuple, TypeAlias

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.loops import scan, while_loop
from minigrad.autodiff.operands import FLOAT64, INT64, TensorLike, astype, filled, floating
from minigrad.autodiff.ops.arithmetic import clip, maximum, minimum, require, where
from minigrad.autodiff.ops.creation import asarray
from minigrad.autodiff.ops.reductions import largest
from minigrad.autodiff.ops.shapes import border, concatenate

Slope: TypeAlias = Callable[[Tensor, Tensor], Tensor]

# The method of Dormand and Prince (1980). Each stage has its time within the step, and weights for the slopes so far.
# The last stage lies at the step's result, so its slope is also the first of the next step.
STAGES = (
    (1 / 5, (1 / 5,)),
    (3 / 10, (3 / 40, 9 / 40)),
    (4 / 5, (44 / 45, -56 / 15, 32 / 9)),
    (8 / 9, (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729)),
    (1, (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656)),
    (1, (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)),
)
ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
QUARTIC = (  # Shampine's weights, for the term of degree four in the curve through a step
    -12715105075 / 11282082432,
    0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)
TIMES_AT_ONCE = 32  # each step is read at this many times, and a step ends on the last of them
RESTING_STEPS = 200  # over the whole span, for a solution that does not move


def odeint(
    f: Callable[[Tensor, Tensor], TensorLike],
    y0: TensorLike,
    times: TensorLike,
    *,
    method: str = "dopri5",
    rtol: float = 1e-6,
    atol: float = 1e-8,
    max_steps: int = 10_000,
) -> Tensor:
    """Solve `dy/dt = f(t, y)` from `y0` at `times[0]`, and give `y` at each time, in the shape (len(times), *y0.shape).

    `times` rise or fall. Gradients reach `y0`, `times` and all that `f` computes with.

    "dopri5" chooses its own steps, at most `max_steps` in all, and keeps the error that each adds to each element under
    `atol + rtol * abs(y)`. "rk4" takes one step of the classic Runge-Kutta method from each time to the next.

    >>> mg.odeint(lambda t, y: -y, 1.0, [0, 1, 2]).numpy().round(4)
    array([1.    , 0.3679, 0.1353], dtype=float32)
    """
    if method not in ("dopri5", "rk4"):
        raise ValueError(f"odeint's method is 'dopri5' or 'rk4', not {method!r}")
    if not all(isinstance(tolerance, Real) and 0 <= float(tolerance) < math.inf for tolerance in (rtol, atol)):
        raise ValueError(f"odeint's rtol and atol are each one finite number of at least 0, not {rtol} and {atol}")
    if not isinstance(max_steps, Integral) or max_steps < 1:
        raise ValueError(f"odeint's max_steps is an integer of at least 1, not {max_steps!r}")
    y = floating(asarray(y0))
    times = _checked_times(asarray(times, FLOAT64, y.device))  # float32 would lose a short step at a late time
    require(_is_finite(y), y, lambda value: ValueError(f"odeint's y0 must be finite, but it holds {value}"))

    def slope_at(t: Tensor, y: Tensor) -> Tensor:
        slope = asarray(f(astype(t, y.dtype), y), device=y.device)
        if slope.shape != y.shape:
            raise ValueError(f"odeint's f(t, y) must give the shape of y, {y.shape}, not {slope.shape}")
        return slope if slope.dtype is FLOAT64 else astype(slope, y.dtype)

    slope = slope_at(times[0], y)
    if slope.dtype is not y.dtype:  # f computes in float64
        y = asarray(y0, FLOAT64, y.device)
        slope = slope_at(times[0], y)
    if len(times) == 1:
        return y[None]
    if method == "rk4":
        later = _rk4(slope_at, y, times)
    else:
        later = _Dopri5(slope_at, times, y.dtype, rtol, atol, max_steps).solve(y, slope)
    return concatenate([y[None], later])


def _checked_times(times: Tensor) -> Tensor:
    if times.ndim != 1 or not len(times):
        raise ValueError(f"odeint's times have one axis, and begin with the start; these have the shape {times.shape}")
    require(_is_finite(times), times, lambda value: ValueError(f"odeint's times must be finite, but one is {value}"))
    gaps = times[1:] - times[:-1]
    in_order = where(times[-1] < times[0], gaps <= 0, gaps >= 0)
    message = "odeint's times must all rise or all fall, but {:g} is out of order; sort them; in fit, shuffle=False"
    require(in_order, times[1:], lambda t: ValueError(message.format(t)))
    return times


def _is_finite(x: Tensor) -> Tensor:
    return abs(x.detach()) < math.inf


def _rk4(f: Slope, y0: Tensor, times: Tensor) -> Tensor:
    def step(y: Tensor, interval: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        t, gap = interval
        h = astype(gap, y.dtype)
        k1 = f(t, y)
        k2 = f(t + gap * 0.5, y + h * 0.5 * k1)
        k3 = f(t + gap * 0.5, y + h * 0.5 * k2)
        k4 = f(t + gap, y + h * k3)
        y = y + h / 6 * (k1 + 2 * (k2 + k3) + k4)
        return y, y

    _, ys = scan(step, y0, (times[:-1], times[1:] - times[:-1]))
    message = "odeint's solution is NaN or infinite at t = {:g}; check f, or give closer times for shorter steps"
    require(_is_finite(ys).all(tuple(range(1, ys.ndim))), times[1:], lambda t: FloatingPointError(message.format(t)))
    return ys


class _Progress(NamedTuple):
    """Where the adaptive solver stands. Lengths of time are positive whichever way it runs, and have no gradient."""

    elapsed: Tensor
    next_size: Tensor
    steps: Tensor  #: those tried so far, apart from the one that ends each group of times
    before: tuple[Tensor, Tensor]  #: `y` and its slope, before the last step
    after: tuple[Tensor, Tensor]
    kept: Tensor  #: whether that step was accurate enough

    def state(self) -> list[Tensor]:
        return [where(self.kept, new, old) for new, old in zip(self.after, self.before, strict=True)]


class _Dopri5:
    """Steps are as long as the tolerance allows. The times asked for are read off the curve through each step.

    A compiled gradient computes steps again, and may round their errors differently. That does no harm here, because
    the choice to keep a step is carried to the next one, and because each group of times ends exactly on its last.
    """

    def __init__(self, f: Slope, times: Tensor, dtype: np.dtype, rtol: float, atol: float, max_steps: int) -> None:
        self.f, self.start, self.max_steps = f, times[0], max_steps
        self.direction = 1 - 2 * astype(times[-1] < times[0], FLOAT64)
        self.targets = (times[1:] - self.start) * self.direction
        self.span = self.targets[-1].detach()
        self.resting_size = self.span / min(RESTING_STEPS, max_steps / 4)
        self.rtol = max(float(rtol), float(np.finfo(dtype).eps))
        self.atol = max(float(atol), float(np.finfo(dtype).tiny))

    def solve(self, y: Tensor, slope: Tensor) -> Tensor:
        require(_is_finite(slope), slope, lambda x: FloatingPointError(f"odeint's f(t, y) gives {x} at the start"))
        count = len(self.targets)
        groups = math.ceil(count / TIMES_AT_ONCE)
        targets = border(self.targets, 0, 0, -count % groups, self.span)
        zero, no_steps = filled((), 0, FLOAT64, y.backend), filled((), 0, INT64, y.backend)
        start = _Progress(zero, self.first_size(y, slope), no_steps, (y, slope), (y, slope), kept=no_steps == 0)
        end, ys = scan(self.reach, start, targets.reshape(groups, -1, *[1] * y.ndim))

        arrived, t = end.elapsed >= self.span, self.time(end.elapsed)
        require(arrived | (end.steps < self.max_steps), t, self.too_many_steps)
        message = "odeint cannot pass t = {:g}: there the solution blows up, or f(t, y) gives NaN"
        require(arrived, t, lambda t: FloatingPointError(message.format(t)))
        return ys.reshape(len(targets), *y.shape)[:count]

    def too_many_steps(self, t: float) -> Exception:
        advice = "raise max_steps, or loosen rtol and atol; the equation may be stiff, or f(t, y) NaN nearby"
        return RuntimeError(f"odeint took max_steps={self.max_steps} steps, and came only to t = {t:g}; {advice}")

    def time(self, elapsed: Tensor) -> Tensor:
        return self.start + self.direction * elapsed

    def first_size(self, y: Tensor, slope: Tensor) -> Tensor:
        """A share of the time that `y` would need to change by its own size."""
        tolerance = self.atol + self.rtol * abs(y.detach())
        speed = _ratio(slope, tolerance)
        size = self.rtol**0.2 * maximum(_ratio(y, tolerance), 1) / speed
        longest = where(speed * self.resting_size < 1, self.resting_size, self.span / 10)
        return clip(size, self.span * 1e-12, longest)

    def reach(self, now: _Progress, targets: Tensor) -> tuple[_Progress, Tensor]:
        """Step to the last of a group of times, and give the solution at each.

        The solutions are carried as one flat vector. With an axis for the times, the compiler would take that for a
        batch, and solve the equation again for each time.
        """
        goal = targets.detach().flatten()[-1]

        def goes_on(carry: tuple[_Progress, Tensor]) -> Tensor:
            now, _ = carry
            can_move = now.next_size > now.elapsed * 1e-14 + self.span * 1e-30  # a shorter step is lost in rounding
            return (now.elapsed < goal) & (now.steps < self.max_steps) & can_move

        def advance(carry: tuple[_Progress, Tensor]) -> tuple[_Progress, Tensor]:
            now, ys = carry
            following, curve = self.try_step(now, goal, targets)
            ys = where(targets > now.elapsed, curve, ys.reshape(curve.shape))  # the step that holds a time writes last
            return following, ys.flatten()

        y, slope = now.state()
        straight = y + astype(self.direction * (targets - now.elapsed), y.dtype) * slope
        return while_loop(goes_on, advance, (now, straight.flatten()), max_steps=self.max_steps)

    def try_step(self, now: _Progress, goal: Tensor, targets: Tensor) -> tuple[_Progress, Tensor]:
        """One step, and the values at the targets of the curve through it."""
        (y0, slope), end = now.state(), minimum(now.elapsed + now.next_size, goal)
        size = end - now.elapsed
        h, slopes = astype(self.direction * size, y0.dtype), [slope]
        for fraction, weights in STAGES:
            change = h * _weighted(weights, slopes)
            y = y0 + change
            slopes.append(self.f(self.time(now.elapsed + fraction * size), y))

        tolerance = self.atol + self.rtol * maximum(abs(y0.detach()), abs(y.detach()))
        error = _ratio(h * _weighted(ERROR, [slope.detach() for slope in slopes]), tolerance)
        error = where(_is_finite(error) & _is_finite(y).all(), error, math.inf)
        kept, next_size = error <= 1, size * clip(0.9 * error**-0.2, 0.2, 10)
        cut_short = kept & (end == goal)
        next_size = where(cut_short, maximum(next_size, now.next_size), next_size)
        # A solution at rest shows no error however long the step, but its gradient would.
        at_rest = _ratio(change, tolerance) < 1
        next_size = where(at_rest, minimum(next_size, maximum(now.next_size, self.resting_size)), next_size)

        u = astype(targets - now.elapsed, y.dtype) * astype(1 / size, y.dtype)  # from 0 to 1 within the step
        square = h * slopes[0] - change
        cubic, quartic = change - h * slopes[-1] - square, h * _weighted(QUARTIC, slopes)
        curve = y0 + u * (change + (1 - u) * (square + u * (cubic + (1 - u) * quartic)))
        elapsed, steps = where(kept, end, now.elapsed), where(cut_short, now.steps, now.steps + 1)
        return _Progress(elapsed, next_size, steps, (y0, slope), (y, slopes[-1]), kept), curve


def _weighted(weights: Sequence[float], slopes: Sequence[Tensor]) -> Tensor:
    return functools.reduce(operator.add, [slope * w for w, slope in zip(weights, slopes, strict=True) if w])


def _ratio(x: Tensor, tolerance: Tensor) -> Tensor:
    """The largest element, in units of its tolerance. A mean would let a batch's easy rows hide a hard one."""
    return astype(largest(abs(x.detach()) / tolerance, None).reshape(()), FLOAT64)
