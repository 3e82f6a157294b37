"""`vmap`, against a Python loop over the members."""

import collections
import itertools
import math
import tracemalloc

import numpy as np
import pytest

import minigrad as mg
from minigrad.ir.primitives import PRIMITIVES
from tests.op_cases import CASES, assert_close, compiled

pytestmark = pytest.mark.filterwarnings("error::minigrad.EagerWarning")


def looped(f, in_axes):
    def mapped(*args):
        size = next(x.shape[axis] for x, axis in zip(args, in_axes, strict=True) if axis is not None)
        pairs = list(zip(args, in_axes, strict=True))
        members = [[x if axis is None else mg.take(x, i, axis) for x, axis in pairs] for i in range(size)]
        return mg.stack([f(*member) for member in members])

    return mapped


@pytest.fixture
def normal(device):
    return lambda *shape: mg.random.normal(shape, dtype="float64", device=device)


@pytest.fixture(params=["eager", "jit"])
def run(request):
    return mg.jit if request.param == "jit" else lambda f: f


def test_every_primitive_that_takes_arrays_has_a_batching_rule():
    assert [name for name, primitive in PRIMITIVES.items() if primitive.arrays and primitive.batch is None] == []


@pytest.mark.parametrize("case", [case for case in CASES if "float64" in case.dtypes and case.shapes], ids=str)
def test_each_op_and_its_gradient_with_any_operands_shared(case, device):
    samples = [mg.tensor(x, device=device) for x in case.samples("float64")]
    for in_axes in list(itertools.product([0, None], repeat=len(samples)))[:-1]:
        args = [x if axis is None else mg.stack([x, x * 0.97]) for x, axis in zip(samples, in_axes, strict=True)]
        assert_close(mg.vmap(case, in_axes)(*args), looped(case, in_axes)(*args))

        def gradients(mapping, in_axes=in_axes, args=args):
            return mg.grad(lambda args: mg.sin(mapping(case, in_axes)(*args).astype("float64")).sum())(args)

        for found, expected in zip(gradients(mg.vmap), gradients(looped), strict=True):
            np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-9, atol=1e-9)


def test_the_function_runs_once_and_sees_one_member():
    shapes = []
    mg.vmap(lambda x: shapes.append(x.shape))(mg.zeros((1000, 3)))
    assert shapes == [(3,)]


def test_axes_and_trees(normal, run):
    Pair = collections.namedtuple("Pair", "a b")
    a, b, c = normal(2, 5), normal(5, 2), normal(2)

    def f(pair, more, scale):
        return {"sum": (pair.a + pair.b + more["c"]) * scale, "shared": more["c"], "each": [more["c"], None]}

    mapped = mg.vmap(f, (Pair(-1, 0), {"c": None}), {"sum": 1, "shared": None, "each": 0})
    found = run(mapped)(Pair(a, b), {"c": c}, scale=2)
    assert_close(found["sum"], (a + b.T + c[:, None]) * 2)
    assert_close(found["shared"], c)
    assert_close(found["each"][0], mg.broadcast_to(c, (5, 2)))
    assert found["each"][1] is None


def test_arrays_lists_and_no_members(run):
    assert run(mg.vmap(lambda a, b: a * b))(np.float32([1, 2]), [3.0, 4.0]).tolist() == [3, 8]
    assert run(mg.vmap(lambda x, i: (x @ x.T)[i].sum()))(mg.zeros((0, 2, 3)), mg.arange(0)).shape == (0,)


def test_nesting(normal, run):
    a, b = normal(3, 4), normal(5, 4)
    distances = mg.vmap(lambda p: mg.vmap(lambda q: mg.norm(p - q))(b))
    assert_close(run(distances)(a), mg.norm(a[:, None] - b, axis=2))
    assert_close(run(mg.vmap(mg.vmap(mg.sin, -1), -1))(a), mg.sin(a.T))


