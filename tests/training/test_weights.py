"""A row of weight 2 counts as two rows."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import minigrad as mg
from minigrad.losses import binary_cross_entropy, cross_entropy, huber, mse

both_ways = pytest.mark.parametrize("compile", [True, False], ids=["compiled", "eager"])
RNG = np.random.default_rng(0)
X, Y, W = RNG.normal(size=(40, 3)), np.repeat([0, 1, 2], [25, 10, 5]), RNG.integers(0, 5, 40)


def network(*middle):
    mg.seed(0)
    return mg.nn.Sequential(mg.nn.Dense(3, 4, "tanh"), *middle, mg.nn.Dense(4, 3))


def fit(x=X, y=Y, model=None, lr=0.1, kind=mg.optim.SGD, **options):
    model = model or network()
    usual = {"epochs": 2, "batch_size": 999, "verbose": False} | (
        {} if "objective" in options else {"loss": cross_entropy}
    )
    history = mg.fit(model, x, y, optimizer=kind(model.parameters(), lr=lr), **usual | options)
    assert history.compiled == (options.get("compile", True) and model.parameters()[0].backend.target is not None)
    return history


def close(logs):
    return {name: pytest.approx(values, rel=2e-4) for name, values in logs.items()}


def penalised(model, x, y):
    error, penalty = cross_entropy(model(x), y), (model[0].weight ** 2).sum()
    return error + 0.1 * penalty, {"error": error, "penalty": penalty}


LOSSES = {
    "built in": {"loss": cross_entropy},
    "class weights": {"loss": partial(cross_entropy, weight=[1, 0, 3], label_smoothing=0.1)},
    "sum": {"loss": lambda z, y: huber(z[:, 0] / 20, y, reduction="sum")},
    "own": {"loss": lambda z, y: ((z[:, 0] - y) ** 4).mean() / 9},
    "objective": {"objective": penalised},
    "derivative": {"objective": lambda model, x, y: mse(mg.jvp(model, x)[1][:, 0], y)},
}


@both_ways
@pytest.mark.parametrize("options", LOSSES.values(), ids=LOSSES)
def test_weights_equal_repeated_rows(options, compile):
    metrics = {name: name for name in ("accuracy", "auc", "f1")} | {"own": lambda z, y: abs(z).mean()}
    options, repeated = options | {"metrics": metrics}, (X.repeat(W, 0), Y.repeat(W))
    expected = fit(*repeated, validation=repeated, compile=False, **options)
    assert fit(sample_weight=W, validation=(X, Y, W), compile=compile, **options) == close(expected)
    logs = mg.evaluate(network(), *repeated, **options)
    assert mg.evaluate(network(), X, Y, sample_weight=W, **options) == close(logs)
    assert fit(lr=0, batch_size=7, sample_weight=W, compile=compile, **options).logs(2) == close(logs)


@pytest.mark.parametrize("batch_size", [1, 5, 40])
@pytest.mark.parametrize("loss", [mse, lambda z, y: ((z[:, 0] - y) ** 2).mean()], ids=["built in", "own"])
def test_the_optimum_is_the_same_at_any_batch_size(loss, batch_size):
    model, weights = mg.nn.Dense(1, 1), 1000 * 9.0**Y
    rate = mg.optim.CosineDecay(0.02, 400 * 40 // batch_size)
    fit(np.zeros((40, 1)), Y, model, rate, loss=loss, sample_weight=weights, batch_size=batch_size, epochs=400)
    assert model.bias.item() == pytest.approx(np.average(Y, weights=weights), abs=0.01)


@both_ways
def test_lbfgs_finds_the_weighted_least_squares(compile):
    model, root = mg.nn.Dense(3, 1, bias=False).astype("float64"), np.sqrt(W)
    history = fit(X, Y, model, 1, mg.optim.LBFGS, loss=mse, sample_weight=W, metrics=["rmse", "r2"], compile=compile)
    np.testing.assert_allclose(model.weight.numpy()[:, 0], np.linalg.lstsq(X * root[:, None], Y * root)[0], atol=1e-4)
    assert history["rmse"][-1] ** 2 == pytest.approx(history["loss"][-1])


def test_held_out_rows_take_their_weights_along(device):
    kept, held = mg.data.split(np.arange(40), test_size=0.2)
    expected = fit(X[kept], Y[kept], sample_weight=W[kept], validation=(X[held], Y[held], W[held]))
    frame = pd.DataFrame(X, columns=list("abc"))
    history = fit(frame, pd.Series(Y), network().to(device), sample_weight=pd.Series(W), validation=0.2)
    assert history == close(expected)


@pytest.mark.parametrize("given", [{1: 2.5, 2: 5}, [2, 5, 10], "balanced", pd.Series({2: 5, 1: 2.5})])
@pytest.mark.parametrize("y", [Y, np.eye(3)[Y]], ids=["numbers", "one-hot"])
def test_class_weights_count_in_the_loss_alone(given, y):
    weights, options = np.array([1, 2.5, 5])[Y], {"metrics": ["accuracy"]}
    history = fit(X, y, class_weight=given, validation=(X[20:], y[20:]), **options)
    expected = fit(X, y, sample_weight=weights, validation=(X[20:], y[20:], weights[20:]))
    assert {name: history[name] for name in expected} == close(expected)
    assert history["accuracy"][0] == pytest.approx(mg.evaluate(network(), X, y, **options)["accuracy"])


def test_both_kinds_of_weight_multiply():
    options = {"model": lambda x: x[:, 0], "x": X, "y": Y > 0, "loss": binary_cross_entropy}
    expected = mg.evaluate(**options, sample_weight=W * (1 + 2 * (Y > 0)))
    assert mg.evaluate(**options, sample_weight=W, class_weight={True: 3}) == close(expected)


@both_ways
def test_batch_norm_and_values_for_each_row(compile):
    def run(**options):
        model = network(mg.nn.BatchNorm(4), mg.nn.Dropout(0.2))
        return fit(model=model, sample_weight=W, validation=(X, Y), compile=compile, **options)

    expected = close(run())
    assert run(objective=lambda model, x, y: cross_entropy(model(x), y, reduction="none")) == expected
    assert run(loss=partial(cross_entropy, reduction="none")) == expected
    with pytest.raises(ValueError, match="value for each row"):
        run(objective=penalised)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": W[1:]}, "each of the 40 rows"),
        ({"sample_weight": -W}, "at least 0"),
        ({"sample_weight": W * np.nan}, "nan at row 0"),
        ({"sample_weight": "column"}, "not text"),
        ({"sample_weight": W, "metrics": {"read": lambda z, y: z.numpy().mean()}}, "'read' is no mean"),
        ({"sample_weight": W * 0}, "all zero"),
        ({"y": pd.Series(Y), "sample_weight": pd.Series(W)[::-1]}, "different orders"),
        ({"class_weight": [1, 2]}, "none for class 2"),
        ({"class_weight": {"cat": 2}}, "dict by class number"),
        ({"class_weight": "even"}, "balanced"),
        ({"class_weight": {0: -1}}, "at least 0"),
        ({"class_weight": "balanced", "y": X, "loss": mse}, "one class a row"),
        ({"sample_weight": W, "y": X, "loss": lambda z, y: mg.sqrt(mse(z, y))}, "no mean over the rows"),
        ({"sample_weight": W, "metrics": {"worst": lambda z, y: z.max()}}, "'worst' is no mean"),
    ],
)
def test_bad_weights(options, message):
    with pytest.raises(ValueError, match=message):
        fit(**options)
