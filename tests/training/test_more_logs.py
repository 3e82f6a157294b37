"""Logs beyond the means: scores of all rows, an objective's terms, and what a callback adds."""

from functools import partial

import numpy as np
import pytest

import minigrad as mg
from minigrad.callbacks import Checkpoint, EarlyStopping
from minigrad.losses import binary_cross_entropy, cross_entropy, mse
from tests.training.test_callbacks import ONES, Walker, best_checkpoint, place_in, walk
from tests.training.test_logs import Echo, both_ways, every_log
from tests.training.test_weights import RNG, X, Y, close, fit, network, penalised


@both_ways
def test_scores_are_those_of_the_model_after_the_epoch(compile, device):
    model, micro = network(mg.nn.Dropout(0.5)).to(device), partial(mg.metrics.f1, average="micro")
    metrics = {"auc": "auc", "accuracy": "accuracy", "f1": mg.metrics.f1, "micro": micro}
    history = fit(X, Y, model, batch_size=8, validation=(X[::2], Y[::2]), metrics=metrics, compile=compile)
    assert list(history)[:5] == ["loss", *metrics]
    outputs = mg.predict(model, X)
    for name, score in {"auc": mg.metrics.auc, "f1": mg.metrics.f1, "micro": micro}.items():
        assert history[name][-1] == pytest.approx(score(outputs, Y))
        assert history["val_" + name][-1] == pytest.approx(score(outputs[::2], Y[::2]))


def test_evaluate_needs_no_loss_and_a_loss_tells_how_to_read_the_outputs():
    x, y = [[0.2], [0.7], [0.9]], [0, 1, 1]
    assert mg.evaluate(Echo(), x, y, metrics=["f1", "r2", "mae"]) == close({"f1": 1, "r2": 0.79, "mae": 0.2})
    assert mg.evaluate(Echo(), x, y, metrics=["auc"]) == {"auc": 1}
    assert every_log("f1", x, y, loss=lambda z, y: binary_cross_entropy(z, y), metrics=["f1"]) == [0.8] * 5
    assert every_log("f1", [[0.2], [1.1], [0.9]], y, loss=mse, metrics=["f1"]) == [1] * 5
    with pytest.raises(ValueError, match="either loss="):
        mg.evaluate(Echo(), x, y)
    with pytest.raises(ValueError, match="need all rows"):
        mg.evaluate(Echo(), x, y, metrics=[lambda z, y: mg.metrics.auc(z, y)])


@pytest.mark.parametrize("monitor", ["r2", "val_r2", "held_out_r2"])
def test_a_score_keeps_the_best_weights_with_no_mode(monitor, tmp_path):
    def score():
        return mg.evaluate(model, X, X, metrics=["r2"])["r2"]

    model, stop = network(), EarlyStopping(monitor, patience=2)
    callbacks = [lambda epoch, logs: logs.update(held_out_r2=score()), stop, Checkpoint(tmp_path / "best", monitor)]
    options = {"loss": mse, "epochs": 50, "validation": (X, X), "metrics": ["r2"], "callbacks": callbacks}
    history = fit(X, X, model, 0.9, mg.optim.Adam, **options)
    assert history.epochs == stop.best_epoch + 2
    assert stop.best == max(history[monitor]) == pytest.approx(score(), 1e-5)
    assert mg.evaluate(mg.load(tmp_path / "best"), X, X, metrics=["r2"])["r2"] == score()


def test_a_callback_may_add_its_value_in_only_some_epochs():
    def add(epoch, logs):
        logs["loss"], logs["note"] = 99, "text"
        if epoch % 2:
            logs["error"] = mg.tensor(abs(epoch - 3))

    model, history = walk([add, EarlyStopping("error", patience=2)])
    np.testing.assert_equal(history["error"], [2, np.nan, 0, np.nan, 2, np.nan, 4])
    assert model.place.item() == 3 and 99 not in history["loss"] and "note" not in history
    with pytest.raises(ValueError, match="must come earlier"):
        walk([EarlyStopping("error"), add])


@both_ways
def test_an_objective_logs_its_terms(compile):
    stop = EarlyStopping("val_error")
    history = fit(objective=penalised, batch_size=7, epochs=3, validation=0.2, callbacks=[stop], compile=compile)
    assert list(history) == ["loss", "val_loss", "error", "penalty", "val_error", "val_penalty"]
    for prefix in ("", "val_"):
        error, penalty = np.array(history[prefix + "error"]), np.array(history[prefix + "penalty"])
        assert history[prefix + "loss"] == pytest.approx(error + 0.1 * penalty, 1e-5)
    assert stop.best == min(history["val_error"])
    logs = mg.evaluate(network(), X, Y, objective=penalised)
    assert fit(objective=penalised, lr=1, kind=mg.optim.LBFGS, compile=compile).logs(1) == close(logs)


