"""What `mg.export.web` does in Python. tests/browser uses its pages."""

import json
import re

import numpy as np
import pytest

import minigrad as mg
from examples.iris.__main__ import app as iris
from minigrad.compiler.targets.wasm import module
from minigrad.pages import prediction
from minigrad.storage import to_archive

X = np.random.default_rng(0).normal(size=(40, 2)).astype("float32")
Y = np.arange(40) % 3


@pytest.fixture
def path(tmp_path):
    return tmp_path / "page.html"


def described(path):
    return json.loads(re.search('type="application/json">(.*?)</script>', path.read_text("utf-8"))[1])


def export(path, model=None, **changes):
    model = model or mg.nn.Dense(2, 3)
    options = {"x": X, "y": Y, "loss": mg.losses.cross_entropy, "optimizer": mg.optim.SGD(model.parameters(), 0.1)}
    mg.export.web(model, path=path, **{"epochs": 2, **options, **changes})


@pytest.mark.parametrize("seed", [None, 4])
def test_exporting_changes_nothing(seed, path, device):
    model = mg.nn.Sequential(mg.nn.Dense(2, 3), mg.nn.BatchNorm(3), mg.nn.Dropout(0.5)).to(device).eval()
    schedule = mg.optim.CosineDecay(0.1, 50)
    optimizer = mg.optim.Adam(model.parameters(), lr=schedule)
    mg.losses.cross_entropy(model(X), Y).backward()
    grad, before = model[0].weight.grad, to_archive(model, optimizer)
    export(path, model, optimizer=optimizer, seed=seed, validation=0.25)
    after = to_archive(model, optimizer)
    assert after.metadata == before.metadata and after.checksum() == before.checksum()
    assert optimizer.schedule is schedule and model[0].weight.grad is grad


def test_a_page_that_only_predicts_holds_no_data(path):
    model, pages = mg.nn.Sequential(mg.nn.Dense(2, 3)), []
    for example in (None, X, X[:7] + 1):
        mg.export.web(model, path, example=example, title="A model")
        pages.append(described(path))
        del pages[-1]["download"]["header"]  # safetensors writes its metadata in any order
    assert pages[0] == pages[1] == pages[2]


def test_the_names_of_columns_and_whole_labels_make_the_form(path):
    export(path, x={"a": X[:, 0], "b": X[:, 1]}, y={"kind": Y}, loss=lambda *pair: 2 * mg.losses.cross_entropy(*pair))
    form = described(path)["prediction"]
    assert (form["features"], form["targets"], len(form["classes"])) == (["a", "b"], ["kind"], 3)


class Branching(mg.nn.Dense):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


def with_lbfgs():
    model = mg.nn.Dense(2, 3)
    return {"model": model, "optimizer": mg.optim.LBFGS(model.parameters())}


