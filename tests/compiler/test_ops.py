"""Every case of the op table, compiled against eager."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.autodiff.variable import Buffer
from minigrad.backends.base import PRIMITIVES
from tests.op_cases import TYPED_CASES, assert_case_compiles, assert_close, compiled, trace


@pytest.mark.parametrize(("case", "dtype"), TYPED_CASES, ids=str)
def test_compiled_equals_eager(case, dtype, device):
    assert_case_compiles(case, dtype, device)


def test_the_table_reaches_every_primitive():
    reached = set()
    for case, dtype in TYPED_CASES:
        graph = trace(case.value_and_gradients, *map(mg.tensor, case.samples(dtype))).graph
        reached |= {node.op for node in graph.nodes}
    assert reached >= set(PRIMITIVES)


@pytest.mark.parametrize("bad", [3, -4, 2**40])
def test_a_bad_index_raises_before_state_changes(bad, device):
    table = Buffer(mg.tensor([10.0, 20.0, 30.0], device=device))

    def step(rows):
        table.assign(table + 1)
        return [table[rows]]

    good = mg.tensor([0, -1], device=device)
    program = compiled(step, good)
    with pytest.raises(IndexError, match=f"index {bad} .* size 3"):
        program(mg.tensor([0, bad], device=device))
    assert program(good)[0].tolist() == [11, 31]


@pytest.mark.parametrize(("shape", "axis"), [((2_000_000,), 0), ((500_000, 3), 0), ((3, 500_000), 1)])
def test_long_sums_stay_accurate(shape, axis, device):
    x = mg.full(shape, 0.1, device=device)
    [total] = compiled(lambda x: [x.sum(axis)], x)(x)
    np.testing.assert_allclose(total, 0.1 * shape[axis], rtol=1e-5 if device != "cpu" else 2e-6)


def test_random_draws_equal_eager(device):
    def draw():
        floats = [mg.random.uniform(37, device=device), mg.random.normal((3, 7), dtype="float64", device=device)]
        return [*floats, mg.random.permutation(120, device)]

    expected = [*draw(), *draw()]
    mg.seed(0)
    program = compiled(draw)
    for found, wanted in zip([*program(), *program()], expected, strict=True):
        assert_close(found, wanted)
