"""What the body of a compiled loop may do, always with the eager result."""

import sys

import numpy as np
import pytest

import minigrad as mg
from tests.op_cases import trace


def both_ways(make, *args, calls=2):
    """Call a fresh function eagerly, and another one compiled, from the same seed."""
    results = []
    for wrap in (lambda f: f, mg.jit):
        mg.seed(3)
        function = wrap(make())
        results.append([y.numpy() for _ in range(calls) for y in mg.autodiff.trees.leaves(function(*args))])
    for eager, compiled in zip(*results, strict=True):
        np.testing.assert_allclose(compiled, eager, rtol=2e-4, atol=2e-5, strict=True)


def test_modules_with_dropout_and_running_statistics(device):
    def make():
        cell = mg.nn.Sequential(mg.nn.Dense(6, 6, "tanh"), mg.nn.BatchNorm(6), mg.nn.Dropout(0.3)).to(device)
        optimizer = mg.optim.SGD(cell.parameters(), lr=0.01)

        def step(xs):
            h, ys = mg.scan(lambda h, x: (cell(h + x), h + mg.random.normal(h.shape, device=device)), xs[0], xs)
            (ys**2).mean().backward()
            optimizer.step()
            return h, ys, cell[1].running_mean + 0, cell[0].weight.detach(), mg.random.uniform(device=device)

        return step

    both_ways(make, mg.random.normal((5, 20, 6), device=device))


def test_buffers_in_nested_loops_and_in_the_condition():
    def make():
        total, asked = mg.nn.Buffer(1.0), mg.nn.Buffer(0)

        def cond(i):
            asked.assign(asked + 1)
            return i < 3

        def body(i):
            mg.scan(lambda _, x: (None, total.assign(total * 0.5 + x * i)), None, mg.arange(4.0))
            return i + 1

        return lambda start: (mg.while_loop(cond, body, start, max_steps=9), total + 0, asked + 0)

    both_ways(make, mg.tensor(0))


def test_a_whole_training_loop_in_the_body():
    def make():
        model = mg.nn.Dense(3, 1)
        optimizer = mg.optim.Adam(model.parameters(), lr=0.1)

        def step(_, x):
            loss = ((model(x) - 1) ** 2).mean()
            loss.backward()
            optimizer.step()
            return None, loss.detach()

        return lambda xs: mg.scan(step, None, xs)[1]

    both_ways(make, mg.random.normal((6, 4, 3)))


def test_the_gradient_is_of_the_body_as_it_was():
    def gradient(x):
        def loss(x):
            outputs = []
            for scale in (2.0, 3.0):
                outputs.append(mg.scan(lambda y, _: (y * scale, None), x, length=2)[0])  # noqa: B023
            return outputs[0] + outputs[1]

        return mg.grad(loss)(x)

    assert mg.jit(gradient)(mg.tensor(1.0)).item() == 13


def test_a_parameter_that_only_an_unused_output_needs_gets_no_gradient():
    def make():
        used, unused = mg.nn.Parameter(1.0), mg.nn.Parameter(1.0)
        optimizer = mg.optim.AdamW([used, unused], lr=0.1, weight_decay=0.5)

        def step(xs):
            mg.scan(lambda y, x: (y * used + x, y * unused), 0.0, xs)[0].backward()
            optimizer.step()
            return used.detach(), unused.detach()

        return step

    both_ways(make, mg.ones(3))


@pytest.mark.parametrize("size", [1, 50])
def test_a_failed_check_names_the_first_bad_value(size, device):
    table, steps = mg.ones((5, size), device=device), mg.nn.Buffer(mg.zeros((), device=device))

    @mg.jit
    def look_up(ids):
        mg.scan(lambda _, i: (steps.assign(steps + 1), table[i]), None, ids)

    look_up(mg.tensor([0, 1, 2], device=device))
    with pytest.raises(IndexError, match="index 7 "):
        look_up(mg.tensor([0, 7, 9], device=device))
    assert steps.item() == 3 + 2  # as eagerly


