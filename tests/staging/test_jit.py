"""Arguments, results, gradients and training steps under `jit`."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad.backends import registry
from minigrad.backends.cpu import NumPyBackend
from minigrad.staging import stage
from minigrad.staging.refusal import EagerWarning, Untraceable

Pair = namedtuple("Pair", "left right")


def T(value):
    return mg.tensor(value, requires_grad=True)


def thrice(f, *args, **kwargs):
    return [f(*args, **kwargs) for _ in range(3)][-1]


def network():
    mg.seed(3)
    return mg.nn.Sequential(mg.nn.Dense(4, 6, "tanh"), mg.nn.BatchNorm(6), mg.nn.Dropout(0.3), mg.nn.Dense(6, 3))


def batch(seed=0, rows=8):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, 4)), rng.integers(3, size=rows)


def test_nested_arguments_keywords_and_results():
    @mg.jit
    def f(pair, table, *, scale, name="sum"):
        total = pair.left + pair.right[0] * scale
        return {name: total, "rest": (Pair(table["a"] * 2, None), [scale, "text"])}

    for i in range(3):
        a, b = mg.tensor([1.0 + i]), mg.tensor([10.0 * i])
        result = f(Pair(a, [b]), {"a": b + 1}, scale=3)
        assert result["sum"].item() == 1 + 31 * i
        assert result["rest"][0].left.item() == 20 * i + 2
        assert result["rest"][1] == [3, "text"]
    assert f.traces == 1


def test_a_dict_argument_is_not_taken_for_keywords():
    f = mg.jit(lambda x, options=None, k=1: x * k)
    assert thrice(f, mg.ones(1), k=2).item() == 2
    assert f(mg.ones(1), {"k": 2}).item() == 1


def test_new_shapes_and_dtypes_trace_again():
    f = mg.jit(lambda x: x.sum() / len(x))
    for x in mg.ones(4), mg.ones(2), mg.ones(2, "float64"):
        result = thrice(f, x)
        assert (result.item(), result.dtype) == (1, x.dtype)
    assert f.traces == 3


def test_python_values_that_compare_equal_are_told_apart():
    f = mg.jit(lambda x, k: x * k)
    assert [f(mg.tensor([1]), k).dtype for k in (1, 1.0)] == ["int64", "float32"]
    assert [np.signbit(f(mg.ones(1), k).item()) for k in (0.0, -0.0)] == [False, True]
    assert np.isnan([f(mg.ones(1), float("nan")).item() for _ in range(3)]).all()
    assert f.traces == 5


def test_one_tensor_passed_twice_is_not_two():
    f = mg.jit(lambda a, b: a - 2 * b)
    x = mg.ones(1)
    assert thrice(f, x, x).item() == -1
    assert f(x, x * 5).item() == -9


def test_results_outlive_later_calls():
    f = mg.jit(lambda x: x + 1)
    assert [y.item() for y in [f(mg.tensor(float(i))) for i in range(4)]] == [1, 2, 3, 4]


WEIGHTS = mg.tensor([[1.0, 2.0], [3.0, 4.0]])


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int32", ">f8"])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x @ WEIGHTS,
        lambda x: WEIGHTS * x + mg.exp(x),
        lambda x: WEIGHTS - np.sin(x / 255)[::-1].reshape(2, 2).T,
        lambda x: (mg.tensor(x), x * 2, x),
        lambda x: mg.tanh(x - x.mean(axis=0)) if isinstance(x, np.ndarray) else None,
    ],
)
def test_numpy_arguments_give_what_they_give_eagerly(f, dtype):
    jitted = mg.jit(f)
    for i in range(3):
        x = (np.arange(4).reshape(2, 2) * i).astype(dtype).T
        got, wanted = jitted(x), f(x)
        for a, b in zip(*(y if isinstance(y, tuple) else [y] for y in (got, wanted)), strict=True):
            assert (type(a), a.dtype) == (type(b), b.dtype)
            assert_allclose(np.asarray(a), np.asarray(b), rtol=1e-6)
    assert jitted.traces == 1


@pytest.mark.parametrize("f", [lambda x: mg.sum(x[x > 1]), lambda x: mg.sum(np.sort(x)[:1]), lambda x: x.max() or 1])
def test_reading_a_numpy_argument_runs_eagerly(f):
    jitted = mg.jit(f)
    with pytest.warns(EagerWarning, match="NumPy argument"):
        jitted(np.float32([1, 2]))
    assert float(jitted(np.float32([7, 5]))) == float(f(np.float32([7, 5])))


def test_a_numpy_argument_is_not_kept():
    last = mg.nn.Buffer([0.0])
    x = np.float32([1])
    thrice(mg.jit(lambda x: last.assign(x)), x)
    x[0] = 9
    assert last.item() == 1


@pytest.mark.parametrize("convert", [mg.tensor, np.asarray])
@pytest.mark.parametrize("kind", ["SGD", "Adam"])
def test_a_training_step_matches_eager_as_the_rate_changes(kind, convert):
    def train(wrap):
        model = network()
        optimizer = getattr(mg.optim, kind)(model.parameters(), lr=0.05)

        @wrap
        def step(x, y):
            loss = mg.losses.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            return loss

        losses = []
        for i in range(10):
            optimizer.lr = 0.05 / (1 + i)
            losses.append(step(*map(convert, batch(i))).item())
        assert all(p.grad is None for p in model.parameters())
        return step, losses, model.eval()(batch()[0]).numpy()

    (step, *got), (_, *wanted) = train(mg.jit), train(lambda f: f)
    assert step.traces == 1
    assert_allclose(got[0], wanted[0], rtol=1e-4)
    assert_allclose(got[1], wanted[1], atol=1e-4)


def test_modules_and_parameters_as_arguments():
    @mg.jit
    def step(w, optimizer):
        (w * w).backward()
        optimizer.step()
        return w

    for w in T(1.0), T(2.0):
        start, optimizer = w.item(), mg.optim.SGD([w], lr=0.25)
        assert thrice(step, w, optimizer) is w
        assert w.item() == start / 8
    assert step.traces == 2


def test_gradients_are_read_and_left_as_eagerly():
    w, unused = T([1.0, 2.0]), T(1.0)

    @mg.jit
    def gather(x):
        (w * x).sum().backward()
        unused.grad = None

    for i in range(1, 5):
        unused.grad = 3.0
        gather(mg.tensor([1.0, 3.0]))
        assert (w.grad.tolist(), unused.grad) == ([i, 3 * i], None)
    w.grad = None
    gather(mg.tensor([5.0, 5.0]))
    assert (w.grad.tolist(), gather.traces) == ([5, 5], 2)


def test_gradients_flow_through_a_compiled_call():
    w = T(3.0)
    f = mg.jit(lambda x: x * x * w)
    with mg.no_grad():
        assert not thrice(f, mg.tensor(2.0)).requires_grad
    thrice(f, mg.tensor(2.0)).backward()
    assert w.grad.item() == 4
    f(w * 2).backward()
    assert w.grad.item() == 4 + 12 * 9
    with pytest.warns(EagerWarning, match="inside mg.grad"):
        assert thrice(mg.grad(f), 2.0).item() == 12
    assert mg.grad(mg.grad(f))(2.0).item() == 6


def test_a_jitted_model_trains_as_the_eager_one_does():
    def train(wrap):
        model = network()
        f, optimizer = wrap(model), mg.optim.Adam(model.parameters(), lr=0.05)
        for i in range(5):
            (x, y), (other, _) = batch(i), batch(i + 9)
            (mg.losses.cross_entropy(f(x), y) + (f(other) ** 2).mean()).backward()
            optimizer.step()
        return model[3].weight.numpy()

    assert_allclose(train(mg.jit), train(lambda model: model), atol=1e-4)


def test_a_step_that_returns_a_function_of_its_weights_stays_compiled():
    def train(wrap):
        w, unused = T([3.0, 4.0]), T(1.0)
        optimizer = mg.optim.SGD([w], lr=0.25)

        @wrap
        def step():
            before = mg.norm(w)
            (w * w).sum().backward()
            optimizer.step()
            return before, (w**3).sum(), unused * 2

        before, after, _ = step()
        step()
        (before + after).backward()
        assert unused.grad is None
        return [before.item(), after.item(), *w.grad.tolist()]

    assert train(mg.jit) == pytest.approx(train(lambda f: f))


def test_value_and_grad_of_a_model_is_compiled():
    model, x = mg.nn.Dense(4, 1), mg.tensor(batch()[0], dtype="float32")
    f = mg.value_and_grad(lambda model, x: (model(x) ** 2).mean())
    (value, grads), (wanted, wanted_grads) = thrice(mg.jit(f), model, x), f(model, x)
    assert_allclose([value.item(), grads[1].item()], [wanted.item(), wanted_grads[1].item()], rtol=1e-5)
    grads[1].sum().backward()
    assert model.bias.grad.item() == pytest.approx(2)


def test_backward_inside_reaches_past_an_argument():
    w = T(3.0)
    f = mg.jit(lambda h: (h * h).backward())
    with pytest.warns(EagerWarning, match="computed outside"):
        for _ in range(3):
            f(w * 2)
    assert w.grad.item() == 3 * 24


def test_a_failure_of_the_compiler_is_called_that(monkeypatch):
    monkeypatch.setattr("minigrad.staging.trace.executable_for", lambda target: 1 / 0)
    model, x = mg.nn.Dense(1, 1), np.ones((4, 1))
    options = {"loss": mg.losses.mse, "optimizer": mg.optim.SGD(model.parameters()), "epochs": 2, "verbose": False}
    for call in (lambda: mg.jit(model)(x), lambda: mg.predict(model, x), lambda: mg.fit(model, x, x, **options)):
        with pytest.warns(EagerWarning, match="compiler failed.*ZeroDivisionError") as caught:
            call()
        assert len(caught) == 1


def test_a_gradient_survives_a_failure_of_the_compiler(monkeypatch):
    w = mg.nn.Parameter(3.0)
    y = mg.jit(lambda x: x * w * w)(mg.tensor(2.0))
    monkeypatch.setattr("minigrad.staging.trace.executable_for", lambda target: 1 / 0)
    with pytest.warns(EagerWarning, match="compiler failed"):
        y.backward()
    assert w.grad.item() == 12


def test_backward_inside_uses_up_a_captured_graph_once():
    w = T(3.0)
    h = mg.exp(w * 0) * w
    f = mg.jit(lambda x: (h * x).backward())
    with pytest.warns(EagerWarning):
        f(mg.tensor(2.0))
    assert w.grad.item() == 2
    with pytest.raises(RuntimeError, match="already used"):
        f(mg.tensor(2.0))


def test_a_returned_loss_is_used_up_and_can_be_passed_on():
    w = T(3.0)

    @mg.jit
    def step():
        loss = w * w
        loss.backward()
        return loss

    with pytest.raises(RuntimeError, match="already used"):
        thrice(step).backward()
    halve = mg.jit(lambda loss: loss / 2)
    assert (halve(step()).item(), halve(step()).item(), halve.traces) == (4.5, 4.5, 1)


def test_dropout_draws_a_new_mask_and_its_gradient_uses_it():
    f = mg.jit(mg.nn.Dropout(0.5))
    masks = [f(mg.ones(1000)).numpy() for _ in range(4)]
    assert len({mask.tobytes() for mask in masks}) == 4
    assert set(masks[-1]) == {0, 2}
    assert f.traces == 1
    x = T(np.ones(1000, "f"))
    y = thrice(f, x)
    y.sum().backward()
    assert_array_equal(x.grad.numpy(), y.numpy())


def test_modes_are_followed_and_each_keeps_its_trace():
    def outputs(wrap):
        model = network()
        f, found = wrap(model), []
        for switch in [model.train, model.eval] * 2:
            switch()
            with mg.no_grad():
                found += [f(mg.tensor(batch(i)[0])).numpy() for i in range(3)]
        return f, found

    f, got = outputs(mg.jit)
    assert_allclose(got, outputs(lambda model: model)[1], atol=1e-5)
    assert f.traces == 2


def test_a_jitted_layer_is_a_layer():
    layer = mg.nn.Dense(2, 2)
    assert len(mg.nn.Sequential(mg.jit(layer)).eval().parameters()) == 2
    assert not layer.training


class Scaler(mg.nn.Module):
    def __init__(self, k):
        self.k = mg.nn.Buffer(k)

    @mg.jit
    def forward(self, x):
        return x * self.k


def test_methods_are_per_instance_and_instances_can_be_copied_and_freed():
    models = [Scaler(float(k)) for k in range(stage.FREE_TRACES + 2)]
    assert [thrice(model, mg.ones(1)).item() for model in models] == list(range(len(models)))
    assert models[2].forward.traces == 1
    for twin in copy.copy(models[2]), copy.deepcopy(models[2]):
        twin.k = mg.nn.Buffer(-1.0)
        assert (twin(mg.ones(1)).item(), models[2](mg.ones(1)).item()) == (-1, 2)
    alive = weakref.ref(models.pop())
    gc.collect()
    assert alive() is None


def test_jitted_modules_can_be_pickled():
    f = mg.jit(mg.nn.Dense(2, 1).freeze())
    wanted = thrice(f, mg.ones((1, 2))).item()
    assert pickle.loads(pickle.dumps(f))(mg.ones((1, 2))).item() == wanted


def test_a_call_inside_a_trace_is_inlined_with_its_guards():
    k = 2.0
    inner = mg.jit(lambda x: x * k)
    outer = mg.jit(lambda x: inner(x) + 1)
    assert thrice(outer, mg.ones(1)).item() == 3
    k = 5.0
    assert (outer(mg.ones(1)).item(), inner.traces) == (6, 0)


@pytest.mark.parametrize("read", [lambda x: x.sum() > 0, lambda x: x.item() > 0, lambda x: x.numpy()[0] > 0])
def test_reading_a_value_runs_eagerly_with_one_warning_that_names_the_line(read):
    f = mg.jit(lambda x: 2 * x if read(x) else -x)
    with pytest.warns(EagerWarning, match=r"test_jit.py, line \d+") as caught:
        assert [f(mg.tensor([v])).item() for v in (1.0, 1.0, 1.0, -3.0)] == [2, 2, 2, 3]
    assert [warning.filename for warning in caught] == [__file__]


def test_a_refusal_that_the_function_catches_still_counts():
    @mg.jit
    def f(x):
        try:
            return x[x > 0]
        except Exception:
            return x

    with pytest.warns(EagerWarning):
        assert thrice(f, mg.tensor([1.0, -1.0])).tolist() == [1]


@pytest.mark.parametrize(("label", "named"), [(3, "3"), (1.5, r"1\.5")])
def test_a_bad_label_is_named_before_any_weight_changes(label, named):
    w = T([[0.0, 1.0, 2.0]])
    optimizer = mg.optim.SGD([w], lr=0.1)

    @mg.jit
    def step(labels):
        mg.losses.cross_entropy(w, labels).backward()
        optimizer.step()

    thrice(step, mg.tensor([type(label)(1)]))
    before = w.numpy()
    with pytest.raises((ValueError, IndexError), match=named):
        step(mg.tensor([label]))
    assert_array_equal(w.numpy(), before)


@pytest.mark.parametrize("convert", [mg.tensor, np.asarray])
def test_a_bad_index_is_named(convert):
    table, layer = mg.tensor([10.0, 20.0, 30.0]), mg.nn.Embedding(3, 2).freeze()
    for f in mg.jit(lambda i: table[i]), mg.jit(layer):
        thrice(f, convert([2]))
        with pytest.raises(IndexError, match=r"3.*3"):
            f(convert([3]))


def test_the_functions_own_errors_are_raised_or_caught_as_eagerly():
    with pytest.raises(ValueError, match=r"\(2,\).*\(3,\)"):
        mg.jit(lambda x: x + mg.ones(3))(mg.ones(2))

    @mg.jit
    def pick(i):
        try:
            return mg.arange(3)[i]
        except IndexError:
            return mg.tensor(-1)

    assert [pick(mg.tensor(i)).item() for i in (1, 2, 7)] == [1, 2, -1]


def test_a_value_that_never_settles_stops_being_traced():
    f = mg.jit(lambda x, k: x * k)
    with pytest.warns(EagerWarning, match="keeps changing") as caught:
        assert [f(mg.ones(1), k / 2).item() for k in range(100)] == [k / 2 for k in range(100)]
    assert (f.traces, len(caught)) == (stage.FREE_TRACES, 1)


def test_the_oldest_traces_are_dropped(monkeypatch):
    monkeypatch.setattr(stage, "MAX_SIGNATURES", 2)
    f = mg.jit(lambda x: -x)
    for size in 1, 2, 3, 3, 1:
        f(mg.ones(size))
    assert f.traces == 4


def test_arguments_that_contain_themselves_run_eagerly():
    loop = []
    loop.append(loop)
    with pytest.warns(EagerWarning, match="nested"):
        assert mg.jit(lambda x, loop: x * len(loop))(mg.ones(1), loop).item() == 1


def test_threads_share_a_function_but_not_a_mode():
    square = mg.jit(lambda x: x * x)

    def squares(n):
        return {square(mg.tensor(float(n))).item() for _ in range(200)} == {n * n}

    def train(_):
        w = T(3.0)
        for _ in range(200):
            square(w).backward()
        return w.grad.item() == 1200

    def untracked(_):
        with mg.no_grad():
            w = T(3.0)
            return not any(square(w).requires_grad for _ in range(200))

    with ThreadPoolExecutor(6) as pool:
        jobs = [pool.submit(job, n) for n, job in enumerate([squares] * 4 + [train, untracked])]
    assert all(job.result() for job in jobs)


def test_a_device_with_no_target_runs_eagerly_without_a_warning(monkeypatch):
    class Plain(NumPyBackend):
        target = None

    monkeypatch.setitem(registry._factories, "plain", Plain)
    monkeypatch.setattr(registry, "_loaded", dict(registry._loaded))
    for f in lambda x: x * 2, lambda x: x * x.item():
        assert thrice(mg.jit(f), mg.tensor(2.0, device="plain")).item() == 4


def test_a_jitted_function_shows_its_name():
    assert repr(mg.jit(mg.tanh)) == "jit(tanh)"


def test_the_program_is_shown_without_being_run():
    count = mg.nn.Buffer(0)
    assert "assign" in mg.jit(lambda: count.assign(count + 1)).program()
    assert count.item() == 0
    with pytest.raises(Untraceable, match="value is read"):
        mg.jit(lambda x: x.item()).program(mg.ones(1))


def test_importing_leaves_llvm_alone():
    subprocess.run([sys.executable, "-c", "import sys, minigrad; sys.exit('llvmlite' in sys.modules)"], check=True)
