"""A training step cut in two: each rank's gradients, one all-reduce, and the same update on every rank."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autodiff import Tensor, concatenate, ones_like, random, where
from minigrad.autodiff.mode import using
from minigrad.autodiff.operands import CPU, FLOAT64, as_tensor, filled
from minigrad.autodiff.variable import Buffer, Variable, assign_together
from minigrad.distributed.world import World
from minigrad.nn.pooled import Ratio, WeightedLoss
from minigrad.training.steps import Steps
from minigrad.training.sweep import Step, Sweep

SHARED_STREAMS = ("shuffle", "dropout")  # "init" also serves `mg.random`, by which ranks may make their own data


def deal(shares: Sequence[int], batch_size: int, least: int = 1) -> np.ndarray:
    """How many rows each rank gives to each batch, as (batches, ranks), from the number of rows that each holds.

    The shares are riffled together evenly, which undoes `share`, and cut into batches. A rank's part of fewer than
    `least` rows joins its next part, or else its last.

    >>> deal([6, 3, 0], batch_size=4).tolist()
    [[3, 1, 0], [2, 2, 0], [1, 0, 0]]
    """
    ranks = len(shares)
    order = np.concatenate([np.arange(rows) / rows for rows in shares]).argsort(kind="stable")
    batches = np.arange(len(order)) // batch_size
    cells = batches * ranks + np.repeat(np.arange(ranks), shares)[order]
    counts = np.bincount(cells, minlength=(batches[-1] + 1) * ranks).reshape(-1, ranks)
    for parts in counts.T if least > 1 else ():
        for direction in (1, -1):
            for batch, neighbour in itertools.pairwise(np.flatnonzero(parts)[::direction]):
                if parts[batch] < least:
                    parts[[batch, neighbour]] = 0, parts[batch] + parts[neighbour]
    return counts[counts.any(axis=1)]


def count_rows(world: World, sweep: Sweep, name: str) -> list[int]:
    """Make a sweep's means those over all ranks' rows, and give the number on each rank."""
    shares = world.meet(f"the count of {name}", len(sweep.rows))
    if not any(shares):
        raise ValueError(f"no rank has any {name}")
    sweep.gather = functools.partial(world.meet, "the outputs for all rows")
    sweep.size = as_tensor(sum(shares), FLOAT64, sweep.task.backend)
    return shares


def pool_totals(world: World, *sweeps: Sweep) -> None:
    """Give each rank the sums over all ranks. One with no rows learns only here which sums there are."""
    own = [
        (place, name, key, buffer.item())
        for place, sweep in enumerate(sweeps)
        for name, total in sweep.totals.items()
        for key, buffer in total.sums.items()
    ]
    sums: dict[Buffer, float] = defaultdict(float)
    for place, name, key, value in itertools.chain(*world.meet("the sum of the metrics", own)):
        sweeps[place].task.add_term(name)
        sums[sweeps[place].total(name).buffer(key)] += value
    assign_together({buffer: np.float64(value) for buffer, value in sums.items()})


def _as_ratio(loss: Tensor, rows: int) -> Ratio:
    """This rank's part of a batch's loss, in a form that can be added to the other ranks' parts."""
    if isinstance(loss, WeightedLoss) and len(loss.ratios) == 1:
        total, weight = loss.ratios[0]
        return Ratio(total + weight.detach() * loss.rest, weight.detach())
    return Ratio(loss.value() * rows, filled((), rows, loss.dtype, loss.backend))


