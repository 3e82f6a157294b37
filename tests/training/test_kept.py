"""An optimizer's next `fit` reuses the traces of its last, where tracing again would give the same."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad.staging.trace import Trace

X, OTHER = np.random.default_rng(0).normal(size=(2, 20, 3)).astype("float32")
SETTINGS = {"power": 2}


class Model(mg.nn.Module):
    def __init__(self):
        self.dense, self.dropout, self.gain = mg.nn.Dense(3, 3), mg.nn.Dropout(0.2), 1.0

    def forward(self, x):
        return self.dense(self.dropout(x)) * self.gain


def objective(model, x, y):
    error = (abs(model(x) - y) ** SETTINGS["power"]).mean()
    return error, {f"error {SETTINGS['power']}": error}


@pytest.fixture
def traces(monkeypatch):
    made, compile = [], Trace.compile
    monkeypatch.setattr(Trace, "compile", lambda trace: made.append(1) or compile(trace))
    return made


def fit(model, optimizer, x=X, y=X, **options):
    options = {"objective": objective, "epochs": 3, "batch_size": 8, "validation": 0.25, "metrics": ["mae"], **options}
    return mg.fit(model, x, y, optimizer=optimizer, verbose=False, **options)


def new_pair(device="cpu"):
    mg.seed(0)
    model = Model().to(device)
    return model, mg.optim.Adam(model.parameters(), lr=0.01)


def reset(model, optimizer):
    optimizer.states[0] = {name: mg.nn.Buffer(mg.zeros_like(value)) for name, value in optimizer.states[0].items()}


CHANGES = {
    "nothing": (False, lambda model, optimizer: {}),
    "the rows": (False, lambda model, optimizer: {"x": OTHER, "y": X}),
    "the epochs": (False, lambda model, optimizer: {"epochs": 2}),
    "the rate": (False, lambda model, optimizer: setattr(optimizer, "lr", 0.1)),
    "a callback": (False, lambda model, optimizer: {"callbacks": [mg.callbacks.EarlyStopping()]}),
    "a global": (True, lambda model, optimizer: SETTINGS.update(power=1)),
    "an attribute": (True, lambda model, optimizer: setattr(model, "gain", 2.0)),
    "a mode": (True, lambda model, optimizer: setattr(model.dropout, "training", False)),
    "a frozen weight": (True, lambda model, optimizer: setattr(model.dense.bias, "requires_grad", False)),
    "the decay": (True, lambda model, optimizer: setattr(optimizer, "weight_decay", 5.0)),
    "the optimizer's state": (True, reset),
    "the number of rows": (True, lambda model, optimizer: {"x": X[1:], "y": X[1:]}),
    "the batch": (True, lambda model, optimizer: {"batch_size": 9}),
    "the order": (True, lambda model, optimizer: {"shuffle": False}),
    "the seed": (True, lambda model, optimizer: {"seed": 1}),
    "the weights": (True, lambda model, optimizer: {"sample_weight": np.arange(20)}),
    "a metric": (True, lambda model, optimizer: {"metrics": {"mae": "mse"}}),
    "the loss": (True, lambda model, optimizer: {"objective": None, "loss": mg.losses.mae}),
}


def two_fits(change, first=None, device="cpu", **options):
    model, optimizer = new_pair(device)
    SETTINGS["power"] = 2
    fit(model, optimizer, **(first or {}), **options)
    yield
    history = fit(model, optimizer, **(change(model, optimizer) or {}), **options)
    yield list(history), np.array([*history.values()]), model.dense.weight.numpy()


def assert_as_eager(found, *arguments):
    expected = list(two_fits(*arguments, compile=False))[1]
    assert found[0] == expected[0]
    for ours, eager in zip(found[1:], expected[1:], strict=True):
        np.testing.assert_allclose(ours, eager, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", CHANGES)
def test_a_second_fit_follows_a_change_of(name, traces):
    needs_traces, change = CHANGES[name]
    next(fits := two_fits(change))
    traces.clear()
    found = next(fits)
    assert (len(traces) > 1) == needs_traces  # EarlyStopping has one of its own
    assert_as_eager(found, change)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"validation": (X, X)}, {"validation": (OTHER, X), "y": OTHER}),  # one array was several tables
        ({"sample_weight": np.arange(20)}, {"sample_weight": np.arange(20) ** 2}),
    ],
)
def test_a_second_fit_reads_its_own_rows(first, second):
    assert_as_eager(list(two_fits(lambda *_: second, first))[1], lambda *_: second, first)


def test_a_gpu_reuses_its_traces(traces):
    change = CHANGES["the rows"][1]
    next(fits := two_fits(change, device="standin"))
    traces.clear()
    assert_as_eager(next(fits), change)
    assert not traces


def test_divergence_in_a_second_fit_names_its_own_epoch():
    model, optimizer = new_pair()
    fit(model, optimizer)
    with pytest.raises(FloatingPointError, match="in epoch 1"):
        fit(model, optimizer, y=X * 1e30)


def test_nothing_is_kept_alive():
    model, optimizer = new_pair()
    x = X.copy()
    gc.disable()
    try:
        for _ in range(2):
            fit(model, optimizer, x, validation=None)
        rows, weight = weakref.ref(x), weakref.ref(model.dense.weight)
        del x
        assert rows() is None
        del model, optimizer
        assert weight() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("kind", [mg.optim.LBFGS, mg.optim.Adam])
def test_an_optimizer_and_callbacks_keep_no_rows(kind):
    model, x, callbacks = mg.nn.Dense(3, 3), X.copy(), [mg.callbacks.EarlyStopping(), mg.callbacks.ReduceOnPlateau()]
    fit(model, optimizer := kind(model.parameters()), x, validation=None, epochs=4, callbacks=callbacks)
    rows = weakref.ref(x)
    del x
    gc.collect()
    assert rows() is None and optimizer.steps.item()
    assert [each.best for each in pickle.loads(pickle.dumps(callbacks))] == [each.best for each in callbacks]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair))])
def test_a_copy_trains_by_itself(duplicate):
    fit(*(pair := new_pair()))
    twin, before = duplicate(pair), pair[0].dense.weight.tolist()
    fit(*twin)
    assert pair[0].dense.weight.tolist() == before != twin[0].dense.weight.tolist()
