"""minigrad, through its public names alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import minigrad as mg
from benchmarks.runners import Train
from benchmarks.workloads import Workload


def check_device(device: str) -> None:
    mg.zeros((), device=device)


class Ratings(mg.nn.Module):
    def __init__(self, users: int, items: int, size: int) -> None:
        self.users, self.items = mg.nn.Embedding(users, size), mg.nn.Embedding(items, size)

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        return (self.users(x[:, 0]) * self.items(x[:, 1])).sum(1, keepdims=True)


class Positions(mg.nn.Module):
    def __init__(self, context: int, size: int) -> None:
        self.weight = mg.nn.Parameter(mg.zeros((context, size)))

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        return x + self.weight


class Block(mg.nn.Module):
    def __init__(self, size: int, heads: int) -> None:
        self.attend = mg.nn.Sequential(mg.nn.LayerNorm(size), mg.nn.MultiHeadAttention(size, heads, causal=True))
        self.mix = mg.nn.Sequential(
            mg.nn.LayerNorm(size), mg.nn.Dense(size, 4 * size, "gelu"), mg.nn.Dense(4 * size, size)
        )

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        x = x + self.attend(x)
        return x + self.mix(x)


OWN_LAYERS = {"Ratings": Ratings, "Positions": Positions, "Block": Block, "GRU": partial(mg.nn.GRU, last=True)}


def build_model(workload: Workload, device: str) -> mg.nn.Module:
    mg.seed(0)
    model = mg.nn.Sequential()
    for kind, arguments, activation in workload.layers:
        make = OWN_LAYERS.get(kind) or getattr(mg.nn, kind)
        if kind == "BatchNorm" and activation:
            model.append(mg.nn.Sequential(make(*arguments), getattr(mg, activation)))
        else:
            model.append(make(*arguments, **({"activation": activation} if activation else {})))
    model.astype(workload.dtype)
    weights = [array for layer in workload.weights() for array in layer]
    for parameter, array in zip(model.parameters(), weights, strict=True):
        parameter.assign(array)
    return model.to(device)


def build_optimizer(workload: Workload, model: mg.nn.Module) -> mg.optim.Optimizer:
    if workload.optimizer == "momentum":
        return mg.optim.SGD(model.parameters(), lr=workload.lr, momentum=0.9)
    return getattr(mg.optim, workload.optimizer)(model.parameters(), lr=workload.lr)


def loss_setting(workload: Workload) -> dict[str, Callable]:
    if workload.loss == "physics":
        from examples.oscillator.lesson import physics_loss

        return {"objective": physics_loss}
    if workload.loss == "next_token":
        return {"loss": partial(mg.losses.cross_entropy, axis=-1)}
    return {"loss": getattr(mg.losses, workload.loss)}


def fit(workload: Workload, device: str, **extras: Any) -> Train:
    model, (x, y) = build_model(workload, device), workload.data()
    if device != "cpu":  # as the peers' data is
        x, y = (mg.tensor(array, device=device) for array in (x, y))
    settings = {
        **loss_setting(workload),
        "optimizer": build_optimizer(workload, model),
        "epochs": workload.epochs,
        "batch_size": workload.batch,
    }
    return lambda: mg.fit(model, x, y, verbose=False, **settings, **extras)["loss"]


def own_loop(wrap: Callable, workload: Workload, device: str) -> Train:
    model = build_model(workload, device)
    optimizer, loss_of = build_optimizer(workload, model), getattr(mg.losses, workload.loss)
    x, y = (mg.tensor(array, device=device) for array in workload.data())

    @wrap
    def step(xb: mg.Tensor, yb: mg.Tensor) -> mg.Tensor:
        loss = loss_of(model(xb), yb)
        loss.backward()
        optimizer.step()
        return loss

    def train() -> list[mg.Tensor]:
        losses = []
        for _ in range(workload.epochs):
            for xb, yb in mg.data.batches(x, y, batch_size=workload.batch, shuffle=True):
                losses.append(step(xb, yb))
        losses[-1].item()  # waits for a GPU
        return losses

    return train


def jit_loop(workload: Workload, device: str) -> Train:
    return own_loop(mg.jit, workload, device)


def eager_loop(workload: Workload, device: str) -> Train:
    return own_loop(lambda step: step, workload, device)


def predict(workload: Workload, device: str) -> Callable[[], np.ndarray]:
    return partial(mg.predict, build_model(workload, device), workload.data()[0])
