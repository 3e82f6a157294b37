"""The work, as data. Every library builds its network from the same layers, weights and rows."""

import itertools
import math
import random
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

DAMPING, DURATION = 0.15, 4 * math.pi  # of the oscillator, as in its example


class Layer(NamedTuple):
    kind: str  #: the name of a class in `mg.nn`
    arguments: tuple = ()  #: that class's first arguments
    activation: str | None = None


@dataclass(frozen=True)
class Workload:
    name: str
    layers: tuple[Layer, ...]
    row_shape: tuple[int, ...]
    loss: str
    optimizer: str
    batch: int
    rows: int  #: a multiple of the batch, as a scan needs
    epochs: int
    lr: float = 0.001
    dtype: str = "float32"

    @property
    def steps(self) -> int:
        return self.rows // self.batch * self.epochs

    def describe(self) -> str:
        layers = [" ".join(map(str, filter(None, (kind, *arguments, then)))) for kind, arguments, then in self.layers]
        return f"{', '.join(layers)}; {self.loss}, {self.optimizer}, batch {self.batch}, {self.dtype}"

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """Seeded rows, and targets that are a smooth function of them, so that there is something to learn."""
        generator = np.random.default_rng(0)
        shape = (self.rows, *self.row_shape)
        if self.loss == "physics":
            return np.linspace(0, DURATION, self.rows, dtype=self.dtype)[:, None], np.zeros(shape, self.dtype)
        if self.layers[0].kind == "Embedding":
            count = self.layers[0].arguments[0]
            x = generator.integers(count, size=shape)
            features = generator.normal(size=count)[x]
        else:
            x = generator.normal(size=shape).astype(self.dtype)
            features = x.reshape(self.rows, -1)
        width, outputs = features.shape[1], self.layers[-1].arguments[1]
        scores = features @ generator.normal(0, width**-0.5, (width, outputs))
        if self.loss == "cross_entropy":
            return x, scores.argmax(axis=1)
        return x, (scores > 0 if self.loss == "binary_cross_entropy" else np.sin(3 * scores)).astype(self.dtype)

    def weights(self) -> list[list[np.ndarray]]:
        """Each layer's initial parameters, in minigrad's order and layout."""
        generator = np.random.default_rng(1)
        return [[array.astype(self.dtype) for array in _initial(layer, generator)] for layer in self.layers]


def _initial(layer: Layer, generator: np.random.Generator) -> list[np.ndarray]:
    def glorot(*shape: int) -> np.ndarray:
        limit = math.sqrt(6 / (sum(shape[:2]) * math.prod(shape[2:])))
        return generator.uniform(-limit, limit, shape)

    match layer.kind, layer.arguments:
        case "Dense", (inputs, outputs):
            return [glorot(inputs, outputs), np.zeros(outputs)]
        case "Conv2d", (inputs, outputs, kernel, _, _):
            return [glorot(outputs, inputs, kernel, kernel), np.zeros(outputs)]
        case "BatchNorm" | "LayerNorm", (width,):
            return [np.ones(width), np.zeros(width)]
        case "Embedding", shape:
            return [generator.normal(size=shape)]
    return []


def dense(*widths: int, activation: str) -> tuple[Layer, ...]:
    *hidden, last = itertools.pairwise(widths)
    return (*(Layer("Dense", pair, activation) for pair in hidden), Layer("Dense", last))


def mlp(name: str, widths: tuple[int, ...], activation: str, loss: str, optimizer: str, **settings) -> Workload:
    return Workload(name, dense(*widths, activation=activation), widths[:1], loss, optimizer, **settings)


DIGITS_LAYERS = (
    Layer("Conv2d", (1, 16, 3, 1, 1), "relu"),
    Layer("MaxPool2d", (2,)),
    Layer("Conv2d", (16, 32, 3, 1, 1), "relu"),
    Layer("Flatten"),
    Layer("Dropout", (0.25,)),
    Layer("Dense", (512, 10)),
)
WORKLOADS = {
    workload.name: workload
    for workload in [
        mlp("iris", (4, 10, 10, 3), "relu", "cross_entropy", "SGD", batch=32, rows=128, epochs=2000, lr=0.01),
        mlp("cars", (1, 50, 50, 1), "sigmoid", "mse", "Adam", batch=32, rows=384, epochs=400, lr=0.01),
        mlp("tabular", (64, 128, 128, 10), "relu", "cross_entropy", "Adam", batch=128, rows=8192, epochs=16),
        mlp("mnist", (784, 256, 128, 10), "relu", "cross_entropy", "Adam", batch=128, rows=8192, epochs=5),
        mlp("wide", (1024, 1024, 1024, 10), "relu", "cross_entropy", "Adam", batch=512, rows=4096, epochs=3),
        mlp("odd", (7, 23, 13, 5), "tanh", "cross_entropy", "Adam", batch=27, rows=270, epochs=400),
        Workload("digits", DIGITS_LAYERS, (1, 8, 8), "cross_entropy", "Adam", batch=32, rows=1440, epochs=10, lr=0.005),
        mlp("oscillator", (1, 32, 32, 1), "tanh", "physics", "Adam", batch=64, rows=64, epochs=5000),
    ]
}

FEATURES = ("Dropout", "BatchNorm", "LayerNorm", "Embedding", "Conv2d", "float64")
LEARNING_RATES = {"SGD": 0.05, "momentum": 0.01, "Adam": 0.002, "AdamW": 0.002, "RMSprop": 0.001}


def random_workload(seed: int) -> Workload:
    """A network of odd sizes. Successive seeds take the `FEATURES` in turn, so that each is sure to occur."""
    draw = random.Random(seed)
    feature = FEATURES[seed % len(FEATURES)]
    activation = draw.choice(["relu", "tanh", "sigmoid", "gelu", "silu", "elu"])
    width = draw.randint(2, 60)
    layers, row_shape = [], (width,)
    if feature == "Embedding":
        ids, count, size = draw.randint(2, 9), draw.randint(20, 500), draw.randint(3, 20)
        layers, row_shape, width = [Layer("Embedding", (count, size)), Layer("Flatten")], (ids,), ids * size
    if feature == "Conv2d":
        inputs, outputs, side = draw.randint(1, 3), draw.randint(3, 12), draw.randint(6, 13)
        layers = [Layer("Conv2d", (inputs, outputs, 3, 1, 1), activation), Layer("MaxPool2d", (2,)), Layer("Flatten")]
        row_shape, width = (inputs, side, side), outputs * (side // 2) ** 2
    for _ in range(draw.randint(1, 4)):
        inputs, width = width, draw.randint(5, 110)
        layers.append(Layer("Dense", (inputs, width), activation))
        if feature in ("Dropout", "BatchNorm", "LayerNorm"):
            layers.append(Layer(feature, (0.1 if feature == "Dropout" else width,)))
    layers.append(Layer("Dense", (width, draw.randint(2, 11))))
    loss = draw.choice(["cross_entropy", "binary_cross_entropy", "mse", "huber"])
    optimizer, lr = draw.choice(list(LEARNING_RATES.items()))
    batch = draw.randint(9, 100)
    dtype = "float64" if feature == "float64" else "float32"
    return Workload(feature, tuple(layers), row_shape, loss, optimizer, batch, 25 * batch, 80, lr, dtype)
