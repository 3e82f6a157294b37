import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad.nn import BatchNorm, Conv2d, Dense, Dropout, Embedding, Flatten, LayerNorm, MaxPool2d, Sequential
from minigrad.staging.refusal import EagerWarning
from minigrad.staging.trace import Trace
from minigrad.training.model import eval_mode

X = np.random.default_rng(0).normal(size=(300, 4))


class Formula(mg.nn.Module):
    def __init__(self, formula):
        self.formula = formula

    def forward(self, *inputs):
        return self.formula(*inputs)


def network():
    return Sequential(Dense(4, 5, "relu"), BatchNorm(5), Dropout(0.5), LayerNorm(5), Dense(5, 2))


def eager(model, x):
    with eval_mode(model):
        return model(mg.tensor(x)).numpy()


@pytest.fixture
def built(monkeypatch):
    """The graphs that are compiled."""
    graphs, build = [], Trace.compile
    monkeypatch.setattr(Trace, "compile", lambda trace: graphs.append(trace.graph) or build(trace))
    return graphs


@pytest.mark.parametrize(
    ("make", "x"),
    [
        (network, X),
        (lambda: Sequential(Conv2d(1, 2, 2, padding=2), MaxPool2d(2), Flatten()), X.reshape(-1, 1, 2, 2)),
        (lambda: Sequential(Embedding(2, 3), Dense(3, 1)), (X > 0).astype(int)),
    ],
)
def test_three_programs_serve_every_number_of_rows(make, x, built):
    model = make()
    for rows in 1, 2, 4, 15, 16, 17, 127, 128, 129, 300:
        for start in 0, len(x) - rows:
            assert_allclose(mg.predict(model, x[start:][:rows]), eager(model, x[start:][:rows]), atol=2e-5)
    assert sorted({graph.inputs[0].shape[0] for graph in built}) == [1, 16, 128]
    assert len({graph.key for graph in built}) == 3


def test_many_numbers_of_rows_do_not_use_up_the_traces():
    model = Dense(4, 1)
    assert [len(mg.predict(model, X[:rows])) for rows in range(60)] == list(range(60))


@pytest.mark.parametrize("formula", [lambda x: x - x.mean(axis=0), lambda x: x / len(x), lambda x: x.sum()])
def test_rows_that_affect_each_other_are_kept_together(formula):
    model = Formula(formula)
    for rows in 3, 200:
        got = mg.predict(model, X[:rows])
        assert type(got) is np.ndarray
        assert_allclose(got, formula(X[:rows]), atol=1e-9)


def test_every_kind_of_input():
    model, x = Dense(4, 2), X[:3]
    for given in x.tolist(), mg.tensor(x), pd.DataFrame(x), (x,), np.asfortranarray(x), x.astype(">f8"):
        assert_allclose(mg.predict(model, given), eager(model, x), atol=1e-6)
    assert_allclose(mg.predict(model, x[0]), eager(model, x)[0], atol=1e-6)
    assert_allclose(mg.predict(model.forward, x), eager(model, x), atol=1e-6)


def test_several_inputs_and_outputs():
    model = Formula(lambda a, b: (a + b, {"product": a * b}))
    for rows in 1, 5, 200:
        total, rest = mg.predict(model, (X[:rows], X[:rows, :1]))
        assert_allclose([total, rest["product"]], [X[:rows] + X[:rows, :1], X[:rows] * X[:rows, :1]])


def test_each_layer_gets_its_mode_back_even_after_an_error():
    model = network()
    model[1].eval()
    mg.predict(model, X[:1])
    with pytest.raises(ValueError, match="3"):
        mg.predict(model, X[:, :3])
    assert [model.training, model[1].training, model[2].training] == [True, False, True]


def test_changes_to_the_model_are_seen_and_modes_cost_no_trace(built):
    model, x = network(), X[:1]
    changes = [model.train, model.eval, lambda: model[4].bias.assign([5.0, 6.0]), lambda: model.append(Dense(2, 1))]
    for change, programs in zip(changes, [1, 1, 1, 2], strict=True):
        change()
        for _ in range(3):
            assert_allclose(mg.predict(model, x), eager(model, x), atol=1e-5)
        assert len(built) == programs


def test_predicting_costs_a_training_step_no_trace():
    model = network()
    step = mg.jit(lambda x: model(x).detach())
    for rows in 2, 3, 4:
        step(mg.tensor(X[:8]))
        mg.predict(model, X[:rows])
    assert step.traces == 1


