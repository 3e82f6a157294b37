"""Large tables that are updated from the gradient of a few rows."""

import itertools

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler.pipeline import make_program
from minigrad.compiler.program import Machine
from tests.op_cases import assert_close, compiled, trace

MACHINE = Machine(vector_bytes=32, accumulators=12, tile_vectors=2, span=1024)


class Signs(mg.optim.Optimizer):
    """A gradient of zero moves a weight too."""

    def update(self, value, grad, state, lr):
        return value - lr * mg.where(grad > 0, 1.0, -1.0)


class Adagrad(mg.optim.Optimizer):
    def init(self, parameter):
        return {"squares": mg.zeros_like(parameter), "latest": mg.zeros_like(parameter)}

    def update(self, value, grad, state, lr):
        state["squares"].assign(state["squares"] + grad * grad)
        state["latest"].assign(grad)
        return value - lr * grad / mg.sqrt(state["squares"] + 0.1)


OPTIMIZERS = {
    "SGD": lambda p: mg.optim.SGD(p, 0.1),
    "scheduled": lambda p: mg.optim.SGD(p, lambda step: 0.1 / (1 + step)),
    "momentum": lambda p: mg.optim.SGD(p, 0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
    "AdamW": lambda p: mg.optim.AdamW(p, 0.1, eps=0.01),
    "Signs": lambda p: Signs(p, 0.1),
    "Adagrad": lambda p: Adagrad(p, 0.1),
}


def plain(table, ids):
    return mg.sin(table[ids]).sum()


def twice(table, ids):
    return (table[ids] * table[(ids * 7) % len(table)]).sum()


def with_a_penalty(table, ids):
    return plain(table, ids) + (table * table).mean()


def make_step(shape, optimizer="SGD", loss=plain, clips=False, device="cpu"):
    table = mg.nn.Parameter(mg.tensor(np.random.default_rng(0).normal(size=shape).astype("float32"), device=device))
    optimizer = OPTIMIZERS[optimizer]([table])

    def step(ids):
        loss(table, ids).backward()
        logs = [mg.optim.clip_grad_norm([table], 0.5), table.grad.min(), (table.grad + 1).sum()] if clips else []
        optimizer.step()
        return logs

    return step, [table, *optimizer.named_state().values()]


SHAPES = itertools.cycle([((200, 19), 9), ((150,), 7), ((99, 1), 5), ((64, 3, 5), 4), ((40, 16), 1)])
SETTINGS = [(name, plain, False) for name in OPTIMIZERS] + [("SGD", plain, True), ("AdamW", twice, True)]
SETTINGS += [("SGD", twice, False), ("SGD", with_a_penalty, True), ("Adagrad", with_a_penalty, False)]


@pytest.mark.parametrize(("settings", "sizes"), list(zip(SETTINGS, SHAPES, strict=False)))
def test_compiled_steps_give_the_eager_results(settings, sizes, device):
    (shape, count), generator = sizes, np.random.default_rng(1)
    (eager, expected), (step, found) = (make_step(shape, *settings, device) for _ in range(2))
    step = mg.jit(step)
    for highest in (2, shape[0], 5, shape[0]):  # many equal indices, and few
        ids = mg.tensor(generator.integers(-1, highest, count), device=device)
        for a, b in zip([*step(ids), *found], [*eager(ids), *expected], strict=True):
            assert_close(a.numpy(), b.numpy())


def table_sized_work(rows, *settings):
    program = make_program(trace(make_step((rows, 24), *settings)[0], mg.arange(6)).graph, MACHINE)
    return [kernel for phase in program.phases for kernel in phase if np.prod(kernel.shape) >= rows], program


@pytest.mark.parametrize("settings", [("SGD",), ("scheduled", twice), ("SGD", plain, True)])
def test_plain_descent_touches_only_the_rows_that_were_read(settings):
    assert table_sized_work(5000, *settings)[0] == []


def test_adam_passes_over_the_table_once_and_stores_no_gradient():
    (kernel,), program = table_sized_work(5000, "AdamW")
    assert len(kernel.writes) == 3
    assert program.arena_bytes < 5000 * 24


def test_a_rate_that_is_not_finite_spoils_every_row_as_it_does_eagerly(device):
    table = mg.nn.Parameter(mg.ones((50, 2), device=device))

    @mg.jit
    def step(ids, rate):
        table.assign(table - rate * mg.grad(plain)(table.detach(), ids))

    ids = mg.tensor([3], device=device)
    step(ids, mg.tensor(0.5, device=device))
    assert (table.numpy() != 1).sum() == 2
    step(ids, mg.tensor(np.inf, device=device))
    assert not np.isfinite(table.numpy()).any()


def test_a_bad_index_changes_nothing(device):
    step, (table, *_) = make_step((80, 4), device=device)
    step = mg.jit(step)
    step(mg.tensor([1, 2], device=device))
    before = table.numpy().copy()
    with pytest.raises(IndexError, match="index 80"):
        step(mg.tensor([1, 80], device=device))
    np.testing.assert_array_equal(table.numpy(), before)


def test_the_indices_may_be_state_that_the_same_step_changes(device):
    counts, ids = mg.nn.Buffer(mg.zeros(40, device=device)), mg.nn.Buffer(mg.tensor([0, 0, 1], device=device))

    @mg.jit
    def step():
        rows = ids.value()
        ids.assign(ids + 2)
        counts.assign(counts + mg.segment_sum(mg.ones(3, device=device), rows, 40))

    for _ in range(3):
        step()
    assert counts.numpy().tolist() == [2, 1] * 3 + [0] * 34


def test_a_check_may_report_values_that_the_step_does_not_compute():
    table = mg.nn.Embedding(100, 2)
    optimizer = mg.optim.SGD(table.parameters(), lr=0.5)

    def step(ids, matrix):
        mg.linalg.solve(matrix, table(ids)).sum().backward()
        optimizer.step()
        return []

    ids, before = mg.tensor([3, 7]), table.weight.numpy()
    compiled(step, ids, mg.eye(2))(ids, mg.eye(2))
    np.testing.assert_allclose((before - table.weight.numpy())[[3, 7, 8]], [[0.5] * 2] * 2 + [[0] * 2], atol=1e-6)
