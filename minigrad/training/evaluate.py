"""`evaluate`."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any

from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import CPU
from minigrad.staging.stage import Staged
from minigrad.training.history import Logs
from minigrad.training.model import eval_mode
from minigrad.training.processes import OneProcess
from minigrad.training.sweep import EVALUATION_ROWS, Sweep
from minigrad.training.task import Function, Metrics, Task, gap_error

BATCHES_WORTH_COMPILING = 200  # on the CPU, where fewer eager ones are done sooner than the compiler


def evaluate(
    model: Function,
    x: Any,
    y: Any = None,
    *,
    loss: Function | None = None,
    objective: Function | None = None,
    metrics: Metrics = (),
    sample_weight: Any = None,
    class_weight: Any = None,
) -> Logs:
    """The loss, if one is given, and each metric, for all rows in eval mode. The arguments are those of `fit`.

    >>> mg.evaluate(mg.nn.Flatten(), [[1.0], [5.0]], [1.0, 2.0], loss=mg.losses.mse, metrics=["mae"])
    {'loss': 4.5, 'mae': 1.5}
    """
    return evaluate_on(OneProcess(), SimpleNamespace(**locals()))


def evaluate_on(processes: OneProcess, call: SimpleNamespace) -> Logs:
    if mode.hook is not None:
        mode.hook.refuse("mg.evaluate is called")
    task = Task(call.model, call.loss, call.objective, call.metrics)
    rows = processes.rows(task, call.x, call.y, call.sample_weight)
    processes.weigh(task, {"rows": rows}, call.class_weight)
    sweep = Sweep(task, rows)
    least = BATCHES_WORTH_COMPILING if task.backend is CPU else 1
    plan = sweep.evaluation()
    staged = Staged(lambda number: plan[number].run(), "evaluate", task.roots())
    with eval_mode(call.model):
        for number, step in enumerate(plan):
            run = staged if task.backend.target and step.times >= least else staged.function
            for _ in range(step.times):
                run(number)
    processes.pool(sweep)
    if sweep.scores:
        sweep.score(compile=task.backend.target is not None and len(rows) >= least * EVALUATION_ROWS)
    logs = {name: value.item() for name, value in sweep.finish().items()}
    if task.gaps and math.isnan(logs.get("loss", 0)):
        raise gap_error(task.gaps)
    return logs
