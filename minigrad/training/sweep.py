"""A pass over rows as steps: ordinary functions of no arguments over buffers, to be called or traced."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff import Tensor, random, where
from minigrad.autodiff.mode import mode, no_grad
from minigrad.autodiff.operands import FLOAT64, INT64, UINT32, as_tensor, filled, positions
from minigrad.autodiff.ops.indexing import take_rows
from minigrad.autodiff.variable import Buffer
from minigrad.ir.graph import Graph
from minigrad.staging.bytecode import unfollowed
from minigrad.staging.guards import Guards
from minigrad.staging.stage import Staged
from minigrad.staging.tracer import Tracer
from minigrad.training.blocks import BLOCK_BYTES, bytes_in, placeholders
from minigrad.training.model import eval_mode, in_eval_mode, modules_with_own_eval
from minigrad.training.predict import predict
from minigrad.training.rows import Rows
from minigrad.training.task import Task
from minigrad.training.totals import Total
from minigrad.training.weights import Gather

EVALUATION_ROWS = 256  # the most in a batch that is only measured
SWELLING = 150  # what a network of convolutions computes for a row, as a multiple of the row's own size


class Step(NamedTuple):
    run: Callable[[], None]
    times: int = 1  #: in a row
    traceable: bool = True
    undone: bool = True  #: whether, run eagerly, it must be undone if it is cut short
    runs_users_code: bool = True
    setting: Callable[[], AbstractContextManager[Any]] = nullcontext  #: a block to enter around it, outside any trace

    def holds(self, guards: Guards) -> bool:
        """Whether the guards of this step's trace hold."""
        if self.setting is nullcontext:
            return guards.hold()
        with self.setting():
            return guards.hold()


