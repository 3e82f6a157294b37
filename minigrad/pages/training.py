"""The very steps that `fit` would run, for a page."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

from minigrad.autodiff import where
from minigrad.autodiff.mode import using
from minigrad.autodiff.operands import CPU, FLOAT64, as_tensor, filled
from minigrad.autodiff.variable import Buffer, Variable
from minigrad.nn.checks import count_of
from minigrad.optim import Optimizer
from minigrad.pages.memory import PageModule
from minigrad.staging.refusal import Untraceable
from minigrad.staging.stage import Staged
from minigrad.staging.trace import Trace
from minigrad.training.divergence import Diverged
from minigrad.training.fit import streams_for
from minigrad.training.history import History
from minigrad.training.model import training_mode
from minigrad.training.rows import Rows
from minigrad.training.steps import Steps
from minigrad.training.task import Task

MOST_DATA_BYTES = 50 * 10**6


def describe(
    module: PageModule, task: Task, optimizer: Optimizer, rows: Rows, held_out: Rows | None, call: SimpleNamespace
) -> dict[str, Any]:
    """Add an epoch's steps to the module, and say how to run them. `call` has the arguments of `fit`."""
    epochs, batch_size = count_of("epochs", call.epochs), count_of("batch_size", call.batch_size)
    if optimizer.searches:
        raise ValueError("LBFGS searches in Python, so it cannot be compiled for the web; use Adam, say")
    if task.scores:
        raise ValueError(f"the metrics {list(task.scores)} are computed in NumPy, which a page lacks; leave them out")
    _check_size([rows] if held_out is None else [rows, held_out])
    optimizer = copy.copy(optimizer)  # it shares all state, which tracing leaves alone, but its attributes are ours
    rate = _rate_control(optimizer)
    with using(streams=streams_for(optimizer, call.seed)), training_mode(task.model):
        steps = Steps(task, optimizer, rows, held_out, batch_size, call.shuffle)
        plan = steps.epoch(compile=True)
        traces = []
        for step in plan:
            with step.setting():
                traces.append(Staged(step.run, roots=steps.roots()).trace().trace)
            if traces[-1].arguments or traces[-1].graph.outputs:
                raise Untraceable("a step reads or leaves a `.grad`")
    counts = [step.times for step in plan]
    log = _rehearse(traces, counts, rate, steps.log)
    return {
        "epochs": epochs,
        "plan": [
            {"step": module.add_trace(trace), "times": times} for trace, times in zip(traces, counts, strict=True)
        ],
        "log": module.place(steps.log, task.backend),
        "names": steps.names,
        "charts": [*History({name: [place] for place, name in enumerate(steps.names)}).charts().items()],
        "rate": module.place(rate, task.backend),
        "startingLoss": None if log is None else float(log[0, steps.names.index("loss")]),
        "weights": [module.place(weight, task.backend) for weight in optimizer.parameters if weight.requires_grad],
    }


def _check_size(parts: Sequence[Rows]) -> None:
    tensors = [x for rows in parts for x in rows.tensors()]
    size = sum(x.size * x.dtype.itemsize for x in tensors)
    if size > MOST_DATA_BYTES:
        limit = f"a page holds at most {MOST_DATA_BYTES // 10**6} MB"
        raise ValueError(f"the data is too large: it takes {size / 1e6:,.1f} MB, and {limit}; pass fewer rows")


def _rate_control(optimizer: Optimizer) -> Buffer:
    """The state that the page's learning rate is written to. While it is negative, a schedule is followed."""
    schedule, backend = optimizer.schedule, optimizer.parameters[0].backend
    if schedule is None:
        return optimizer.named_state()["lr"]
    typed = Buffer(filled((), -1, FLOAT64, backend))
    optimizer.lr = lambda step: where(typed < 0, as_tensor(schedule(step), FLOAT64, backend), typed)
    return typed


def _rehearse(traces: Sequence[Trace], counts: Sequence[int], rate: Buffer, log: Buffer) -> np.ndarray | None:
    """Run an epoch on copies of the state, so that a bad label raises its error here and not in a reader's browser.

    The rate is zero, so the log that this gives is that of the untrained model. None, if its loss is not finite.
    """
    copies: dict[int, Any] = {
        id(source): Buffer(source.numpy()) if isinstance(source, Variable) else trace.backend.to_numpy(source)
        for trace in traces
        for source in trace.captured
    }
    copies[id(rate)] = Buffer(np.zeros(()))
    with suppress(Diverged):  # which the page will show
        for trace, times in zip(traces, counts, strict=True):
            captured = [copies[id(source)] for source in trace.captured]
            step = dataclasses.replace(trace, backend=CPU, captured=captured).compile()
            for _ in range(times):
                step()
        return copies[id(log)].numpy()
    return None