def test_a_result_shares_memory_with_nothing():
    w, x = mg.nn.Parameter([1.0]), np.ones((1, 1))
    for model in Formula(lambda x: x), Formula(lambda x: w):
        for _ in range(3):
            mg.predict(model, x)[:] = 9
    assert (w.item(), x.item()) == (1, 1)


def test_a_bad_index_is_named_and_padding_adds_none():
    model = Sequential(lambda ids: ids - 4, Embedding(3, 2))
    for _ in range(3):
        assert mg.predict(model, np.array([4, 6])).shape == (2, 2)
    with pytest.raises(IndexError, match=r"3.*3"):
        mg.predict(model, np.array([4, 7]))


def test_an_untraceable_model_runs_eagerly_in_eval_mode():
    model = Sequential(Dropout(0.5), lambda x: x if x.sum() > 0 else -x)
    with pytest.warns(EagerWarning, match="test_predict.py") as caught:
        for sign in 1, 1, -1:
            assert_array_equal(mg.predict(model, sign * np.ones((2, 9))), 1)
    assert (len(caught), model.training) == (1, True)


def test_inside_jit_the_weights_are_not_frozen():
    model = Dense(4, 1)
    f = mg.jit(lambda: mg.tensor(mg.predict(model, X[:1])))
    with pytest.warns(EagerWarning, match="predict"):
        before = f().item()
    model.bias.assign([1.0])
    assert f().item() == pytest.approx(before + 1)


def test_models_can_still_be_copied_pickled_and_freed():
    model = Dense(4, 1)
    wanted = mg.predict(model, X[:1])
    for twin in copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        twin.bias = mg.nn.Parameter([1.0])
        assert_allclose(mg.predict(twin, X[:1]), wanted + 1, atol=1e-6)
    assert_array_equal(mg.predict(model, X[:1]), wanted)
    alive = [weakref.ref(model), weakref.ref(model.weight)]
    del model, twin
    gc.collect()
    assert [ref() for ref in alive] == [None, None]


def test_threads():
    model = network()
    wanted = eager(model, X)
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda i: mg.predict(model, X[i : i + 1 + i % 3])[0], range(200)))
    assert_allclose(got, wanted[:200], atol=2e-5)
    assert model.training


def test_ctrl_c_while_the_modes_are_put_back_leaves_them_all_back():
    interrupts = [KeyboardInterrupt]

    class Interrupted(mg.nn.Sequential):
        def train(self, training=True):
            if training and interrupts:
                raise interrupts.pop()
            return super().train(training)

    model = Interrupted(mg.nn.Dense(1, 1), mg.nn.Dropout(0.5).eval())
    with pytest.raises(KeyboardInterrupt):
        mg.predict(model, [[1.0]])
    assert [module.training for module in model.modules()] == [True, True, False]


def test_layers_that_a_function_calls_are_in_eval_mode_too():
    model, x = mg.nn.Sequential(mg.nn.Dense(3, 40), mg.nn.Dropout(0.5), mg.nn.BatchNorm(40)), np.ones((4, 3), "float32")

    def wrapper(x):
        return model(x) * 2

    expected = mg.predict(model, x) * 2
    for _ in range(2):
        np.testing.assert_allclose(mg.predict(wrapper, x), expected, rtol=1e-6)
    assert mg.evaluate(wrapper, x, expected, loss=mg.losses.mae)["loss"] < 1e-6
    assert all(module.training for module in model.modules())


def test_masked_values_are_gaps():
    x = np.ma.masked_equal([[1, 2], [3, -999]], -999)
    assert np.isnan(mg.tensor(x).numpy()).tolist() == x.mask.tolist()
    assert np.isnan(mg.predict(mg.nn.Dense(2, 1), x)).tolist() == [[False], [True]]
    assert mg.data.drop_missing({"a": np.ma.masked_equal(["u", "?"], "?")})["a"].tolist() == ["u"]
    with pytest.raises(ValueError, match="NaN at row 1, column 1"):
        mg.evaluate(mg.nn.Dense(2, 1), x, [0.0, 0.0], loss=mg.losses.mse)


def test_each_module_of_a_function_is_told_to_train_again():
    class Told(mg.nn.Dense):
        def train(self, training=True):
            self.told = training
            return super().train(training)

    first, second = Told(2, 2).train(), Told(2, 2).train()
    mg.predict(lambda x: second(first(x)), np.ones((3, 2)))
    assert first.told and second.told
