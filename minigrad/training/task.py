"""What is measured on the rows: the loss, the terms that an objective logs, and the metrics."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.interop import differentiating
from minigrad.autodiff.mode import no_grad
from minigrad.autodiff.operands import CPU, FLOAT32, FLOAT64, as_tensor
from minigrad.autodiff.random import streams
from minigrad.autodiff.trees import Tree, leaves, map_tree
from minigrad.autodiff.variable import Variable
from minigrad.metrics import accuracy, auc, f1, r2
from minigrad.metrics.scores import checked_weights
from minigrad.nn.pooled import WeightedLoss, are_binary_logits, measuring, noted_class_axis
from minigrad.staging.jit import Jitted
from minigrad.training.columns import Columns, require_same_row_order
from minigrad.training.history import VALIDATION
from minigrad.training.model import eval_mode, is_evaluating, model_state, modules_of
from minigrad.training.rows import Rows, Weights, read_rows
from minigrad.training.states import restoring
from minigrad.training.totals import DISTANCES, TERM, Metric, built_in_metrics
from minigrad.training.weights import is_mean_of_rows, row_by_row, weighted_rows

Function = Callable[..., Any]
Metrics = Iterable[str | Function] | Mapping[str, str | Function]

SCORES: dict[str, Function] = {"auc": auc, "f1": f1, "r2": r2}  # the metrics that need all rows at once
TRIAL_ROWS = 23
VALUE_A_ROW = "return a value for each row, as with reduction='none'"


class Task:
    """A model with its loss or objective, and its metrics. `trained` are parameters that may lie outside it."""

    def __init__(
        self,
        model: Function,
        loss: Function | None,
        objective: Function | None,
        metrics: Metrics,
        trained: Iterable[Variable] = (),
    ) -> None:
        self.model, self.loss, self.objective = model, _not_jitted(loss), _not_jitted(objective)
        self._asked = _pairs(metrics)
        named = _named(self._asked, built_in_metrics(self.loss))
        given = [each for each in (self.loss, self.objective) if each is not None]
        if len(given) > 1 or (not given and (trained or not named)):
            raise ValueError("give either loss=, a function of (outputs, y), or objective=, one of (model, x, y)")
        if given and not callable(given[0]):
            raise ValueError(f"the loss must be a function, such as mg.losses.mse, not {given[0]!r}")
        self.metrics = {name: each for name, each in named.items() if isinstance(each, Metric)}  #: of each batch
        self.scores = {name: each for name, each in named.items() if name not in self.metrics}  #: of all rows
        self.logs = ({"loss": Metric(given[0])} if given else {}) | self.metrics  #: from sums over batches
        self.names = ["loss"] * len(given) + list(named)  #: of all logs; an objective's terms are added to both
        self.columns = Columns(model)
        variables = self.find_variables(trained)
        self.backend = variables[0].backend if variables else CPU
        self.floats = FLOAT64 if any(variable.dtype is FLOAT64 for variable in variables) else FLOAT32
        self.gaps: list[str] = []  #: where targets are NaN
        self._by_row: set[str] = set()  # the logs whose functions give a value for each row, to be weighted
        self.hints: dict[str, Any] = {}  #: what the loss has shown of how to read the outputs

    def find_variables(self, trained: Iterable[Variable]) -> list[Variable]:
        """Bring `variables` up to date, since a callback may replace a layer."""
        self.variables = list(dict.fromkeys([*model_state(self.model), *trained]))
        return self.variables

    def roots(self) -> list[Any]:
        """The objects through which `measure` reaches the user's code and its Python state."""
        return [self.model, *(metric.measure for metric in self.logs.values() if metric is not TERM)]

    def settings(self) -> list[Any]:
        """All that a trace of `measure` depends on, beyond the Python state that its guards cover."""
        return [self.model, self.loss, self.objective, self._asked, sorted(self._by_row), self.gaps, self.backend]

    def fewest_rows(self) -> int:
        """The fewest rows that a batch may have in the present mode."""
        return max((module.min_batch for module in modules_of(self.model) if module.training), default=1)

    def read(self, x: Any, y: Any, prefix: str = "", least: int = 1, weights: Any = None) -> Rows:
        if y is None and (self.objective is None or self.metrics or self.scores):
            raise ValueError(f"{prefix}y is None, but loss= and metrics need targets; only objective= can do without")
        if weights is not None:
            require_same_row_order({f"{prefix}x": x, f"{prefix}y": y, f"{prefix}sample_weight": weights})
        x, y = self.columns.matched(x, y, prefix)
        rows = read_rows(x, y, self.backend, self.floats, prefix, least, self.gaps if self.loss is None else None)
        if weights is not None:
            values = as_tensor(checked_weights(weights, len(rows), f"{prefix}sample_weight"), FLOAT64, self.backend)
            rows.weights = Weights(values, values.sum() / max(len(rows), 1))
        return rows

    def add_term(self, name: str) -> None:
        if name not in self.logs:
            self.logs[name] = TERM
            self.names.append(name)

    @measuring()
    def measure(self, batch: Rows, over_rows: Function | None = None, with_metrics: bool = True) -> dict[str, Any]:
        """By name: the loss, with its gradient graph, and what each other log measures."""
        over_rows, measured, outputs = over_rows or self._over_rows, {}, None
        metrics = self.metrics if with_metrics else {}
        if self.objective is not None and metrics:
            outputs = self._outputs_without_effects(batch)
        with differentiating(may_nest=False) as check:
            if self.objective is not None:
                measured = over_rows("loss", self._terms, (batch.x, batch.targets), batch.loss_weights)
            else:
                outputs = self.model(*batch.inputs)
            if self.loss is not None:
                measured = {"loss": over_rows("loss", self.loss, (outputs, batch.targets), batch.loss_weights)}
        if measured:
            check(loss := measured["loss"])
            if not isinstance(loss, Tensor) or loss.size != 1:
                found = f"shape {loss.shape}" if isinstance(loss, Tensor) else type(loss).__name__
                raise ValueError(f"the loss must be a tensor of one value, such as a mean over the rows, not {found}")
            measured["loss"] = loss if isinstance(loss, WeightedLoss) else loss.value()
        if self.scores:
            is_distance = getattr(self.loss, "func", self.loss) in DISTANCES
            threshold = 0.5 if is_distance else 0 if are_binary_logits(outputs) else None
            self.hints = {"axis": noted_class_axis(), "threshold": threshold}
        with no_grad():
            for name, metric in metrics.items():
                measured[name] = over_rows(name, metric.measure, (outputs, batch.targets), batch.weights)
        return measured

    def _terms(self, x: Any, y: Tensor | None) -> dict[str, Any]:
        """The objective's loss, and any other terms that it gives."""
        result = self.logs["loss"].measure(self.model, x, y)
        if not isinstance(result, tuple):
            return {"loss": result}
        if len(result) != 2 or not isinstance(result[1], Mapping):
            raise ValueError("an objective returns the loss, or a pair such as (loss, {'penalty': penalty})")
        for name, value in result[1].items():
            if (
                not isinstance(name, str)
                or name.startswith(VALIDATION)
                or name in ("loss", *self.metrics, *self.scores)
            ):
                raise ValueError(f"the objective cannot log a term as {name!r}; choose another name")
            if not isinstance(value, Tensor | Real | np.ndarray):
                raise ValueError(f"the objective's term {name!r} must be a tensor or a number, not {value!r}")
            self.add_term(name)
        return {"loss": result[0], **result[1]}

    def _over_rows(self, name: str, function: Function, arguments: Tree, weights: Weights | None) -> Tree:
        if name in self._by_row:
            return map_tree(lambda values: weighted_rows(values, weights), function(*arguments))
        if weights is None:
            return function(*arguments)
        if name == "loss" and self.objective is not None and self.fewest_rows() > 1:
            raise ValueError(f"with weights and a layer such as BatchNorm, the objective must {VALUE_A_ROW}")
        return row_by_row(function, arguments, weights)

    def try_weights(self, rows: Rows) -> None:
        """Find out on a few rows how each log can be weighted, or refuse. Nothing else is changed."""
        count = min(len(rows), TRIAL_ROWS)

        def over_rows(name: str, function: Function, arguments: Tree, weights: Weights | None) -> Tree:
            draws = [counter.item() for counter in stream_state()]
            whole = function(*arguments)
            is_random = draws != [counter.item() for counter in stream_state()]
            if weights is None:
                return whole
            if np.shape(leaves(whole)[0])[:1] == (count,):
                self._by_row.add(name)
                return map_tree(lambda values: weighted_rows(values, weights), whole)
            if not is_random and not is_mean_of_rows(function, arguments, whole, weights.values):
                raise ValueError(f"{name!r} is no mean over the rows in tensor ops; for weights, {VALUE_A_ROW}")
            return whole

        if count > 1:
            with restoring([*self.variables, *stream_state()]), eval_mode(self.model), no_grad():
                self.measure(rows.map(lambda x: x[:: len(rows) // count][:count]), over_rows)

    def _outputs_without_effects(self, batch: Rows) -> Any:
        """An objective does not return its outputs, so metrics need one more call, which must change no state."""
        changing = [] if is_evaluating(self.model) else [*model_state(self.model), *stream_state()]
        with restoring(changing), no_grad():
            return self.model(*batch.inputs)


def gap_error(gaps: list[str]) -> ValueError:
    advice = "and the objective gives NaN; it must mask them, as in mg.where(mg.isnan(y), 0, errors)"
    return ValueError(f"{gaps[0]}, {advice}")


def stream_state() -> list[Variable]:
    return [stream.counter for stream in streams().values()]


def _not_jitted(function: Any) -> Any:
    """Unwrap a jitted loss or metric. The whole step is compiled anyway, and `jit` would drop a `WeightedLoss`."""
    return function.__wrapped__ if isinstance(function, Jitted) else function


def _pairs(metrics: Metrics) -> list[tuple[str, Any]]:
    if isinstance(metrics, str) or callable(metrics):
        metrics = [metrics]
    return list(metrics.items()) if isinstance(metrics, Mapping) else [(_name_of(each), each) for each in metrics]


def _named(pairs: list[tuple[str, Any]], built_in: Mapping[str, Metric]) -> dict[str, Any]:
    """For each name a `Metric`, or a function that needs all rows."""
    known, named = {**built_in, **SCORES}, {}
    for name, metric in pairs:
        if isinstance(metric, type) or not (callable(metric) or metric in known):
            raise ValueError(f"a metric is a function of (outputs, y), or one of {', '.join(known)}; not {metric!r}")
        if name in named or name == "loss" or name.startswith(VALIDATION):
            raise ValueError(f"the name {name!r} is taken; name your metrics in a dict, as in {{'worst': function}}")
        function = getattr(metric, "func", metric)  # of a functools.partial
        if isinstance(metric, str):
            named[name] = known[metric]
        elif function is accuracy:  # which by itself would see only one batch
            measure = functools.partial(built_in["accuracy"].measure, **getattr(metric, "keywords", {}))
            named[name] = built_in["accuracy"]._replace(measure=measure)
        else:
            named[name] = metric if function in SCORES.values() else Metric(_not_jitted(metric))
    return named


def _name_of(metric: Any) -> str:
    if isinstance(metric, str):
        return metric
    function = getattr(metric, "func", metric)  # functools.partial has no name of its own
    return getattr(function, "__name__", type(function).__name__).strip("<>")
