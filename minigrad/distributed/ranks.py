"""What ranks do together around the steps: finding out whose rows are whose, starting alike, and stopping as one."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigrad.autodiff import random
from minigrad.distributed.steps import SHARED_STREAMS, SharedSteps, count_rows, pool_totals
from minigrad.distributed.world import World
from minigrad.optim import Optimizer
from minigrad.training.callback_base import AfterEpoch, Callback
from minigrad.training.processes import OneProcess
from minigrad.training.rows import Rows, can_split, hold_out
from minigrad.training.sweep import Sweep
from minigrad.training.task import Task


class Ranks(OneProcess):
    """All the ranks, for one call of `fit` or `evaluate`."""

    def __init__(self, world: World) -> None:
        self.world, self.is_first = world, not world.rank

    def gather(self, value: Any) -> list[Any]:
        return self.world.meet("the sum of the weights", value)

    def rows(self, task: Task, x: Any, y: Any, weights: Any = None, prefix: str = "") -> Rows:
        rows = self._read(task, x, y, weights, prefix)
        return self._share(rows) if self._do_all_hold(rows) else rows

    def training_rows(self, task: Task, x: Any, y: Any, weights: Any) -> Rows:
        rows = self._read(task, x, y, weights)
        self.whole = self._do_all_hold(rows)
        return rows

    def _read(self, task: Task, x: Any, y: Any, weights: Any, prefix: str = "") -> Rows:
        """Every rank takes its columns in the order of rank 0's."""
        columns = task.columns
        columns.learn(x, y)
        columns.inputs, columns.targets = self.world.meet("the names of columns", (columns.inputs, columns.targets))[0]
        return task.read(x, y, prefix, least=0, weights=weights)

    def _share(self, rows: Rows) -> Rows:
        return rows.map(lambda x: x[self.world.rank :: self.world.size])

    def _do_all_hold(self, rows: Rows) -> bool:
        """Whether every rank has these very rows. The first row alone tells most shares apart."""
        arrays = [x.backend.to_numpy(x.array) for x in rows.tensors()]
        for count in (1, len(rows)):
            checksums = [zlib.crc32(np.ascontiguousarray(array[:count]).data) for array in arrays]
            if len(set(self.world.meet("the reading of rows", (len(rows), *checksums)))) > 1:
                return False
        return len(rows) > 0

    def hold_out(self, task: Task, rows: Rows, fraction: float, shuffle: bool) -> tuple[Rows, Rows]:
        if self.whole:
            training, held_out = super().hold_out(task, rows, fraction, shuffle)
            return training, self._share(held_out)
        if 0 < fraction < 1 and not can_split(len(rows), fraction):
            return rows, rows.map(lambda x: x[:0])
        return hold_out(rows, fraction, shuffle)

    @contextmanager
    def steps(self, task: Task, optimizer: Optimizer, *batching: Any) -> Iterator[SharedSteps]:
        if optimizer.searches:
            raise ValueError("LBFGS searches in one process; use mg.fit, or an optimizer such as Adam")
        self._steps = SharedSteps(self.world, self.whole, task, optimizer, *batching)
        self._steps.level()
        keys = [random.streams()[name].key for name in SHARED_STREAMS]
        for key, value in zip(keys, self.world.broadcast([key.numpy() for key in keys]), strict=True):
            key.assign(value)
        self._toggle_own_streams()
        try:
            yield self._steps
        finally:
            self._toggle_own_streams()
        self._steps.level()  # a callback's `end` may have changed weights; and rank 0's files are now complete

    def _toggle_own_streams(self) -> None:
        """Make this rank's draws differ from the others', or undo that. Ranks that hold all rows shuffle alike."""
        for name, stream in random.streams().items():
            if not (self.whole and name == "shuffle"):
                stream.key.assign(stream.key ^ (self.world.rank * random.GOLDEN % 2**32))

    def callbacks(self, given: list[AfterEpoch]) -> list[AfterEpoch]:
        """If any rank has a callback then all get one, so that all come to `stops`."""
        own = [each for each in given if self.is_first or not (isinstance(each, Callback) and each.writes)]
        return [*own, Callback()] if any(self.world.meet("the start of training", bool(own))) else []

    def stops(self, wish: bool) -> bool:
        self._steps.level()
        return any(self.world.meet("the end of the callbacks", wish))

    def pool(self, sweep: Sweep) -> None:
        count_rows(self.world, sweep, "rows")
        pool_totals(self.world, sweep)