class SharedSteps(Steps):
    """With `whole`, every rank holds all training rows, and takes its part of each batch. Without, just its share."""

    has_all_rows = False

    def __init__(self, world: World, whole: bool, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.world, self.whole = world, whole
        self.shares = [1] * world.size if whole else count_rows(world, self.training, "training rows")
        for sweep in self.sweeps[1:]:
            count_rows(world, sweep, "validation rows")

    def epoch(self, compile: bool) -> list[Step]:
        """The steps of an epoch. Planning them calls no MPI, as one rank may plan again while the others do not."""
        self._sent = [place for place, parameter in enumerate(self.optimizer.parameters) if parameter.requires_grad]
        # The loss's weight and total, whether each parameter has a gradient, and the gradients of that total.
        sizes = [1, 1, *[1] * len(self._sent), *(self.optimizer.parameters[place].size for place in self._sent)]
        self._fields = [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]
        self.message = Buffer(filled((sum(sizes),), 0, self.task.floats, self.task.backend))

        least = self.task.fewest_rows()
        if self.whole:
            batches = self.training.batches(lambda count: self._send_part(count, least), self.batch_size, least)
            sends = [Step(step.run) for step in batches for _ in range(step.times)]
        else:
            counts = deal(self.shares, self.batch_size, least)[:, self.world.rank].tolist()
            step_for = {count: Step(functools.partial(self._send, count, range(count))) for count in set(counts)}
            sends = [step_for[count] for count in counts]
        exchange, receive = Step(self._exchange, traceable=False, undone=False), Step(self._receive)
        plan = [step for send in sends for step in (send, exchange, receive)]
        plan.append(Step(self._average_buffers, traceable=False, undone=False))
        for sweep in self.sweeps[1:]:
            plan += sweep.evaluation()
        pool = functools.partial(pool_totals, self.world, *self.sweeps)
        plan += [Step(pool, traceable=False, undone=False), *self.scoring(compile)]
        return [*plan, Step(self.end_epoch, traceable=False)]

    def _send_part(self, count: int, least: int) -> None:
        takers = min(self.world.size, max(count // least, 1))
        self._send(count, range(self.world.rank, count, takers) if self.world.rank < takers else range(0))

    def _send(self, count: int, own: range) -> None:
        """Pass the next `count` rows, and write the message for those of them that are this rank's `own`."""
        floats, backend, parameters = self.task.floats, self.task.backend, self.optimizer.parameters
        part = slice(own.start, own.stop, own.step) if 0 < len(own) < count else None
        batch = self.training.next_batch(count, part) if count else None
        if batch is None or not own:
            return self.message.assign(filled(self.message.shape, 0, floats, backend))
        with using(grad_enabled=True):
            total, weight = _as_ratio(self.measure(batch), len(own))
        grads = self.gradients(total)
        fields = [weight, total.detach()]
        fields += [filled((), grads[place] is not None, floats, backend) for place in self._sent]
        for place in self._sent:
            grad = grads[place]
            fields.append(filled(parameters[place].shape, 0, floats, backend) if grad is None else grad)
        self.message.assign(concatenate([field.astype(floats).flatten() for field in fields]))

    def _exchange(self) -> None:
        if self.message.private and self.message.backend is CPU:  # compiled code reads and writes this very array
            return self.world.add_up(self.message.current.array)
        self.world.add_up(array := np.array(self.message.numpy()))
        self.message.assign(array)

    def _receive(self) -> None:
        weight, total, *fields = (self.message[field] for field in self._fields)
        parameters = self.optimizer.parameters
        scale = Ratio(ones_like(weight), weight).value().reshape(())
        self.require_finite(total * scale)
        grads: list[Any] = [None] * len(parameters)
        before = []
        for place, used, grad in zip(self._sent, fields, fields[len(self._sent) :], strict=False):
            parameter = parameters[place]
            grads[place] = (grad.reshape(parameter.shape) * scale).astype(parameter.dtype)
            own = (parameter, *self.optimizer.states[place].values())
            before += [(variable, variable.detach(), used.reshape(()) > 0) for variable in own]
        self.update(grads)
        for variable, value, used in before:  # what had a gradient on no rank is left alone, as in one process
            variable.assign(where(used, variable.detach(), value))

    def _buffers(self) -> list[Variable]:
        counters = [random.streams()[name].counter for name in SHARED_STREAMS]
        return [*(variable for variable in self.task.variables if isinstance(variable, Buffer)), *counters]

    def _average_buffers(self) -> None:
        """Where ranks differ, floats become their mean by rows, and counts those of the largest share."""
        buffers = self._buffers()
        gathered = self.world.meet("the end of an epoch", [buffer.numpy() for buffer in buffers])
        busy = np.flatnonzero(self.shares)
        weights = np.take(self.shares, busy)
        for buffer, values in zip(buffers, zip(*gathered, strict=True), strict=True):
            stacked = np.stack(values)[busy]
            value = stacked[weights.argmax()]
            if value.dtype.kind == "f" and (stacked != value).any():
                value = np.average(stacked, 0, weights)
            buffer.assign(value)

    def level(self) -> None:
        """Give every rank the weights, buffers and optimizer state of rank 0."""
        state = self.optimizer.named_state()
        variables = list(dict.fromkeys([*self.task.variables, *state.values(), *self._buffers()]))
        settings = {
            "the list of logs": [*self.task.metrics, *self.task.scores, *["validation"] * len(self.sweeps[1:])],
            "the optimizer": type(self.optimizer).__name__ + " with a schedule" * bool(self.optimizer.schedule),
        }
        for place, x in enumerate(variables):
            kind = "trained" if x.requires_grad else "fixed"
            settings[f"tensor {place} of the model and optimizer"] = f"{kind} {x.dtype} of shape {x.shape}"
        self.world.require_alike("the copying of rank 0's weights", settings)
        values = self.world.broadcast(None if self.world.rank else [variable.numpy() for variable in variables])
        if self.world.rank:
            assign_together(dict(zip(variables, values, strict=True)))
