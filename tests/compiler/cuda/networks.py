"""Small runs of `fit` that between them have every kind of kernel."""

import numpy as np

import minigrad as mg
from minigrad.nn import BatchNorm, Conv2d, Dense, Dropout, Embedding, Flatten, MaxPool2d, Sequential

NETWORKS = {
    "dense": (lambda: Sequential(Dense(5, 19, "relu"), Dropout(0.3), BatchNorm(19), Dense(19, 3)), (5,)),
    "convolution": (lambda: Sequential(Conv2d(1, 3, 3, padding=1), MaxPool2d(2), Flatten(), Dense(12, 3)), (1, 4, 4)),
    "embedding": (lambda: Sequential(Embedding(6, 5), Flatten(), Dense(20, 3, "tanh")), (4,)),
}


def fit(name, device, epochs=4, **settings):
    """The history, and the model's state after it."""
    make, shape = NETWORKS[name]
    numbers = np.random.default_rng(0)
    x = numbers.integers(6, size=(48, *shape)) if name == "embedding" else numbers.normal(size=(48, *shape))
    mg.seed(0)
    model = make().to(device)
    settings = {"loss": mg.losses.cross_entropy, "batch_size": 16, "verbose": False, **settings}
    optimizer = mg.optim.Adam(model.parameters(), lr=0.01)
    history = mg.fit(model, x, numbers.integers(3, size=48), optimizer=optimizer, epochs=epochs, **settings)
    return history, [value.numpy() for _, value in (*model.named_parameters(), *model.named_buffers())]


def assert_same_run(found, expected):
    np.testing.assert_allclose(found[0]["loss"], expected[0]["loss"], rtol=1e-4)
    for a, b in zip(found[1], expected[1], strict=True):
        np.testing.assert_allclose(a, b, atol=2e-4)