REFUSALS = {
    "cannot be compiled for the web, because a tensor's value is read.*test_web.py": lambda: {"model": Branching(2, 3)},
    "cannot be compiled for the web": lambda: {"model": Branching(2, 3), "x": None, "y": None},
    "LBFGS": with_lbfgs,
    "callbacks": lambda: {"callbacks": [mg.callbacks.EarlyStopping()]},
    "compile=False": lambda: {"compile": False},
    "epochs must be": lambda: {"epochs": None},
    "the optimizer must be": lambda: {"optimizer": None},
    "label 3 is not one of the 3 classes": lambda: {"y": np.where(np.arange(40) == 39, 3, Y)},
    "label 5 is not one of": lambda: {"validation": (X[:1], [5])},
    "takes 50.4 MB, and a page holds at most 50 MB": lambda: {"x": X[[0] * 3_150_000], "y": np.zeros(3_150_000, int)},
    "feature_names has 1 names, but the model needs 2": lambda: {"feature_names": "ab"},
    "class_names has 2 names, but the model needs 3": lambda: {"class_names": ["a", "b"]},
    "the metrics ..auc.. are computed in NumPy": lambda: {"metrics": ["accuracy", "auc"]},
    "y is given without x": lambda: {"x": None},
    "example=": lambda: {"model": mg.nn.Conv2d(1, 2, 3), "x": None, "y": None},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_names_its_cause_and_leaves_the_old_file(message, path):
    path.write_text("old")
    with pytest.raises(ValueError, match=message):
        export(path, **REFUSALS[message]())
    assert path.read_text() == "old" and list(path.parent.iterdir()) == [path]


def test_a_model_that_needs_too_much_memory_is_refused(path, monkeypatch):
    monkeypatch.setattr(module, "MOST_BYTES", 10**6)
    with pytest.raises(ValueError, match="over 1 MB of a browser's memory"):
        export(path, mg.nn.Sequential(mg.nn.Dense(2, 10_000), mg.nn.Dense(10_000, 3)))
    assert not path.exists()


def test_the_iris_example_takes_no_command_with_web(path):
    with pytest.raises(ValueError, match="leave out train"):
        iris(["--web", str(path), "train"], standalone_mode=False)


def by_hand(z):
    return 1 / (1 + mg.exp(-z))


def sigmoid_then_index(z):
    return mg.sigmoid(z)[:, 0]


def binary(outputs, y):
    return mg.losses.binary_cross_entropy(outputs, y) * 2


YES_OR_NO, NAMES, NO_DATA = Y % 2, {"class_names": ["no", "yes"]}, {"x": None, "y": None, "loss": None}
LOGISTIC, SOFTMAX = [0.269, 0.731], [0.09, 0.245, 0.665]
CLASSES = {"loss": None, "objective": lambda model, x, y: mg.losses.cross_entropy(model(x), y)}
# The last layer's outputs, what follows it, the arguments, and then the class and the probabilities that are shown.
READINGS = [
    ([-1], ["sigmoid"], {"y": YES_OR_NO, "loss": mg.losses.mse}, 0, LOGISTIC[::-1]),
    ([-1], [by_hand], {"y": YES_OR_NO, "loss": mg.losses.mse, **NAMES}, 0, LOGISTIC[::-1]),
    ([-1], [sigmoid_then_index], NO_DATA | NAMES, 0, LOGISTIC[::-1]),
    ([0.3], [], {"y": YES_OR_NO, "loss": mg.losses.mse, **NAMES}, 0, None),
    ([1], [], {"y": YES_OR_NO * 1.0, "loss": binary}, 1, LOGISTIC),
    ([0.3], [], {"y": 2 * YES_OR_NO - 1, "loss": mg.losses.mse, **NAMES}, 1, None),
    ([1], [], NO_DATA | NAMES, 1, LOGISTIC),
    ([1, 2, 3], [], {"y": Y * 1.0, "loss": lambda outputs, y: mg.losses.cross_entropy(outputs, y) + 1}, 2, SOFTMAX),
    ([1, 2, 3], [], CLASSES, 2, SOFTMAX),
    ([1, 2, 3], ["softmax"], {"y": np.eye(3)[Y], "loss": mg.losses.mse}, 2, SOFTMAX),
    ([-1, 1], [], {"y": X > 0, "loss": binary, **NAMES}, None, LOGISTIC),  # each output is a question of its own
    ([1, 2, 3], [], {"y": Y % 2 * 1.0, "loss": lambda z, y: mg.losses.cross_entropy(z[:, :2], y)}, None, None),
    ([-1], ["sigmoid"], {"y": Y / 3, "loss": mg.losses.mse}, None, None),
]


@pytest.mark.parametrize(("outputs", "ending", "options", "label", "probabilities"), READINGS)
def test_how_outputs_are_read(outputs, ending, options, label, probabilities, path, monkeypatch):
    readings, describe = [], prediction.describe
    monkeypatch.setattr(prediction, "describe", lambda *given: readings.append(given[-1]) or describe(*given))
    model = mg.nn.Sequential(mg.nn.Dense(2, len(outputs)), *ending)
    model[0].bias.assign(outputs)
    export(path, model, **options)
    answer = {name: value.tolist() for name, value in readings[0](model(mg.zeros((1, 2)))).items()}
    assert list(answer) == described(path)["prediction"]["outputs"] and answer.get("label") == label
    assert answer.get("probabilities") == (probabilities and pytest.approx(probabilities, abs=1e-3))


def test_the_starting_loss_is_that_of_the_untrained_model(path):
    export(path, model := mg.nn.Dense(2, 3))
    assert described(path)["training"]["startingLoss"] == pytest.approx(mg.losses.cross_entropy(model(X), Y).item())