@pytest.mark.parametrize("in_axes", [(0, 0), (None, 0), (0, None)])
def test_indexing_by_batched_indices(in_axes, normal, device):
    table, rows = normal(3, 4, 5), mg.tensor([[0, -1], [2, 2], [1, 3]], device=device)
    table, rows = (x if axis == 0 else x[0] for x, axis in zip((table, rows), in_axes, strict=True))

    def f(table, rows):
        return mg.sin(table[rows, 1:] * table[:, rows[0]][:, None].T + mg.slice_at(table[0], rows[0], 2).sum()).sum()

    def results(mapping):
        return lambda table, rows: [
            mapping(f, in_axes)(table, rows),
            mapping(mg.grad(f), in_axes)(table, rows),
            mg.grad(lambda table: mapping(f, in_axes)(table, rows).sum())(table),
        ]

    for function in (results(mg.vmap), mg.jit(results(mg.vmap))):
        for found, expected in zip(function(table, rows), results(looped)(table, rows), strict=True):
            assert_close(found, expected)


def test_a_check_fails_for_any_member(run, device):
    pick = run(mg.vmap(lambda row, i: row[i]))
    table = mg.ones((2, 3), device=device)
    assert pick(table, mg.tensor([0, 2], device=device)).tolist() == [1, 1]
    with pytest.raises(IndexError, match="index 3 is out of range for axis 0 of size 3"):
        pick(table, mg.tensor([3, 0], device=device))


def network(device):
    layers = mg.nn.Dense(3, 7, activation="tanh"), mg.nn.LayerNorm(7), mg.nn.Dense(7, 4)
    return mg.nn.Sequential(*layers).to(device)


def loss_of(model, x, label):
    return mg.losses.cross_entropy(model(x[None]), label[None])


def test_gradients_of_a_module_for_each_example(run, device):
    model, x, labels = network(device), mg.random.normal((5, 3), device=device), mg.arange(5, device=device) % 4
    with mg.no_grad():
        found = run(mg.vmap(mg.grad(loss_of), (None, 0, 0)))(model, x, labels)
    for i in range(5):
        for grads, expected in zip(found, mg.grad(loss_of)(model, x[i], labels[i]), strict=True):
            assert_close(grads.detach()[i], expected.detach())


def test_backward_after_vmap(run, device):
    model, x, labels = network(device), mg.random.normal((5, 3), device=device), mg.arange(5, device=device) % 4
    run(mg.vmap(loss_of, (None, 0, 0)))(model, x, labels).mean().backward()
    expected = mg.grad(lambda model: mg.losses.cross_entropy(model(x), labels))(model)
    for parameter, grad in zip(model.parameters(), expected, strict=True):
        assert_close(parameter.grad, grad.detach())


def test_backward_goes_on_from_vmap_into_a_jitted_call(device):
    weight = mg.tensor(2.0, requires_grad=True, device=device)
    scaled = mg.jit(lambda x: x * weight)(mg.arange(3.0, device=device))
    mg.vmap(lambda x: x * x)(scaled).sum().backward()
    assert weight.grad.item() == 20


def test_the_gradient_of_what_is_shared_is_not_made_for_each_member():
    weights, table = mg.ones((300, 300), requires_grad=True), mg.ones((300, 300), requires_grad=True)
    tracemalloc.start()
    mg.vmap(lambda x, i: (weights @ x + table[i] @ weights).sum())(mg.ones((200, 300)), mg.arange(200)).sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert weights.grad[0, 0].item() == 400 and table.grad[[0, 200], 0].tolist() == [300, 0]
    assert peak < 200 * 300 * 300 * 4 / 10


def test_fit_compiles_a_model_that_uses_vmap(device):
    class Mapped(mg.nn.Module):
        def __init__(self, inner):
            self.inner = inner

        def forward(self, x):
            return mg.vmap(lambda row: self.inner(row[None])[0])(x)

    x, y = np.random.default_rng(0).normal(size=(20, 3)).astype("float32"), np.arange(20) % 4
    histories = []
    for wrap in (Mapped, lambda model: model):
        mg.seed(0)
        model = wrap(network(device))
        options = {"optimizer": mg.optim.SGD(model.parameters(), 0.1), "batch_size": 8, "seed": 0, "verbose": False}
        histories.append(mg.fit(model, x, y, loss=mg.losses.cross_entropy, epochs=3, **options))
    np.testing.assert_allclose(histories[0]["loss"], histories[1]["loss"], rtol=1e-4)


