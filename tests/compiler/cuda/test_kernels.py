"""Each way of dealing work out to threads gives the eager result. `--device standin` adds the op table."""

import itertools

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler.targets.cuda import mapping
from minigrad.compiler.targets.cuda.plan import Launch, Plan
from minigrad.compiler.targets.cuda.stages import Product
from tests.compiler.cuda.networks import NETWORKS, assert_same_run, fit
from tests.compiler.programs import assert_program_compiles, random_program
from tests.op_cases import compiled, trace


def whole_numbers(device, *shapes, dtype="float32"):
    numbers = np.random.default_rng(0)
    return [mg.tensor(numbers.integers(-9, 9, shape).astype(dtype), device=device) for shape in shapes]


def assert_exact(function, *tensors):
    for found, expected in zip(compiled(function, *tensors)(*tensors), function(*tensors), strict=True):
        np.testing.assert_array_equal(found, expected.numpy(), strict=True)


def plan_of(function, *shapes):
    return Plan(trace(function, *map(mg.zeros, shapes)).graph, 132, False)


@pytest.mark.parametrize(("team", "tile"), [(1, (4, 4)), (2, (1, 4)), (4, (2, 1)), (8, (4, 2)), (32, (2, 2))])
def test_tiles_and_teams_at_ragged_edges(team, tile, gpu, afresh):
    usual = mapping._options
    afresh.setattr(
        mapping, "_options", lambda k: [mapping.ThreadMapping(k, team, tile, k.kept)] if k.factors else usual(k)
    )
    a, b, total = whole_numbers(gpu, (23, 77), (77, 14), (23, 14))
    total, expected = mg.nn.Buffer(total), (total + a @ b).numpy()
    compiled(lambda a, b: total.assign(total + a @ b) or [], a, b)(a, b)  # a result stored twice would be added twice
    np.testing.assert_array_equal(total.numpy(), expected)


@pytest.mark.parametrize("dtype", ["float64", "int64", "int32", "uint32"])
def test_teams_exchange_every_width(dtype, gpu):
    (x,) = whole_numbers(gpu, (3, 201), dtype=dtype)
    assert_exact(lambda x: [x.sum(1), x.max(1), x.min(), (x > 7).any(1)], x)


@pytest.mark.parametrize("shape", [(20_011,), (3, 9001), (9001, 3), (95, 2, 97)])
def test_a_long_reduction_is_spread_over_many_threads(shape, gpu):
    axes = tuple([axis for axis, size in enumerate(shape) if size > 3])
    assert_exact(lambda x: [(x * x).sum(axes) + 1, x.max(axes)], *whole_numbers(gpu, shape))
    first = plan_of(lambda x: [x.sum(axes)], shape).order[0].stages[0][1]
    assert sum(each.threads for each in first) >= 64


def test_repeated_rows_are_all_added(gpu):
    rows = mg.tensor(np.arange(500) % 3, device=gpu)
    table, weights = whole_numbers(gpu, (5, 7), (500, 7))
    assert_exact(lambda table, weights: [mg.grad(lambda t: (t[rows] * weights).sum())(table)], table, weights)


def test_cublas_takes_operands_either_way_round(gpu, as_if_large):
    def function(a, b):
        return [mg.relu(a @ b.T) + 1, a.T @ a, a[2:].T @ b[:19]]

    tensors = whole_numbers(gpu, (21, 13), (20, 13))
    assert_exact(function, *tensors)
    order = trace(function, *tensors).compile().code.plan.order
    assert sum(isinstance(part, Product) for part in order) == 3


def test_size_chooses_between_one_kernel_a_graph_and_cublas():
    small, medium, large = (plan_of(lambda a, b: [mg.tanh(a @ b) @ b], (n, n), (n, n)) for n in (16, 128, 1024))
    assert small.persistent and small.in_shared
    assert [(type(part), part.is_grid) for part in medium.order] == [(Launch, True)] * 2
    assert [type(part) for part in large.order] == [Product, Launch] * 2


@pytest.mark.parametrize("seed", range(25))
def test_random_programs_as_if_large(seed, gpu, as_if_large):
    assert_program_compiles(random_program(seed, 8, finite=seed % 3 > 0), gpu)


@pytest.mark.parametrize(("name", "large"), [*itertools.product(NETWORKS, [False]), ("dense", True)])
def test_one_seed_gives_the_run_of_the_cpu(name, large, gpu, request):
    if large:
        request.getfixturevalue("as_if_large")
    found = fit(name, gpu)
    assert found[0].compiled
    assert_same_run(found, fit(name, "cpu"))
