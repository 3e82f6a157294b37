"""The models in `version_1/`. Run with the last release that wrote format version 1, this file made that folder."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import minigrad as mg
from minigrad import nn

FOLDER = Path(__file__).with_name("version_1")
X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(8, 3) ** 3
IDS = np.arange(16).reshape(8, 2) % 5
TABLE = {
    "mass": [3.0, np.nan, 5.0, 4.5],
    "sex": ["f", "m", None, "m"],
    "ring": [7, 20, 7, 300],
    "day": ["2024-01-01", "2024-01-02", "2024-01-01", "2024-03-01"],
    "tame": [True, False, False, True],
    "kind": ["gull", "auk", "gull", "tern"],
    "age": [1, 0, 1, 1],
}
ENCODERS = {
    "classes": {"target": "kind", "categorical": "ring"},
    "numbered-classes": {"target": "age", "categorical": "age"},
    "numbers": {"target": ["ring", "age"]},
    "no-target": {"features": ["sex", "mass"]},
}


class Features(nn.Module):
    def __init__(self):
        self.frequencies, self.shift = mg.random.normal((3, 4)), mg.random.normal((4,)).numpy()
        self.heads = {"left": [nn.Dense(4, 1)], "right": (nn.Dense(4, 1, mg.tanh).freeze(),)}
        self.gain, self.calls, self.power = nn.Parameter(0.5), nn.Buffer(0), 2

    def forward(self, x):
        self.calls.assign(self.calls + 1)
        h = mg.sin(x @ self.frequencies + self.shift) ** self.power
        return self.heads["left"][0](h) + self.gain * self.heads["right"][0](h)


class Adagrad(mg.optim.Optimizer):
    def init(self, parameter):
        return {"total": mg.zeros_like(parameter)}

    def update(self, value, grad, state, lr):
        state["total"].assign(state["total"] + grad * grad)
        return value - lr * grad / (mg.sqrt(state["total"]) + 1e-10)


def small():
    return nn.Sequential(nn.Dense(3, 2, "tanh"), nn.Dropout(0.2), nn.Dense(2, 1))


def with_a_closure():
    fixed = nn.Dense(3, 3, init=mg.ones).freeze()
    return nn.Sequential(lambda h: h + fixed(h), nn.Dense(3, 1, lambda h: h * h))


#: For each file: how to make its model, its optimizer and its input.
RUNS = {
    "sgd": (small, lambda p: mg.optim.SGD(p, mg.optim.CosineDecay(0.1, 20, warmup=2), momentum=0.9), X),
    "adamw": (small, lambda p: mg.optim.AdamW([*p, nn.Parameter(1.0)], lambda step: 0.1 / (step + 1)), X),
    "rmsprop": (lambda: small().astype("float64"), lambda p: mg.optim.RMSprop(p, momentum=0.5), X),
    "lbfgs": (lambda: nn.Dense(3, 1, "tanh"), lambda p: mg.optim.LBFGS(p, max_iter=1, history_size=3), X),
    "embedding": (lambda: nn.Sequential(nn.Embedding(5, 2), nn.Flatten(), nn.Dense(4, 1)), mg.optim.Adam, IDS),
    "custom": (Features, lambda p: Adagrad(p, 0.1), X),
}


def train(model, optimizer, x):
    options = {"batch_size": 4, "seed": 3, "verbose": False, "compile": False}
    mg.fit(model, x, X[:, 0], loss=mg.losses.mse, optimizer=optimizer, epochs=2, **options)


def download_from_a_page(path):
    from playwright.sync_api import sync_playwright

    encoder = mg.data.Encoder("kind", ["mass", "sex"]).fit(TABLE)
    model = nn.Sequential(nn.Dense(3, 4, "relu"), nn.Dense(4, 3))
    options = {"loss": mg.losses.cross_entropy, "optimizer": mg.optim.SGD(model.parameters()), "epochs": 5}
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        mg.export.web(model, *encoder.transform(TABLE), Path(folder, "page.html"), encoder=encoder, **options)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(Path(folder, "page.html").as_uri())
        page.wait_for_function("window.training?.state === 'finished'")
        with page.expect_download() as started:
            page.click("#download")
        started.value.save_as(path)


def write_files():
    expected = {}
    for name, (make_model, make_optimizer, x) in RUNS.items():
        model = make_model()
        optimizer = make_optimizer(model.parameters())
        train(model, optimizer, x)
        mg.save(model, FOLDER / f"{name}.safetensors", optimizer)
        expected[name] = mg.predict(model, x).ravel().tolist()
        train(model, optimizer, x)
        expected[f"{name} resumed"] = mg.predict(model, x).ravel().tolist()
    for name, options in ENCODERS.items():
        encoder = mg.data.Encoder(**options).fit(TABLE)
        mg.save(nn.Flatten(), FOLDER / f"{name}.safetensors", encoder=encoder)
        x, y = encoder.transform(TABLE)
        expected[name] = [encoder.feature_names, encoder.class_names, x.tolist(), None if y is None else y.tolist()]
    model = with_a_closure()
    mg.save(model, FOLDER / "closure.safetensors")
    expected["closure"] = mg.predict(model, X).ravel().tolist()
    download_from_a_page(FOLDER / "page.safetensors")
    expected["page"] = mg.predict(mg.load(FOLDER / "page.safetensors"), X).ravel().tolist()
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in expected.items()]
    (FOLDER / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_files()