def test_each_member_has_its_own_random_draws(device):
    dropout = mg.nn.Dropout(0.5)

    def draws(x):
        in_loop = mg.scan(lambda c, _: (c, mg.random.normal((), device=device)), x, length=3)[1]
        return dropout(x), mg.random.uniform(4, device=device), mg.random.permutation(20, device), in_loop

    nested, x = mg.vmap(mg.vmap(draws)), mg.ones((5, 5, 64), device=device)
    results = []
    for f in (nested, mg.jit(nested)):
        mg.seed(1)
        results.append([np.concatenate([a.numpy(), b.numpy()]) for a, b in zip(f(x), f(x), strict=True)])
    for eager, jitted in zip(*results, strict=True):
        assert len(np.unique(eager.reshape(50, -1), axis=0)) == 50
        assert_close(jitted, eager)
    assert results[0][0].mean() == pytest.approx(1, abs=0.08)


def test_a_custom_gradient(normal, run):
    scaled = mg.custom_gradient(lambda x, w: (x * w, lambda g: (g * 10, (g * x * 100).sum())))
    x, w = normal(4, 3), normal()
    mapped = mg.vmap(scaled, (0, None))
    for_x, for_w = run(mg.grad(lambda x, w: mapped(x, w).sum(), (0, 1)))(x, w)
    assert_close(for_x, mg.ones_like(x) * 10)
    assert_close(for_w, x.sum() * 100)
    assert_close(run(mg.vmap(mg.grad(lambda w, x: scaled(x, w).sum()), (None, 0)))(w, x), x.sum(1) * 100)


def test_numpy_functions_that_have_an_op(normal):
    x = normal(2, 3)
    assert_close(mg.vmap(lambda x: np.sum(np.exp(x)))(x), mg.exp(x).sum(1))


