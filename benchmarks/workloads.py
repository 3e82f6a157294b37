"""The work, as data. Every library builds its network from the same layers, weights and rows."""

import itertools
import math
import random
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

DAMPING, DURATION = 0.15, 4 * math.pi  # of the oscillator, as in its example


class Layer(NamedTuple):
    kind: str  #: the name of a class in `mg.nn`, or one of `Ratings`, `Positions` and `Block` in each runner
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
        if self.layers[0].kind == "Ratings":
            x = generator.integers(self.layers[0].arguments[:2], size=shape)
            return x, np.sin(x).prod(axis=1, keepdims=True).astype(self.dtype)
        if len(self.row_shape) == 3 and self.loss == "cross_entropy":  # a faint image for each class, in noise
            classes = self.layers[-1].arguments[1]
            y = generator.integers(classes, size=self.rows)
            patterns = generator.normal(0, 0.3, (classes, *self.row_shape))
            return (generator.normal(size=shape) + patterns[y]).astype(self.dtype), y
        if self.loss == "next_token":
            count = self.layers[0].arguments[0]
            x = generator.integers(count, size=shape)
            return x, generator.permutation(count)[x]
        if self.layers[0].kind == "Embedding":
            count = self.layers[0].arguments[0]
            x = generator.integers(count, size=shape)
            features = generator.normal(size=count)[x]
        else:
            x = generator.normal(size=shape).astype(self.dtype)
            features = x[:, -1] if self.layers[0].kind == "GRU" else x.reshape(self.rows, -1)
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
        case "Positions", shape:
            return [generator.normal(0, 0.1, shape)]
        case "Ratings", (users, items, size):
            return [generator.normal(0, 0.3, (count, size)) for count in (users, items)]
        case "GRU", (inputs, hidden):
            return [glorot(3 * hidden, inputs), glorot(3 * hidden, hidden), np.zeros(3 * hidden), np.zeros(3 * hidden)]
        case "Block", (size, _):  # a norm and causal attention, then a norm and two Dense layers
            norm = [np.ones(size), np.zeros(size)]
            attention = [glorot(3 * size, size), np.zeros(3 * size), glorot(size, size), np.zeros(size)]
            mixing = [glorot(size, 4 * size), np.zeros(4 * size), glorot(4 * size, size), np.zeros(size)]
            return [*norm, *attention, *norm, *mixing]
    return []


def dense(*widths: int, activation: str) -> tuple[Layer, ...]:
    *hidden, last = itertools.pairwise(widths)
    return (*(Layer("Dense", pair, activation) for pair in hidden), Layer("Dense", last))


def mlp(name: str, widths: tuple[int, ...], activation: str, loss: str, optimizer: str, **settings) -> Workload:
    return Workload(name, dense(*widths, activation=activation), widths[:1], loss, optimizer, **settings)


def ratings(users: int, items: int, size: int) -> tuple[tuple[Layer, ...], tuple[int, ...], str]:
    """The layers, the shape of a row and the loss, as in the next two functions."""
    return (Layer("Ratings", (users, items, size)),), (2,), "mse"


