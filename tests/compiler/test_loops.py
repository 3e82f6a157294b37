"""Compiled loops give the eager results, and are made into the programs that they should be."""

import dataclasses
import functools

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler import pipeline
from minigrad.compiler.executable import per_structure
from minigrad.compiler.passes import lower_loops
from minigrad.compiler.program import Kernel, LoopRegion, Machine, all_tasks
from minigrad.compiler.targets.cpu import native, plan
from minigrad.compiler.targets.cuda import executable
from minigrad.staging import loop_graph
from tests.compiler.cpu.fenced import FencedExecutable
from tests.compiler.loop_cases import CASES, assert_loop_compiles, gru_cell, with_gradients
from tests.op_cases import compiled, trace

MACHINE = Machine(vector_bytes=32, accumulators=12, tile_vectors=2, span=1024)


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_equal_eager(name, device):
    assert_loop_compiles(name, device=device)


@pytest.mark.parametrize("name", ["gru", "fixed_point", "while_in_scan", "no_steps", "slides_a_window"])
def test_the_interpreter_equals_eager(name, device):
    assert_loop_compiles(name, device=device, build=lambda trace: trace.compile().interpret)


@pytest.mark.parametrize(
    "name", ["moving_average", "one_row", "nested", "looks_up_rows", "newton", "while_in_scan", "gradient_in_the_body"]
)
def test_second_derivatives_equal_eager(name):
    assert_loop_compiles(name, "float64", order=2)


@pytest.mark.parametrize("name", ["moving_average", "newton"])
def test_third_derivatives_equal_eager(name):
    assert_loop_compiles(name, "float64", order=3)


@pytest.mark.parametrize("name", ["gru", "neural_ode", "nested", "counted_rows"])
def test_in_blocks_with_nothing_saved(name, monkeypatch):
    monkeypatch.setattr(lower_loops, "LOOP_WORTH_SPLITTING", 0)
    monkeypatch.setattr(loop_graph, "MOST_SAVED_BYTES", 0)
    assert_loop_compiles(name, build=functools.partial(FencedExecutable, processor=native.host()))


@pytest.mark.parametrize("name", ["gru", "nested", "counted_rows"])
def test_blocks_of_rows_on_a_gpu(name, monkeypatch):
    monkeypatch.setattr(lower_loops, "LOOP_WORTH_SPLITTING", 0)
    monkeypatch.setattr(executable, "_load", per_structure(executable._Loaded))

    def build(trace):
        program = trace.compile()
        assert any(not launch.is_grid and launch.blocks > 1 for launch in program.code.plan.order)
        return lambda *arrays: program.code.run(arrays)

    assert_loop_compiles(name, device="standin", build=build)


@pytest.mark.parametrize(("length", "reverse"), [(30, False), (29, True), (41, False)])
def test_a_long_loop_runs_in_stretches(length, reverse, monkeypatch):
    machine = dataclasses.replace(native.host().machine, stacked_bytes=0)
    monkeypatch.setattr(plan, "make_program", lambda graph, _: pipeline.make_program(graph, machine))
    ids = mg.arange(length * 5).reshape(length, 5) % 7

    def looks_up(xs, w, table):
        return mg.scan(lambda h, x: (mg.tanh(h @ w + x[0] + table[x[1]]), h), xs[0], (xs, ids), reverse=reverse)

    function = with_gradients(looks_up, 1)
    args = [mg.random.uniform(shape, -0.3, 0.3) for shape in [(length, 5, 20), (20, 20), (7, 20)]]
    executable = FencedExecutable(trace(function, *args), native.host())
    regions = [task for task in all_tasks(executable.plan.program.phases) if isinstance(task, LoopRegion)]
    assert any(isinstance(task, LoopRegion) for region in regions for task in region.tasks)
    for found, expected in zip(executable(*(x.array for x in args)), function(*args), strict=True):
        np.testing.assert_allclose(found, expected.numpy(), atol=1e-4)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(("rows", "size"), [(9, 5), (32, 2)])
def test_a_gradient_follows_the_choices_that_the_loop_made(rows, size, nested, monkeypatch):
    """Rounding alone decides how often `scale` is doubled. Whatever was decided, the result is linear in it."""
    monkeypatch.setattr(loop_graph, "MOST_SAVED_BYTES", 0)
    a, b = mg.random.normal((size, 24)), mg.random.normal((24, size))

    def step(carry):
        scale, y = carry
        hidden = y @ a
        noise = (hidden @ b - y @ (a @ b)).sum()
        return mg.where(noise > 0, 2 * scale, scale) + 0 * (hidden * scale).sum(), mg.sin(hidden @ b)

    def steps(carry, _):
        if not nested:
            return step(carry), None
        return mg.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, step(c[1])), (0, carry), max_steps=10**5)[1], None

    function = mg.value_and_grad(lambda scale, y: mg.scan(steps, (scale, y), length=25)[0][0])
    args = mg.tensor(1.0), mg.random.normal((rows, size))
    value, gradient = compiled(lambda *args: function(*args), *args)(*args)
    assert gradient == value > 1