def test_a_compiled_while_loop_may_take_max_steps_and_no_more(device):
    count = mg.jit(lambda n: mg.while_loop(lambda i: i < n, lambda i: i + 1, n * 0, max_steps=5))
    assert [count(mg.tensor(n, device=device)).item() for n in (0, 1, 5)] == [0, 1, 5]
    with pytest.raises(RuntimeError, match="after 5 steps"):
        count(mg.tensor(6, device=device))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows lends no memory that it lacks, so this runs eagerly")
def test_a_huge_max_steps_costs_nothing():
    def halved(x):
        return mg.while_loop(lambda y: y.max() > 1, lambda y: mg.sqrt(y) * 0.9, x, max_steps=10**9).sum()

    both_ways(lambda: mg.grad(halved), mg.full((30, 30), 50.0))


def test_a_body_that_gathers_gradients_runs_eagerly():
    weight = mg.nn.Parameter(2.0)
    gather = mg.jit(lambda xs: mg.scan(lambda _, x: (None, (weight * x).backward()), None, xs))
    with pytest.warns(mg.EagerWarning, match=r"\.grad"):
        gather(mg.arange(4.0))
    assert weight.grad.item() == 6


def counts_its_calls(xs):
    calls = 0

    def step(total, x):
        nonlocal calls
        calls += 1
        return total + x * calls, None

    return mg.scan(step, 0.0, xs)[0]


def gathers_in_a_list(xs):
    seen = []
    mg.scan(lambda _, x: (None, seen.append(1)), None, xs)
    return xs * len(seen)


def draws_from_an_iterator(xs):
    scales = iter([1.0, 2.0, 3.0])
    return mg.while_loop(lambda y: y < 6, lambda y: y + next(scales), xs[0], max_steps=3)


@pytest.mark.parametrize("function", [counts_its_calls, gathers_in_a_list, draws_from_an_iterator])
def test_a_body_that_changes_its_own_functions_state_runs_eagerly(function):
    with pytest.warns(mg.EagerWarning):
        assert mg.jit(function)(mg.ones(3)).tolist() == function(mg.ones(3)).tolist()


def test_a_carry_that_needs_no_gradient_is_as_free_as_it_is_eagerly():
    def make():
        weight = mg.nn.Parameter(2.0)
        optimizer = mg.optim.SGD([weight], lr=0.1)

        def step(scale, x):
            scaled = mg.custom_gradient(lambda w: (w * scale, lambda g: g * scale))
            (scaled(weight) * x + weight * scale).backward()
            optimizer.step()
            return scale / 2, weight.detach()

        return lambda xs: mg.scan(step, 1.0, xs)

    both_ways(make, mg.ones(3))


@pytest.mark.parametrize(
    "pick",
    [lambda x, i: x[:, i : i + 3], lambda x, i: x[1, 2 * i : 2 * (i + 2) : 2], lambda x, i: x[..., i - 5 : i - 3]],
)
def test_a_slice_at_a_tensors_position_stays_compiled(pick):
    x, compiled = mg.arange(20.0).reshape(2, 10), mg.jit(pick)
    for i in (0, 1, 2, 3, 9):  # the last is cut short
        assert compiled(x, mg.tensor(i)).tolist() == pick(x, i).tolist()


@pytest.mark.parametrize("start", [-1, 8])
def test_slice_at_must_fit(start):
    for pick in (mg.slice_at, mg.jit(lambda x, i, length: mg.slice_at(x, i, length))):
        with pytest.raises(IndexError, match=f"length 3 from {start} does not fit"):
            pick(mg.arange(10), mg.tensor(start), 3)


def test_a_long_python_loop_is_told_of_scan_once():
    def unrolled(x, steps):
        for _ in range(steps):
            x = mg.tanh(x)
        return [x]

    trace(lambda x: unrolled(x, 1500), mg.ones(2))
    with pytest.warns(UserWarning, match="mg.scan") as caught:
        trace(lambda x: unrolled(x, 9000), mg.ones(2))
    assert [warning.filename for warning in caught] == [__file__]