def test_members_leave_a_while_loop_at_different_steps(run, device):
    def collatz(n):
        def step(carry):
            return mg.where(carry[0] % 2 == 0, carry[0] // 2, 3 * carry[0] + 1), carry[1] + 1

        return mg.while_loop(lambda carry: carry[0] != 1, step, (n, 0), max_steps=111)[1]

    steps = run(mg.vmap(collatz))
    assert steps(mg.tensor([1, 6, 27, 2], device=device)).tolist() == [0, 8, 111, 1]
    with pytest.raises(RuntimeError, match="not ended after 111 steps"):
        steps(mg.tensor([1, 6, 54, 2], device=device))


def test_a_member_that_has_left_a_loop_fails_no_check_and_spoils_no_gradient(run, device):
    table = mg.tensor([1.0, 2.0, 3.0], device=device)

    def total(weights, start):
        def step(carry):
            i, total = carry
            halvings = mg.while_loop(lambda n: n != 3, lambda n: n + 1, i + 1, max_steps=5)  # endless from i = 3
            return i + 1, total + mg.sqrt(mg.stack([2.0 - i, table[i] + halvings])) @ weights

        return mg.while_loop(lambda carry: carry[0] < 3, step, (start, 0.0), max_steps=9)[1]

    weights, starts = mg.ones(2, device=device), mg.arange(4, device=device)

    def results(mapping):
        return mg.value_and_grad(lambda weights: mapping(total, (None, 0))(weights, starts).sum())

    for found, expected in zip(run(results(mg.vmap))(weights), results(looped)(weights), strict=True):
        assert_close(found, expected)


def test_a_member_that_has_left_a_loop_spoils_no_gradient_of_a_convolution():
    layer = mg.nn.Conv1d(1, 1, 2, bias=False)

    def total(start):
        def step(carry):
            return carry[0] - 1, carry[1] + layer(mg.log(carry[0] * mg.ones((1, 1, 3)))).sum()

        return mg.while_loop(lambda carry: carry[0] > 0, step, (start, 0.0), max_steps=5)[1]

    mg.vmap(total)(mg.tensor([1.0, 3.0])).sum().backward()
    assert layer.weight.grad.flatten().tolist() == pytest.approx([2 * np.log(6)] * 2)


def test_a_product_in_a_loop_that_only_an_outer_vmap_varies(normal, run, device):
    rows, counts = normal(2, 3), mg.tensor([1, 3, 2], device=device)

    def total(weights, row, count):
        def step(carry):
            return carry[0] + 1, carry[1] + row @ weights

        return mg.while_loop(lambda carry: carry[0] < count, step, (0, row[0] * 0), max_steps=3)[1]

    both = mg.vmap(mg.vmap(total, (None, None, 0)), (None, 0, None))
    assert_close(run(mg.grad(lambda weights: both(weights, rows, counts).sum()))(normal(3)), rows.sum(0) * 6)


def test_a_loop_stays_one_loop(normal):
    f = mg.vmap(lambda xs: mg.scan(lambda c, x: (mg.tanh(c + x), c), np.float64(0), xs)[1])
    short, long = (mg.jit(f).program(normal(3, length)) for length in (5, 500))
    assert short.count("\n") == long.count("\n")
    x = normal(3, 5)
    assert_close(compiled(lambda x: [f(x)], x)(x)[0], f(x))


def test_a_buffer_takes_a_value_that_all_members_share(run):
    calls = mg.nn.Buffer(0)
    counted = run(mg.vmap(lambda x: (calls.assign(calls + 1), x + calls)[1]))
    assert [counted(mg.zeros(2)).tolist() for _ in range(2)] == [[1, 1], [2, 2]]


BUFFER, WEIGHT = mg.nn.Buffer(0.0), mg.nn.Parameter(1.0)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        *[(f, "another value for each member") for f in (mg.Tensor.item, float, math.exp, np.asarray, np.i0, print)],
        (lambda x: x if x > 0 else -x, "mg.where"),
        (lambda x: x[None][x[None] > 0], "mask"),
        (lambda x: mg.arange(3)[x.astype("int64") :], "slice_at"),
        (BUFFER.assign, "one value for all members"),
        (mg.nn.Parameter, "one value for all members"),
        (lambda x: setattr(WEIGHT, "grad", x), "one value for all members"),
        (lambda x: mg.nn.BatchNorm(1)(mg.stack([x, x])[:, None]), r"eval\(\)"),
        (lambda x: (x * WEIGHT).backward(), "use mg.grad there"),
        (lambda x: mg.predict(mg.nn.Flatten(), x[None, None]), "call the model"),
    ],
)
@pytest.mark.filterwarnings("ignore::minigrad.EagerWarning")
def test_what_cannot_be_right_is_refused(f, message, run):
    with pytest.raises(RuntimeError, match=message):
        run(mg.vmap(f))(mg.ones(3))
    assert (BUFFER.item(), WEIGHT.grad, (WEIGHT * 2).item()) == (0, None, 2)


@pytest.mark.parametrize("use", [mg.Tensor.numpy, mg.exp, lambda x: x + 1, lambda x: x.reshape(1), lambda x: x.sum()])
def test_a_member_that_is_kept_cannot_be_used(use):
    kept = []
    mg.vmap(kept.append)(mg.ones(3))
    with pytest.raises(RuntimeError, match="return it from the function"):
        use(kept[0])


@pytest.mark.parametrize(
    ("axes", "args", "message"),
    [
        ((0,), (mg.ones(2), mg.ones(3)), "as many members, not 2 and 3"),
        (((0,),), (mg.ones(2), mg.ones(2)), "1 entries, for 2"),
        ((None,), (mg.ones(2),), "needs a positional argument"),
        ((0,), (mg.ones(2), 3.0), "None shares"),
        ((0,), (mg.nn.Flatten(), mg.ones(2)), "None in in_axes"),
        ((2,), (mg.ones((2, 2)),), "out of range"),
        ((0.5,), (mg.ones(2),), "integers or None"),
        ((({"a": 0},),), ({"b": mg.ones(2)},), "does not match"),
        ((0, None), (mg.ones(2),), "differs between members"),
        ((0, 1), (mg.ones(2),), "out_axes"),
    ],
)
def test_wrong_axes_are_refused(axes, args, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mg.vmap(lambda *args: args[-1], *axes)(*args)
