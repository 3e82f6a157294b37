"""PyTorch with fused optimizers: eager, under `torch.compile`, or an epoch at a time as a CUDA graph."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from benchmarks.runners import Train
from benchmarks.workloads import DAMPING, Workload

RENAMED = {"Dense": "Linear", "BatchNorm": "BatchNorm1d"}
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "gelu": nn.GELU, "silu": nn.SiLU, "elu": nn.ELU}
LOSSES = {
    "cross_entropy": nn.functional.cross_entropy,
    "binary_cross_entropy": nn.functional.binary_cross_entropy_with_logits,
    "mse": nn.functional.mse_loss,
    "huber": nn.functional.huber_loss,
}
OPTIMIZERS = {
    "SGD": partial(torch.optim.SGD, fused=True),
    "momentum": partial(torch.optim.SGD, momentum=0.9, fused=True),
    "Adam": partial(torch.optim.Adam, fused=True),
    "AdamW": partial(torch.optim.AdamW, fused=True),
    "RMSprop": partial(torch.optim.RMSprop, foreach=True),  # it has no fused form
}
CAPTURABLE = ("Adam", "AdamW", "RMSprop")  # those that must be told to count their steps on the GPU


def build_model(workload: Workload) -> nn.Module:
    model = nn.Sequential()
    for (kind, arguments, activation), weights in zip(workload.layers, workload.weights(), strict=True):
        layer = getattr(nn, RENAMED.get(kind, kind))(*arguments).to(getattr(torch, workload.dtype))
        for parameter, array in zip(layer.parameters(), weights, strict=True):
            parameter.detach().copy_(torch.from_numpy(array.T if kind == "Dense" else array))
        model.append(layer)
        if activation:
            model.append(ACTIVATIONS[activation]())
    return model


def physics_loss(model: nn.Module, t: torch.Tensor, force: torch.Tensor) -> torch.Tensor:
    """The oscillator's loss. The start is one more row, which saves a second pass through the model."""
    t = torch.cat([t.new_zeros(1, 1), t]).requires_grad_()
    position = model(t)
    (velocity,) = torch.autograd.grad(position.sum(), t, create_graph=True)
    (acceleration,) = torch.autograd.grad(velocity.sum(), t, create_graph=True)
    equation = nn.functional.mse_loss((acceleration + 2 * DAMPING * velocity + position)[1:], force)
    return equation + ((position[0] - 1) ** 2 + velocity[0] ** 2).sum()


def build_objective(workload: Workload, model: nn.Module) -> Callable:
    if workload.loss == "physics":
        return partial(physics_loss, model)
    return lambda xb, yb: LOSSES[workload.loss](model(xb), yb)


class Training:
    def __init__(self, workload: Workload, device: str, wrap: Callable = lambda objective: objective) -> None:
        torch.manual_seed(0)
        torch.set_flush_denormal(True)  # Adam's moments decay into them
        torch.backends.cudnn.allow_tf32 = False  # as in minigrad
        where = "cuda" if device == "gpu" else "cpu"
        extras = {"capturable": True} if device == "gpu" and workload.optimizer in CAPTURABLE else {}
        self.workload = workload
        self.model = build_model(workload).to(where)
        self.optimizer = OPTIMIZERS[workload.optimizer](self.model.parameters(), lr=workload.lr, **extras)
        self.objective = wrap(build_objective(workload, self.model))
        self.x, self.y = (torch.from_numpy(array).to(where) for array in workload.data())

    def shuffle(self) -> torch.Tensor:
        return torch.randperm(self.workload.rows, device=self.x.device)

    def epoch(self, order: torch.Tensor) -> list[torch.Tensor]:
        losses, batch = [], self.workload.batch
        for xb, yb in zip(self.x[order].split(batch), self.y[order].split(batch), strict=True):
            self.optimizer.zero_grad()
            loss = self.objective(xb, yb)
            loss.backward()
            self.optimizer.step()
            losses.append(loss.detach())
        return losses

    def run(self) -> list[torch.Tensor]:
        losses = [loss for _ in range(self.workload.epochs) for loss in self.epoch(self.shuffle())]
        losses[-1].item()  # waits for a GPU
        return losses


def eager_loop(workload: Workload, device: str) -> Train:
    return Training(workload, device).run


def compiled_loop(workload: Workload, device: str) -> Train:
    return Training(workload, device, torch.compile).run


def cuda_graph(workload: Workload, device: str) -> Train:
    """One replay an epoch. The graph reads the shuffle from a fixed buffer, and leaves the mean loss in another."""
    training = Training(workload, device)
    order = training.shuffle()

    # A capture must follow real steps, taken on a side stream, which make the optimizer's state. Undo them after.
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        training.epoch(order)
    torch.cuda.current_stream().wait_stream(side)
    training.model.load_state_dict(build_model(workload).state_dict())
    for state in training.optimizer.state.values():
        for value in state.values():
            value.zero_()
    training.optimizer.zero_grad()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        mean_loss = torch.stack(training.epoch(order)).mean()

    def train() -> list[float]:
        losses = []
        for _ in range(workload.epochs):
            order.copy_(training.shuffle())
            graph.replay()
            losses.append(mean_loss.clone())
        return torch.stack(losses).tolist()

    return train
