"""What is measured on a batch: the loss and the metrics."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.interop import differentiating
from minigrad.autodiff.mode import no_grad
from minigrad.autodiff.operands import CPU, FLOAT32, FLOAT64, TensorLike
from minigrad.autodiff.random import streams
from minigrad.autodiff.variable import Variable
from minigrad.metrics import accuracy
from minigrad.nn.pooled import WeightedLoss, measuring
from minigrad.staging.jit import Jitted
from minigrad.training.columns import Columns
from minigrad.training.history import VALIDATION
from minigrad.training.model import is_evaluating, model_state
from minigrad.training.rows import Rows, read_rows
from minigrad.training.totals import Metric, built_in_metrics

Function = Callable[..., TensorLike]
Metrics = Iterable[str | Function] | Mapping[str, str | Function]


class Task:
    """A model with its loss or objective, and its metrics. `others` are trained parameters that may lie outside it."""

    def __init__(
        self,
        model: Function,
        loss: Function | None,
        objective: Function | None,
        metrics: Metrics,
        others: Iterable[Variable] = (),
    ) -> None:
        if (loss is None) == (objective is None):
            raise ValueError("give either loss=, a function of (outputs, y), or objective=, one of (model, x, y)")
        if not callable(loss or objective):
            raise ValueError(f"the loss must be a function, such as mg.losses.mse, not {loss or objective!r}")
        self.model, self.loss, self.objective = model, _not_jitted(loss), _not_jitted(objective)
        self.metrics = _named(metrics, built_in_metrics(self.loss))
        self.names = ["loss", *self.metrics]
        self.logs = [Metric(self.loss or self.objective), *self.metrics.values()]  #: one for each name
        self.columns = Columns(model)
        self.variables = variables = list(dict.fromkeys([*model_state(model), *others]))
        self.backend = variables[0].backend if variables else CPU
        self.floats = FLOAT64 if any(variable.dtype is FLOAT64 for variable in variables) else FLOAT32

    def roots(self) -> list[Any]:
        """The objects through which `measure` reaches the user's code and its Python state."""
        return [self.model, *(metric.measure for metric in self.logs)]

    def read(self, x: Any, y: Any, prefix: str = "", least: int = 1) -> Rows:
        if y is None and (self.objective is None or self.metrics):
            raise ValueError(f"{prefix}y is None, but loss= and metrics need targets; only objective= can do without")
        x, y = self.columns.matched(x, y, prefix)
        return read_rows(x, y, self.backend, self.floats, prefix, least)

    @measuring()
    def measure(self, batch: Rows) -> list[Any]:
        """The loss, with its gradient graph, and then what each metric measures."""
        if self.loss is not None:
            with differentiating(may_nest=False) as check:
                outputs = self.model(*batch.inputs)
                loss = self.loss(outputs, batch.targets)
        elif self.objective is not None:
            outputs = self._outputs_without_effects(batch) if self.metrics else None
            with differentiating(may_nest=False) as check:
                loss = self.objective(self.model, batch.x, batch.targets)
        check(loss)
        if not isinstance(loss, Tensor) or loss.size != 1:
            found = f"shape {loss.shape}" if isinstance(loss, Tensor) else type(loss).__name__
            raise ValueError(f"the loss must be a tensor of one value, such as a mean over the rows, not {found}")
        with no_grad():
            values = [metric.measure(outputs, batch.targets) for metric in self.metrics.values()]
        return [loss if isinstance(loss, WeightedLoss) else loss.value(), *values]

    def _outputs_without_effects(self, batch: Rows) -> Any:
        """An objective keeps its outputs to itself, so metrics need a call that leaves no mark on the state."""
        changing = [] if is_evaluating(self.model) else [*model_state(self.model), *stream_state()]
        before = [(variable, variable.value()) for variable in changing]
        with no_grad():
            outputs = self.model(*batch.inputs)
        for variable, value in before:
            variable.assign(value)
        return outputs


def stream_state() -> list[Variable]:
    return [stream.counter for stream in streams().values()]


def _not_jitted(function: Any) -> Any:
    """The whole step is compiled anyway, and only the function itself can give a `WeightedLoss`."""
    return function.__wrapped__ if isinstance(function, Jitted) else function


def _named(metrics: Metrics, built_in: Mapping[str, Metric]) -> dict[str, Metric]:
    if isinstance(metrics, str) or callable(metrics):
        metrics = [metrics]
    pairs = metrics.items() if isinstance(metrics, Mapping) else [(_name_of(metric), metric) for metric in metrics]
    named: dict[str, Metric] = {}
    for name, metric in pairs:
        if isinstance(metric, type) or not (callable(metric) or metric in built_in):
            raise ValueError(f"a metric is a function of (outputs, y), or one of {', '.join(built_in)}; not {metric!r}")
        if name in named or name == "loss" or name.startswith(VALIDATION):
            raise ValueError(f"the name {name!r} is taken; name your metrics in a dict, as in {{'worst': function}}")
        if metric is accuracy:  # which by itself would see only one batch
            metric = "accuracy"
        named[name] = built_in[metric] if isinstance(metric, str) else Metric(_not_jitted(metric))
    return named


def _name_of(metric: Any) -> str:
    if isinstance(metric, str):
        return metric
    function = getattr(metric, "func", metric)  # functools.partial has no name of its own
    return getattr(function, "__name__", type(function).__name__).strip("<>")