def images(side: int, *channels: int, kernel: int = 3, normalizes: bool = False) -> tuple[tuple, tuple, str]:
    layers, shape = [], (channels[0], side, side)
    for inputs, outputs in itertools.pairwise(channels):
        convolution = Layer("Conv2d", (inputs, outputs, kernel, 1, kernel // 2), None if normalizes else "relu")
        layers += [convolution, *[Layer("BatchNorm", (outputs,), "relu")] * normalizes, Layer("MaxPool2d", (2,))]
        side //= 2
    return (*layers, Layer("Flatten"), Layer("Dense", (channels[-1] * side**2, 10))), shape, "cross_entropy"


def transformer(tokens: int, context: int, size: int, heads: int, depth: int) -> tuple[tuple, tuple, str]:
    first = [Layer("Embedding", (tokens, size)), Layer("Positions", (context, size))]
    last = [Layer("LayerNorm", (size,)), Layer("Dense", (size, tokens))]
    return (*first, *[Layer("Block", (size, heads))] * depth, *last), (context,), "next_token"


NORMALIZED_LAYERS = (
    Layer("Dense", (20, 64)),
    Layer("BatchNorm", (64,), "relu"),
    Layer("Dense", (64, 64)),
    Layer("BatchNorm", (64,), "relu"),
    Layer("Dense", (64, 5)),
)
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
        mlp("odd-tabular", (61, 137, 93, 7), "relu", "cross_entropy", "Adam", batch=100, rows=8000, epochs=16),
        mlp("gelu", (20, 64, 64, 5), "gelu", "cross_entropy", "Adam", batch=64, rows=1280, epochs=25),
        Workload("batch-norm", NORMALIZED_LAYERS, (20,), "cross_entropy", "Adam", batch=64, rows=1280, epochs=25),
        Workload("ratings", *ratings(100_000, 20_000, 32), "SGD", batch=256, rows=2**16, epochs=4, lr=5),
        Workload("ratings-large", *ratings(1_000_000, 50_000, 24), "SGD", batch=200, rows=100_000, epochs=2, lr=5),
        Workload("ratings-adam", *ratings(100_000, 20_000, 32), "Adam", batch=256, rows=2**14, epochs=3),
        Workload("images", *images(28, 1, 16, 32), "Adam", batch=64, rows=1280, epochs=4),
        Workload("colour", *images(32, 3, 32, 64, 64, normalizes=True), "Adam", batch=64, rows=384, epochs=3),
        Workload("transformer", *transformer(65, 64, 64, 4, 2), "Adam", batch=16, rows=256, epochs=4),
        Workload("digits", DIGITS_LAYERS, (1, 8, 8), "cross_entropy", "Adam", batch=32, rows=1440, epochs=10, lr=0.005),
        mlp("oscillator", (1, 32, 32, 1), "tanh", "physics", "Adam", batch=64, rows=64, epochs=5000),
    ]
}

FEATURES = ("Dropout", "BatchNorm", "LayerNorm", "Embedding", "Conv2d", "float64", "pictures", "tables", "Block", "GRU")
LEARNING_RATES = {"SGD": 0.05, "momentum": 0.01, "Adam": 0.002, "AdamW": 0.002, "RMSprop": 0.001}


def _pictures(draw: random.Random) -> tuple[tuple, str, float, int]:
    channels = draw.choice([1, 3]), draw.randint(8, 24), draw.randint(16, 48)
    model = images(draw.randint(24, 48), *channels, kernel=draw.choice([3, 5]), normalizes=draw.random() < 0.5)
    return model, "Adam", 0.001, draw.randint(16, 64)


def _tables(draw: random.Random) -> tuple[tuple, str, float, int]:
    model = ratings(draw.randint(30_000, 300_000), draw.randint(5_000, 50_000), draw.randint(8, 50))
    return model, "SGD", 2, draw.randint(100, 500)


def _attention(draw: random.Random) -> tuple[tuple, str, float, int]:
    heads = draw.randint(1, 5)
    model = transformer(
        draw.randint(20, 200), draw.randint(15, 90), heads * draw.randint(9, 24), heads, draw.randint(1, 3)
    )
    return model, "AdamW", 0.002, draw.randint(7, 30)


#: Each draws a model, with its optimizer, learning rate and batch size.
LARGER_MODELS = {"pictures": _pictures, "tables": _tables, "Block": _attention}


def random_workload(seed: int) -> Workload:
    """A network of odd sizes. Successive seeds take the `FEATURES` in turn, so that each is sure to occur."""
    draw = random.Random(seed)
    feature = FEATURES[seed % len(FEATURES)]
    if feature in LARGER_MODELS:
        model, optimizer, lr, batch = LARGER_MODELS[feature](draw)
        return Workload(feature, *model, optimizer, batch, (200 if feature == "tables" else 10) * batch, 5, lr)
    activation = draw.choice(["relu", "tanh", "sigmoid", "gelu", "silu", "elu"])
    width = draw.randint(2, 60)
    layers, row_shape = [], (width,)
    if feature == "Embedding":
        ids, count, size = draw.randint(2, 9), draw.randint(20, 500), draw.randint(3, 20)
        layers, row_shape, width = [Layer("Embedding", (count, size)), Layer("Flatten")], (ids,), ids * size
    if feature == "GRU":
        inputs, times = draw.randint(1, 9), draw.randint(10, 60)
        layers, row_shape = [Layer("GRU", (inputs, width))], (times, inputs)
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
    return Workload(
        feature, tuple(layers), row_shape, loss, optimizer, batch, 25 * batch, 8 if feature == "GRU" else 80, lr, dtype
    )
