"""`evaluate`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import CPU
from minigrad.staging.refusal import Untraceable, warn_eager
from minigrad.staging.trace import Trace
from minigrad.training.history import Logs
from minigrad.training.sweep import EVALUATION_ROWS, Step, Sweep, trace_steps
from minigrad.training.task import Function, Metrics, Task
from minigrad.training.team import ALONE, Team

BATCHES_WORTH_COMPILING = 200  # on the CPU, where fewer eager ones are done sooner than the compiler


def evaluate(
    model: Function,
    x: Any,
    y: Any = None,
    *,
    loss: Function | None = None,
    objective: Function | None = None,
    metrics: Metrics = (),
    team: Team = ALONE,
) -> Logs:
    """The loss and each metric, as means over the rows, in eval mode. The arguments are those of `fit`.

    >>> mg.evaluate(mg.nn.Flatten(), [[1.0], [5.0]], [1.0, 2.0], loss=mg.losses.mse, metrics=["mae"])
    {'loss': 4.5, 'mae': 1.5}
    """
    if mode.tracer is not None:
        mode.tracer.refuse("mg.evaluate is called")
    task = Task(model, loss, objective, metrics)
    sweep = Sweep(task, team.rows(task, x, y))
    plan = sweep.batches(sweep.evaluate, EVALUATION_ROWS)
    for step, trace in zip(plan, _traces(plan, task), strict=True):
        run = trace.compile() if trace else step.run
        for _ in range(step.times):
            run()
    team.pool(sweep)
    return {name: mean.item() for name, mean in zip(task.names, sweep.finish(), strict=True)}


def _traces(plan: Sequence[Step], task: Task) -> Sequence[Trace | None]:
    """A trace of each step that is worth compiling."""
    least = BATCHES_WORTH_COMPILING if task.backend is CPU else 1
    if task.backend.target is not None and any(step.times >= least for step in plan):
        try:
            return trace_steps([step._replace(traceable=step.times >= least) for step in plan], task)[0]
        except Untraceable as error:
            warn_eager(error, "evaluate")
    return [None] * len(plan)
