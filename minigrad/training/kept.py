"""The traces of a finished run, which the optimizer keeps so that a next run with the same settings can reuse them.

They hold neither the rows nor any working memory, and they are freed as soon as the optimizer is.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigrad.autodiff.mode import mode
from minigrad.staging.arguments import describe
from minigrad.staging.guards import Guards
from minigrad.staging.stage import Entry
from minigrad.training.steps import Steps
from minigrad.training.sweep import Step
from minigrad.training.totals import TERM

_ABSENT = object()  # stands for the optimizer, which must not keep itself alive


class KeptSteps:
    """`entries` are those of the compiled steps, by their place in the plan."""

    def __init__(self, steps: Steps, plan: Sequence[Step], entries: dict[int, Entry]) -> None:
        self.entries, (self.signature, self.settings) = entries, _settings(steps, plan)
        self.terms = [name for name, metric in steps.task.logs.items() if metric is TERM]
        self.state = steps.names, steps.log, steps.finished, steps.task.hints
        self.sweeps = [(sweep.cursor, sweep.key, sweep.totals, sweep.scores) for sweep in steps.sweeps]
        for entry in entries.values():
            entry.guards.replace(steps.optimizer, _ABSENT)
            entry.step.put_away(_tables(steps))  # type: ignore[union-attr]

    @staticmethod
    def can_keep(entry: Entry) -> bool:
        return bool(entry.step and not entry.step.code.fault) and entry.guards.compared_bytes <= Guards.CHEAP_BYTES

    def resume(self, steps: Steps, plan: Sequence[Step]) -> dict[int, Entry]:
        """The entries, or none if anything has changed. The new `steps` take over the buffers that the traces use."""
        if _settings(steps, plan)[0] != self.signature:
            return {}
        for number, entry in self.entries.items():
            entry.guards.replace(_ABSENT, steps.optimizer)
            if not plan[number].holds(entry.guards):
                return {}
        for name in self.terms:
            steps.task.add_term(name)
        steps.names, steps.log, steps.finished, steps.task.hints = self.state
        steps.finished.assign(0)
        for sweep, state in zip(steps.sweeps, self.sweeps, strict=True):
            sweep.cursor, sweep.key, sweep.totals, sweep.scores = state  # an epoch has left them ready for the next
        for entry in self.entries.values():
            entry.step.take_out(_tables(steps))  # type: ignore[union-attr]
        return self.entries


def _tables(steps: Steps) -> list[Any]:
    return [x.array for sweep in steps.sweeps for x in sweep.rows.tensors()]


def _settings(steps: Steps, plan: Sequence[Step]) -> tuple[list[Any], list[Any]]:
    """A signature of all that the traces depend on beyond their guards, and the objects whose `id` is in it."""
    ids = list(map(id, _tables(steps)))
    settings = [mode.grad_enabled, mode.may_nest, steps.task.settings(), list(map(ids.index, ids))]
    settings += steps.resumed_variables()  # the guards do not notice if an optimizer's state is replaced
    settings += [(step.times, getattr(step.run, "args", ())) for step in plan]
    for sweep in steps.sweeps:
        rows = sweep.rows
        settings += [sweep.shuffle, rows.several, len(rows.inputs), [(x.shape, x.dtype) for x in rows.tensors()]]
        settings += [weights and weights.mean.item() for weights in (rows.weights, rows.loss_weights)]
    signature: list[Any] = []
    describe(settings, signature, {}, [])
    return signature, settings