@both_ways
def test_terms_may_come_and_go(compile):
    def objective(model, x, y):
        return cross_entropy(model(x), y), {names[-1]: 2.0} if model.training else {}

    names = ["first"]
    change = [lambda epoch, logs: names.append("second")]
    history = fit(objective=objective, validation=0.2, callbacks=change, compile=compile)
    found = [history[name] for name in ("first", "second", "val_first")]
    np.testing.assert_equal(found, [[2, np.nan], [np.nan, 2], [np.nan, np.nan]])


@pytest.mark.parametrize("terms", [{"loss": 1}, {"val_x": 1}, {"x": "text"}, [1]])
def test_bad_terms(terms):
    with pytest.raises(ValueError, match="objective"):
        fit(objective=lambda model, x, y: (model(x).mean(), terms))


@both_ways
def test_nan_targets_under_an_objective_that_masks_them(compile):
    def masked(model, x, y):
        return mg.where(mg.isnan(y), 0, (model(x) - y) ** 2).mean()

    y, model = np.where(X[:, ::-1] > 0.5, np.nan, X), network()
    options = {"validation": (X, y), "metrics": ["mae", "r2"], "batch_size": 7, "compile": compile}
    history = fit(X, y, model, objective=masked, **options)
    assert history["val_loss"][1] < history["val_loss"][0] and np.isfinite(history["val_r2"]).all()
    assert history["val_mae"][1] == pytest.approx(np.nanmean(abs(mg.predict(model, X) - y)), 1e-5)
    before, unmasked = model[0].weight.tolist(), lambda model, x, y: mse(model(x), y)
    with pytest.raises(ValueError, match=r"y has NaN at row .* must mask"):
        fit(X, y, model, objective=unmasked, **options)
    assert model[0].weight.tolist() == before
    with pytest.raises(ValueError, match="must mask"):
        mg.evaluate(model, X, y, objective=unmasked)
    with pytest.raises(ValueError, match="inf at row"):
        fit(X, np.nan_to_num(y, nan=np.inf), objective=masked)


def test_accuracy_leaves_out_nan_targets():
    x = [[1.0, -1.0], [1.0, 2.0], [-3.0, 1.0]]
    assert mg.evaluate(Echo(), x, [0, np.nan, 0], metrics=["accuracy"]) == {"accuracy": 0.5}
    assert mg.evaluate(Echo(), x, [[1, np.nan], [1, 1], [1, np.nan]], metrics=["accuracy"]) == {"accuracy": 0.75}


@both_ways
@pytest.mark.parametrize("steps", [1, 3, 5])
def test_classes_on_the_last_axis(steps, compile):
    logits, y = RNG.normal(size=(20, steps, 3)), RNG.integers(0, 3, (20, steps))
    flat, metrics = (logits.reshape(-1, 3), y.ravel()), ["accuracy", "f1"]
    loss = partial(cross_entropy, weight=[1, 2, 3])
    assert mg.metrics.accuracy(logits, y, axis=-1).item() == mg.metrics.accuracy(*flat).item()
    options = {"loss": lambda z, y: loss(z, y, axis=-1), "metrics": metrics, "compile": compile, "batch_size": 7}
    for name, value in mg.evaluate(Echo(), *flat, loss=loss, metrics=metrics).items():
        assert every_log(name, logits, y, **options) == pytest.approx([value] * 5, 1e-5)
    if steps == 5:
        with pytest.raises(ValueError, match="axis=-1"):
            cross_entropy(logits, y)


@both_ways
@pytest.mark.parametrize("kind", [mg.nn.Buffer, mg.nn.Parameter])
def test_a_variable_on_the_left_of_a_weighted_loss(kind, compile):
    strength, weighted = kind(2.0), partial(cross_entropy, weight=[1, 7, 20])
    found = every_log(
        "loss", X, Y, loss=lambda z, y: strength - strength * weighted(z, y), batch_size=9, compile=compile
    )
    assert found == pytest.approx([2 - 2 * weighted(X, Y).item()] * 5, 1e-5)


def test_a_resumed_checkpoint_measures_its_file_anew(tmp_path):
    model, _ = walk([best_checkpoint(tmp_path / "best")], 4)
    walk([best_checkpoint(tmp_path / "best")], 4, model, validation=(ONES, 6.25 * ONES))
    assert place_in(tmp_path / "best") == 6
    model = Walker()
    for shift in (0, 100):
        walk([Checkpoint(tmp_path / "other", "loss")], 2, model, loss=lambda z, y, shift=shift: shift - z.mean())
    assert place_in(tmp_path / "other") == 3