class Sweep:
    """One pass over some rows, batch by batch, with the totals of what is measured on them."""

    def __init__(self, task: Task, rows: Rows, shuffle: bool = False) -> None:
        self.task, self.rows, self.shuffle = task, rows, shuffle
        backend = task.backend
        self.cursor, self.key = (Buffer(filled((), 0, UINT32, backend)) for _ in range(2))
        self.totals: dict[str, Total] = {}
        self.scores = {name: Buffer(filled((), 0, FLOAT64, backend)) for name in task.scores}
        self.gather: Gather = lambda value: [value]  #: from the processes that share the rows
        # Sizes are tensors and not numbers, so that the machine code does not depend on them.
        self.size = as_tensor(len(rows), FLOAT64, backend)
        self.shuffle_sizes = [Buffer(as_tensor(size, UINT32, backend)) for size in random.shuffle_sizes(len(rows))]
        self._orders: dict[int, Tensor] = {}  # for eager steps: the latest, under its key

    def batches(self, step: Callable[[int], None], size: int, least: int = 1) -> list[Step]:
        """Calls of `step(count)` that cover the rows. A last batch of fewer than `least` joins the one before."""
        full, rest = divmod(len(self.rows), size)
        if full and 0 < rest < least:
            full, rest = full - 1, rest + size
        pairs = (size, full), (rest, 1)
        return [Step(functools.partial(step, count), times) for count, times in pairs if count and times]

    def evaluation(self) -> list[Step]:
        """The steps that measure all the rows, but for the `scores`."""
        if not self.task.logs:
            return []
        plan = self.batches(self.evaluate, self._evaluation_rows)
        if modules_with_own_eval(self.task.model):  # their own `eval` may change Python's state, which no trace can do
            return [step._replace(setting=lambda: eval_mode(self.task.model)) for step in plan]
        return plan

    @functools.cached_property
    def _evaluation_rows(self) -> int:
        """How many rows fit in a block. A trace of two rows shows a row's memory; failing that, it is estimated."""
        rows, backend = self.rows, self.task.backend
        width, weights = sum(math.prod(x.shape[1:]) for x in rows.inputs), sum(x.size for x in self.task.variables)
        if 4 * width * (width + weights) * min(len(rows), EVALUATION_ROWS) <= BLOCK_BYTES:
            return EVALUATION_ROWS  # these fit even if each weight is multiplied with each input
        two = rows.map(lambda x: placeholders([x], backend, 2)[0])
        measure = in_eval_mode(lambda *x: self.task.measure(Rows(x[:-1], x[-1], rows.several)), self.task.model)
        try:
            size = bytes_in(Staged(measure, roots=self.task.roots()).trace(*two.inputs, two.targets).trace) // 2
        except Exception:
            size = SWELLING * 4 * width
        return min(2 ** max((BLOCK_BYTES // max(size, 1)).bit_length() - 1, 1), EVALUATION_ROWS)

    def next_batch(self, count: int, part: slice | None = None) -> Rows:
        """The next `count` rows, or just a part of them."""
        start = self.cursor.value()
        self.cursor.assign(start + count)
        chosen = self._shuffled(start, count) if self.shuffle else _run_from(start, count)
        chosen = chosen if part is None else chosen[part]
        return (self.rows if mode.hook is None else self.rows.map(mode.hook.table)).take(chosen)

    def _shuffled(self, start: Tensor, count: int) -> Tensor:
        """The rows of a batch. One key serves the whole pass, though the model may draw from the stream meanwhile."""
        stream, backend = random.streams()["shuffle"], start.backend
        self.key.assign(where(start == 0, stream.peek(backend.name), self.key))
        if mode.hook is not None:
            inputs = [x.value().array for x in (start, self.key, *self.shuffle_sizes)]
            with unfollowed():
                (rows,) = mode.hook.inline(_shuffle_graph(count), inputs)
            return Tensor(rows, INT64, backend)
        if (key := self.key.item()) not in self._orders:  # the whole order costs little more than one batch of it
            places = positions(len(self.rows), backend, UINT32)
            self._orders = {key: random.shuffled(places, self.key.value(), *self.shuffle_sizes)}
        return take_rows(self._orders[key], _run_from(start, count))

    def total(self, name: str) -> Total:
        if name not in self.totals:
            self.totals[name] = Total(self.task.logs[name], self.task.backend)
        return self.totals[name]

    def add(self, measured: Mapping[str, Any], count: int) -> None:
        for name, values in measured.items():
            self.total(name).add(values, count)

    def evaluate(self, count: int) -> None:
        with eval_mode(self.task.model), no_grad():
            self.add(self.task.measure(self.next_batch(count)), count)

    def score(self, compile: bool) -> None:
        """Compute the metrics that need all rows at once, from the model as it is now."""
        task, rows, own = self.task, self.rows, None
        if len(rows) and rows.targets is not None:
            outputs = predict(task.model, rows.x) if compile else self._outputs()
            own = task.hints, outputs, rows.targets.numpy(), rows.weights and rows.weights.values.numpy()
        hints, *columns = zip(*filter(None, self.gather(own)), strict=True)
        outputs, targets, weights = (None if parts[0] is None else np.concatenate(parts) for parts in columns)
        options = hints[0] | {"sample_weight": weights}
        for name, function in task.scores.items():
            unset = inspect.signature(function).parameters.keys() - getattr(function, "keywords", {})
            self.scores[name].assign(
                function(outputs, targets, **{key: options[key] for key in unset & options.keys()})
            )

    def _outputs(self) -> np.ndarray:
        forward, size = in_eval_mode(self.task.model, self.task.model), self._evaluation_rows
        blocks = ([x[start : start + size] for x in self.rows.inputs] for start in range(0, len(self.rows), size))
        return np.concatenate([forward(*block).numpy() for block in blocks])

    def finish(self) -> dict[str, Tensor]:
        """Each log, for all rows. The next pass starts afresh."""
        self.cursor.assign(0)
        if self.shuffle:
            random.streams()["shuffle"].advance()
        scores = {name: buffer.value() for name, buffer in self.scores.items()}
        return {
            name: scores[name] if name in scores else self.total(name).finish(self.size) for name in self.task.names
        }


def _run_from(start: Tensor, count: int) -> Tensor:
    return start.astype(INT64) + positions(count, start.backend)


@functools.lru_cache(maxsize=64)
def _shuffle_graph(count: int) -> Graph:
    """The graph that picks a batch's shuffled rows. It is cached, since it is a third of a small step's trace."""
    like = as_tensor(0, UINT32)
    with Tracer() as tracer:
        start, key, size, mask, shift = (tracer.argument(like) for _ in range(5))
        rows = random.shuffled(start + positions(count, like.backend, UINT32), key, size, mask, shift)
    return tracer.finish([rows]).graph
