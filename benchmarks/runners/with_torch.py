"""PyTorch with fused optimizers: eager, under `torch.compile`, or an epoch at a time as a CUDA graph."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from benchmarks.runners import Train
from benchmarks.workloads import DAMPING, Workload

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "gelu": nn.GELU, "silu": nn.SiLU, "elu": nn.ELU}
LOSSES = {
    "cross_entropy": nn.functional.cross_entropy,
    "next_token": lambda logits, labels: nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten()),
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


class Ratings(nn.Module):
    def __init__(self, users: int, items: int, size: int, sparse: bool) -> None:
        super().__init__()
        self.users, self.items = (nn.Embedding(count, size, sparse=sparse) for count in (users, items))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.users(x[:, 0]) * self.items(x[:, 1])).sum(1, keepdim=True)


class Positions(nn.Module):
    def __init__(self, context: int, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(context, size))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.weight


class Block(nn.Module):
    def __init__(self, size: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project, self.out = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 3 * size)), nn.Linear(size, size)
        self.mix = nn.Sequential(nn.LayerNorm(size), Dense(size, 4 * size), nn.GELU(), Dense(4 * size, size))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(nn.functional.scaled_dot_product_attention(*parts, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mix(x)


class Dense(nn.Linear):
    """Marks the layers whose weights minigrad holds transposed."""


class GRU(nn.GRU):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x.transpose(0, 1))[1][0]


def is_sparse(workload: Workload, device: str) -> bool:
    """Sparse gradients give the same result only under plain SGD, and a CUDA graph cannot hold them."""
    return workload.layers[0].kind == "Ratings" and workload.optimizer == "SGD" and device == "cpu"


def build_model(workload: Workload, sparse: bool = False) -> nn.Module:
    has_images = len(workload.row_shape) == 3
    own = {
        "Ratings": partial(Ratings, sparse=sparse),
        "Positions": Positions,
        "Block": Block,
        "Dense": Dense,
        "GRU": GRU,
    }
    own["BatchNorm"] = nn.BatchNorm2d if has_images else nn.BatchNorm1d
    model = nn.Sequential()
    for kind, arguments, activation in workload.layers:
        model.append((own.get(kind) or getattr(nn, kind))(*arguments).to(getattr(torch, workload.dtype)))
        if activation:
            model.append(ACTIVATIONS[activation]())
    transposed = {layer.weight for layer in model.modules() if isinstance(layer, Dense)}
    arrays = [array for layer in workload.weights() for array in layer]
    for parameter, array in zip(model.parameters(), arrays, strict=True):
        parameter.detach().copy_(torch.from_numpy(array.T if parameter in transposed else array))
    return model.to(memory_format=torch.channels_last) if has_images else model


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
        if sparse := is_sparse(workload, device):
            extras["fused"] = False
        self.workload = workload
        self.model = build_model(workload, sparse).to(where)
        self.optimizer = OPTIMIZERS[workload.optimizer](self.model.parameters(), lr=workload.lr, **extras)
        self.objective = wrap(build_objective(workload, self.model))
        self.x, self.y = (torch.from_numpy(array).to(where) for array in workload.data())
        if self.x.ndim == 4:
            self.x = self.x.contiguous(memory_format=torch.channels_last)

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
