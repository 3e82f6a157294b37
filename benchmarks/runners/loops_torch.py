"""PyTorch's built-in recurrent layers, with its fused Adam."""

import torch
from torch import nn

from benchmarks.loops import LoopWorkload
from benchmarks.runners import Train


def recurrent(workload: LoopWorkload, device: str) -> Train:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    torch.backends.cudnn.allow_tf32 = False  # as in minigrad
    where = "cuda" if device == "gpu" else "cpu"
    layer = getattr(nn, workload.kind.upper())(workload.inputs, workload.hidden, batch_first=True).to(where)
    head = nn.Linear(workload.hidden, 1).to(where)
    parameters = [layer.weight_ih_l0, layer.bias_ih_l0, layer.weight_hh_l0, layer.bias_hh_l0, head.weight, head.bias]
    for parameter, array in zip(parameters, workload.weights(), strict=True):
        parameter.detach().copy_(torch.from_numpy(array.T))
    optimizer = torch.optim.Adam(parameters, lr=workload.lr, fused=True)
    x, y = (torch.from_numpy(array).to(where) for array in workload.data())

    def train() -> list[torch.Tensor]:
        losses = []
        for _ in range(workload.epochs):
            for rows in torch.randperm(workload.rows, device=where).split(workload.batch):
                optimizer.zero_grad()
                loss = nn.functional.mse_loss(head(layer(x[rows])[0][:, -1]), y[rows])
                loss.backward()
                optimizer.step()
                losses.append(loss.detach())
        losses[-1].item()  # waits for a GPU
        return losses

    return train