def recurrent(length, batch, size):
    """The last state of a GRU and its gradients, with arguments."""
    draw = np.random.default_rng(0)
    shapes = [(length, batch, 2), (2, 3 * size), (size, 3 * size)]
    args = [mg.tensor(draw.uniform(-0.2, 0.2, shape), dtype="float32") for shape in shapes]
    return with_gradients(lambda xs, wx, wh: mg.scan(gru_cell(wx, wh), mg.zeros((batch, size)), xs)[0], 1), args


def program_of(function, args):
    return pipeline.make_program(trace(function, *args).graph, MACHINE)


def test_a_program_does_not_grow_with_the_length():
    assert len({len(all_tasks(program_of(*recurrent(length, 32, 32)).phases)) for length in (3200, 32_000)}) == 1


def test_rows_run_apart_and_a_weights_gradient_is_one_product_after_the_loop():
    tasks = [task for phase in program_of(*recurrent(50, 32, 32)).phases for task in phase]
    *_, forward, backward = [task for task in tasks if isinstance(task, LoopRegion)]
    assert forward.items == backward.items == 2
    assert not any(task.kind == "transpose" and task.shape[0] * task.shape[1] == 32 * 96 for task in backward.tasks)
    later = tasks[tasks.index(backward) + 1 :]
    assert any(task.factors and np.prod(task.shape) == 50 * 32 * 32 * 96 for task in later)


def test_a_long_loop_stores_its_carries_and_little_more():
    carries = 5000 * 32 * 32 * 4
    assert carries < program_of(*recurrent(5000, 32, 32)).arena_bytes < 1.4 * carries


@pytest.mark.parametrize("order", [1, 2, 3])
def test_only_counted_loops_go_along_max_steps(order):
    def root(a):
        return mg.while_loop(lambda x: x * x - a > 1e-4, lambda x: (x + a / x) / 2, a + 1, max_steps=10**6)

    for task in all_tasks(program_of(with_gradients(root, order), [mg.tensor(2.0)]).phases):
        assert isinstance(task, LoopRegion) or np.prod(task.shape) < 10**6 or task.recurrence.counted


@pytest.mark.parametrize("name", ["predators", "tiny_rows", "newton"])
def test_a_tiny_loop_is_one_kernel_and_so_is_its_gradient(name):
    function, shapes = CASES[name]
    tasks = all_tasks(program_of(with_gradients(function, 1), list(map(mg.ones, shapes))).phases)
    assert all(isinstance(task, Kernel) for task in tasks) and any(task.kind == "recurrence" for task in tasks)


@pytest.mark.parametrize(("batch", "size"), [(37, 24), (3, 400)], ids=["in blocks", "with each step shared"])
def test_no_result_depends_on_the_threads(batch, size):
    function, args = recurrent(30, batch, size)
    results = []
    try:
        for threads in (1, 2):
            mg.set_num_threads(threads)
            results.append(compiled(function, *args)(*args))
    finally:
        mg.set_num_threads(None)
    for one, two, eager in zip(*results, function(*args), strict=True):
        np.testing.assert_array_equal(one, two)
        np.testing.assert_allclose(one, eager.numpy(), atol=1e-4)


def test_a_graph_with_a_loop_is_printed_keyed_and_inlined():
    def powers(x, length=3):
        return [mg.scan(lambda y, _: (y * x, y), x, length=length)[1]]

    x = mg.tensor(2.0)
    graph = trace(powers, x).graph
    assert "3 steps of\n    %0: float32[] = input()" in str(graph)
    assert graph.key == trace(powers, x).graph.key != trace(functools.partial(powers, length=4), x).graph.key

    def inlined(x):
        (y,), _ = graph.interpret(mg.autodiff.mode.engine(x.backend), [x.array])
        return [mg.Tensor(y, x.dtype, x.backend)]

    assert trace(inlined, x).graph.key == graph.key


def test_the_checker_looks_inside_a_loop():
    graph = trace(lambda x: [mg.scan(lambda y, _: (y * x, None), x, length=3)[0]], mg.ones(2)).graph
    graph.outputs[0].args[0].settings[0].body.nodes[-1].shape = (3,)
    with pytest.raises(TypeError, match="multiply"):
        graph.check()
