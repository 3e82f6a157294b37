"""A log is the value for all rows, whatever their order and the size of a batch."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import minigrad as mg
from minigrad.losses import binary_cross_entropy, cross_entropy, huber, mae, mse
from tests.backends import fake_cupy

both_ways = pytest.mark.parametrize("compile", [True, False], ids=["compiled", "eager"])
LOGITS = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32)
SORTED = np.repeat([0, 1, 2], [260, 30, 10])
BIG = 2**24 + 1
weighted = partial(cross_entropy, weight=[1, 7, 20])


class Echo(mg.nn.Module):
    def __init__(self, then=None):
        self.shift, self.then = mg.nn.Parameter(0.0), then

    def forward(self, x):
        return self.then(x + self.shift) if self.then else x + self.shift


def every_log(name, x, y, model=None, compile=True, device="cpu", batch_size=32, **options):
    """In `evaluate`, and in training and validation for two epochs that change nothing."""
    model = (model or Echo()).to(device)
    still = {"optimizer": mg.optim.SGD(model.parameters(), lr=0), "epochs": 2, "shuffle": False, "verbose": False}
    history = mg.fit(model, x, y, validation=(x, y), batch_size=batch_size, compile=compile, **still, **options)
    assert history.compiled == (compile and model.parameters()[0].backend.target is not None)
    return [mg.evaluate(model, x, y, **options)[name], *history[name], *history["val_" + name]]


LOSSES = {
    "partial": weighted,
    "lambda": lambda z, y: cross_entropy(z, y, weight=[1, 7, 20]),
    "jit": mg.jit(lambda z, y: weighted(z, y)),
    "smoothed": partial(weighted, label_smoothing=0.2),
    "zero weight": partial(cross_entropy, weight=[0, 1, 1]),
    "zero weight, smoothed": partial(cross_entropy, weight=[0, 1, 1], label_smoothing=0.1),
    "soft labels": lambda z, y: weighted(z, (y[:, None] == mg.arange(3)) * 0.7 + 0.1),
    "with a penalty": lambda z, y: (z * z).mean() + 2 * weighted(z, y).mean() / 3 - 1,
    "two weights": lambda z, y: sum([weighted(z, y), mse(z[:, 0], y)]) - cross_entropy(z, y, weight=[5, 1, 0]) * 0.1,
    "sum": partial(weighted, reduction="sum"),
    "two sums": lambda z, y: mse(z[:, 0], y, reduction="sum") + huber(z[:, 1], y, reduction="sum"),
    "sum made a mean": lambda z, y: weighted(z, y, reduction="sum") / len(y),
}


@both_ways
@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_a_loss_is_that_of_all_rows_at_once(loss, compile):
    expected = loss(mg.tensor(LOGITS), mg.tensor(SORTED))
    assert type(expected) is mg.Tensor
    assert every_log("loss", LOGITS, SORTED, loss=loss, compile=compile) == pytest.approx([expected.item()] * 5, 1e-5)


def test_weights_in_an_objective_and_a_metric(device):
    x, y = np.tile([2.0, 0.0], (512, 1)), np.repeat([0, 1], [448, 64])
    loss = partial(cross_entropy, weight=[1, 7])
    options = {"objective": lambda model, x, y: loss(model(x), y), "metrics": {"again": loss}, "device": device}
    for name in ("loss", "again"):
        assert every_log(name, x, y, batch_size=100, **options) == pytest.approx([1.126928] * 5, 1e-5)


def test_a_batch_without_weight_has_no_loss_and_no_gradient():
    z = mg.tensor([[1.0, 2.0]], requires_grad=True)
    (loss := cross_entropy(z, [0], weight=[0, 1])).backward()
    assert loss.item() == 0 and z.grad.tolist() == [[0, 0]]


def own_binary(p, y):
    return -(y * mg.log(p) + (1 - y) * mg.log(1 - p)).mean()


SEVERAL = np.array([[3, 5, -4], [2, 6, 7], [-1, -2, -3], [3, 1, -4]], np.float32)
SEVERAL_LABELS = np.array([[1, 1, 0], [1, 1, 1], [0, 0, 0], [1, 0, 0]])
ONE = np.array([[-2], [0.3], [0.4], [3]], np.float32)


@both_ways
@pytest.mark.parametrize(
    ("x", "y", "then", "loss", "expected"),
    [
        (SEVERAL, SEVERAL_LABELS, None, binary_cross_entropy, 11 / 12),
        (SEVERAL, SEVERAL_LABELS > 0, None, lambda z, y: binary_cross_entropy(z, y), 11 / 12),
        (SEVERAL, SEVERAL_LABELS, mg.sigmoid, own_binary, 11 / 12),
        (SEVERAL, np.eye(3)[[1, 2, 0, 1]], None, lambda z, y: cross_entropy(z, y), 3 / 4),
        (SEVERAL, np.eye(3)[[1, 2, 0, 1]], mg.sigmoid, mse, 3 / 4),
        (ONE, ONE > 0, mg.sigmoid, mse, 1),
        (ONE, ONE > 0, lambda z: 1 / (1 + mg.exp(-z)), lambda p, y: own_binary(p, y * 1.0), 1),
        (ONE[1:3], [1, 1], None, lambda z, y: binary_cross_entropy(z, y), 1),
        (ONE, ONE > 0, None, lambda z, y: mg.relu(1 - z * (y * 2.0 - 1)).mean(), 1),
        ([[-0.1], [0.1], [1.1]], [0, 0, 1], None, mse, 1),
    ],
)
def test_accuracy_reads_outputs_and_labels_over_all_rows(x, y, then, loss, expected, compile):
    options = {"loss": loss, "metrics": [mg.metrics.accuracy], "batch_size": 1, "compile": compile}
    assert every_log("accuracy", x, y, Echo(then), **options) == pytest.approx([expected] * 5)


def test_accuracy_by_itself():
    accuracy = mg.metrics.accuracy
    assert accuracy(SEVERAL, SEVERAL_LABELS).item() == pytest.approx(11 / 12)
    assert accuracy(mg.sigmoid(ONE), ONE > 0).item() == 1
    with pytest.raises(ValueError, match=r"outputs > 0\.5"):
        accuracy([0.1, 0.9], [0, 1])
    assert accuracy(np.array([0.1, 0.9]) > 0.5, [0, 1]).item() == 1
    binary_cross_entropy(logits := mg.tensor([0.1]), [1])
    assert accuracy(logits, [1]).item() == 1


@pytest.mark.parametrize(
    ("outputs", "labels", "expected"),
    [
        (SEVERAL, SEVERAL_LABELS, 11 / 12),
        (ONE, ONE > 0, 1),
        ([0.1, 0.9], [0, 1], 1),
        (SEVERAL, np.eye(3)[[1] * 4], 0.25),
    ],
)
def test_running_accuracy_decides_over_all_rows(outputs, labels, expected):
    running = mg.metrics.Accuracy()
    for row in range(len(outputs)):
        running.update(outputs[row : row + 1], labels[row : row + 1])
    assert running.result() == pytest.approx(expected)


class Lookup(mg.nn.Module):
    """The last column picks a row, counted from 2**24."""

    def __init__(self):
        self.table = mg.nn.Embedding(3, 1, init=lambda shape: mg.arange(3.0).reshape(shape))

    def forward(self, x):
        return self.table(x[:, -1] - 2**24)


@pytest.mark.parametrize("form", ["array", "list", "frame", "tensor"])
def test_a_large_id_reaches_its_row(form, device):
    rows = [[0.5, float(BIG)], [0.25, float(BIG)]]
    x = {
        "array": np.array(rows),
        "list": rows,
        "frame": pd.DataFrame({"size": np.float32([0.5, 0.25]), "id": [BIG, BIG]}),
        "tensor": mg.tensor(np.array(rows), device=device),
    }[form]
    model = Lookup()
    assert every_log("loss", x, [1, 1], model, loss=mse, device=device) == [0] * 5
    assert mg.predict(model, x).tolist() == [[1], [1]]


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_large_targets_and_timestamps_keep_their_value(dtype):
    assert every_log("loss", [[2.0**24]], np.array([BIG], dtype), loss=mae) == [1] * 5
    times = (1_700_000_000 + np.arange(8)[:, None]).astype(dtype)
    scale = mg.nn.Standardize.from_data(times)
    logs = mg.evaluate(lambda x: scale(x), times, (times - times.mean()) / times.std(), loss=mae)
    assert logs["loss"] < 1e-6


def test_a_callback_costs_a_gpu_two_copies_an_epoch():
    model, counts = Echo().to("standin"), []
    options = {"optimizer": mg.optim.SGD(model.parameters(), lr=0), "epochs": 4, "verbose": False}
    count = [lambda epoch, logs: counts.append(fake_cupy._transfers["to host"])]
    mg.fit(model, ONE, ONE, loss=mse, callbacks=count, **options)
    assert min(np.diff(counts)) <= 2  # whether the steps passed their checks, and the log


def test_ordinary_floats_still_take_the_models_dtype():
    seen = []
    mg.evaluate(Echo(seen.append), [[0.1, 2.0**30]], objective=lambda model, x, y: model(x) or x.sum())
    assert seen[0].dtype == np.float32
