"""Blocks of rows give the eager results, and are made where they pay."""

import functools
import itertools

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler.passes import row_blocks
from minigrad.compiler.pipeline import make_program
from minigrad.compiler.program import LoopRegion, Machine
from minigrad.compiler.targets.cpu import native
from tests.compiler.cpu.fenced import FencedExecutable
from tests.compiler.programs import Program, assert_program_compiles, random_program
from tests.op_cases import trace

MACHINE = Machine(vector_bytes=64, accumulators=24, tile_vectors=4, span=1024, masks=True)


@pytest.fixture
def always_in_blocks(monkeypatch):
    """Checks a program with every stage that could be in blocks cut in so many. Gives the number of such stages."""

    def check(program, count):
        def build(recorded):
            executable = FencedExecutable(recorded, native.host())
            regions.extend(task for task in executable.kernels if isinstance(task, LoopRegion))
            return executable

        regions = []
        monkeypatch.setattr(row_blocks, "BLOCK_WORK", 0)
        monkeypatch.setattr(row_blocks, "_block_count", lambda rows, *_: min(count, rows // 2))
        assert_program_compiles(program, build=build, steps=1)
        return len(regions)

    return check


def test_random_programs_equal_eager(always_in_blocks):
    programs = [random_program(seed, 2 + seed % 7, finite=seed % 3 > 0) for seed in range(20)]
    assert sum(always_in_blocks(program, 2 + i % 3) for i, program in enumerate(programs)) >= 8


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        (24, "y = mg.tanh(h) @ p.T"),
        (23, "y = (mg.tanh(h) @ p.T).sum(0)"),  # the blocks overlap
        (23, "y = (h * mg.arange(h.size).reshape(h.shape) + mg.arange(len(h))[:, None]) @ p.T"),
        (23, "y = (h - h.mean(0) - h[:1] + h[::-1]) @ p.T"),
        (23, "y = (h @ h.T) @ x"),
        (23, "y = mg.concatenate([h, 2 * h[:3], h]) @ p.T"),
    ],
)
def test_rows_that_meet_and_rows_that_do_not(rows, line, always_in_blocks):
    x, p = (np.random.default_rng(0).integers(-2, 3, shape).astype("float32") for shape in [(rows, 5), (5, 6)])
    assert always_in_blocks(Program({"x": x, "p": p}, ["h = x @ p", line], ["y"]), 4)


def test_a_row_in_two_blocks_adds_its_infinity_once(always_in_blocks):
    x, c = np.ones((9, 3), "float32"), np.ones((9, 4), "float32")
    x[4, 0] = c[4, 1] = np.inf
    assert always_in_blocks(Program({"x": x, "c": c}, ["y = (2 * x).T @ (3 * c)"], ["y"]), 2)


@functools.cache
def training_program(widths, batch):
    model = mg.nn.Sequential(*[mg.nn.Dense(a, b, "relu") for a, b in itertools.pairwise(widths)])
    optimizer = mg.optim.Adam(model.parameters())

    def step(x, y):
        mg.losses.cross_entropy(model(x), y).backward()
        optimizer.step()
        return []

    return make_program(trace(step, mg.ones((batch, widths[0])), mg.zeros(batch, dtype="int64")).graph, MACHINE)


@pytest.mark.parametrize("batch", [100, 101])
def test_a_middling_step_is_blocks_of_rows_and_then_the_update(batch):
    phases = training_program((61, 137, 93, 7), batch).phases
    (blocks,), update = [phase for phase in phases if sum(task.cost for task in phase) > 10_000]
    assert blocks.items == 2 and not any(task.factors for task in update)


@pytest.mark.parametrize(("widths", "batch"), [((4, 10, 10, 3), 32), ((200, 250, 250, 10), 16), ((600, 600, 10), 512)])
def test_no_blocks_for_small_steps_or_large_weights(widths, batch):
    assert not any(isinstance(task, LoopRegion) for phase in training_program(widths, batch).phases for task in phase)


def test_overlapping_blocks_do_not_write_out_the_windows_of_a_convolution():
    model = mg.nn.Sequential(*[mg.nn.Conv2d(16, 16, 3, padding=1, activation="relu") for _ in range(3)])
    gradients = functools.partial(mg.grad(lambda model, x: mg.sin(model(x)).sum()), model)
    even, odd = (make_program(trace(gradients, mg.ones((rows, 16, 12, 12))).graph, MACHINE) for rows in (32, 31))
    assert any(isinstance(task, LoopRegion) and task.rows % task.block for phase in odd.phases for task in phase)
    assert odd.arena_bytes < 1.5 * even.arena_bytes


def test_a_long_chain_of_shifted_slices_compiles():
    def smooth(x, w):
        x = x @ w
        for _ in range(60):
            x = x[:, 1:] + x[:, :-1]
        return [x @ w[:140]]

    assert make_program(trace(smooth, mg.ones((256, 200)), mg.ones((200, 200))).graph, MACHINE).phases
