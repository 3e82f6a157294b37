"""Frames are matched by the names of their columns, and checked by the labels of their rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import minigrad as mg

A, B = np.random.default_rng(0).normal(size=(2, 40))
X, Y = {"a": A, "b": B}, {"sum": A + 2 * B, "first": 3 * A}
mse = mg.losses.mse
every_frame = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])


def turned(table):
    return dict(reversed(table.items()))


def train(model, x, y, lr=0.3, parameters=None, **options):
    optimizer = mg.optim.SGD(parameters or model.parameters(), lr=lr)
    return mg.fit(model, x, y, loss=mse, optimizer=optimizer, **{"epochs": 40, "verbose": False, **options})


@every_frame
@pytest.mark.parametrize("way", ["as it is", "saved", "checkpoint", "jit"])
def test_columns_are_matched_by_name(frame, way, tmp_path):
    model, path = mg.nn.Dense(2, 2), tmp_path / "model"
    model = mg.jit(model) if way == "jit" else model
    x, y = frame({"note": ["text"] * 40} | turned(X)), frame(turned(Y))
    history = train(model, frame(X), frame(Y), validation=(x, y), callbacks=[mg.callbacks.Checkpoint(path, every=40)])
    assert history["val_loss"][-1] < 1e-6
    if way == "saved":
        mg.save(model, path)
    if way in ("saved", "checkpoint"):
        model = mg.load(path)
    assert mg.evaluate(model, x, y, loss=mse)["loss"] < 1e-6
    assert train(model, x, y, epochs=1)["loss"][0] < 1e-6
    for each in (model, model.forward, lambda x: model(x), mg.nn.Sequential(model)):
        np.testing.assert_allclose(mg.predict(each, frame(turned(X))), np.column_stack([*Y.values()]), atol=1e-2)


@every_frame
def test_a_missing_column_is_refused_by_name(frame):
    model, other = mg.nn.Dense(2, 2), frame({"a": A, "c": B})
    with pytest.raises(ValueError, match=r"validation x lacks the columns \['b'\]"):
        train(model, frame(X), frame(Y), validation=(other, frame(Y)))
    assert model.column_names is None
    train(model, frame(X), frame(Y))
    for call in (lambda: mg.predict(model, other), lambda: train(model, other, frame(Y))):
        with pytest.raises(ValueError, match=r"x lacks the columns \['b'\]"):
            call()
    with pytest.raises(ValueError, match=r"y lacks the columns \['sum', 'first'\]"):
        mg.evaluate(model, frame(X), other, loss=mse)
    model.column_names = None
    train(model, other, other)
    assert model.column_names == [["a", "c"]] and mg.evaluate(model, other, other, loss=mse)["loss"] < 1e-6


def test_a_row_of_a_frame_is_matched_too():
    model = mg.nn.Dense(2, 1)
    train(model, pd.DataFrame(X), Y["sum"])
    assert mg.predict(model, pd.DataFrame(turned(X)).iloc[0]) == pytest.approx(Y["sum"][0], abs=1e-2)


def test_a_fit_that_is_refused_leaves_no_names():
    model = mg.nn.Dense(1, 2)
    with pytest.raises(ValueError, match="Dense"):
        train(model, X, Y)
    assert model.column_names is None


def test_a_function_of_several_inputs():
    dense = mg.nn.Dense(2, 1)

    def model(offset, x):
        return dense(x) + offset

    train(model, (np.ones((40, 1)), X), Y["sum"], parameters=dense.parameters())
    assert mg.predict(model, ([[1.0]], {"b": [1.0], "a": [0.0]})) == pytest.approx(2, abs=1e-2)


def test_rows_in_different_orders_are_refused():
    x, y, model = pd.DataFrame(X), pd.Series(Y["sum"]), mg.nn.Dense(2, 1)
    for call in (
        lambda: train(model, x, y.sort_values()),
        lambda: train(model, x, y, validation=(x[::-1], y)),
        lambda: mg.evaluate(model, x[::-1], y, loss=mse),
        lambda: mg.predict(lambda a, b: a + b, (y, y[::-1])),
        lambda: mg.predict(model, {"a": y, "b": y[::-1]}),
    ):
        with pytest.raises(ValueError, match="different orders"):
            call()
    assert train(model, x[::-1], y[::-1])["loss"][-1] < 1e-6
    assert train(model, x[:-1], y[1:], epochs=1).epochs == 1  # the next row's value, as in a forecast
