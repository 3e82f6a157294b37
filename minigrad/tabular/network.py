"""The network for tables: several small ones, whose weights are stacked so that they run as one."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Self

import numpy as np

import minigrad as mg
from minigrad import Tensor, nn
from minigrad.autodiff.operands import FLOAT32, TensorLike, as_tensor

LEAST_RAMPS, MOST_RAMPS = 12, 32  # for one number; more rows allow more
ALL_RAMPS = 1000  # a wide table has fewer for each number, so that it has at most this many in all
FLAG_HEIGHT, RAMP_HEIGHT = 0.7, 0.8
REACH = 3.0  # a scaled number stays within this distance of its median
GAIN_SPEED = 10.0  # gains learn this many times faster than weights
DROPOUT = 0.1


class Features(nn.Module):
    """Each input on a common scale, and then ramps that let a network follow a number's steps and bends.

    A ramp rises from one quantile of its number to the next, and is level outside them. Nothing here is learned.
    """

    def __init__(self, inputs: int, ramps: int) -> None:
        self.scaler = nn.Standardize(inputs)
        self.sources = nn.Buffer(np.zeros(ramps, np.int32))  # the input that each ramp reads
        self.starts, self.widths = nn.Buffer(mg.zeros(ramps)), nn.Buffer(mg.ones(ramps))
        self.means = nn.Buffer(mg.zeros(inputs + ramps))

    @classmethod
    def from_data(cls, x: np.ndarray) -> Self:
        levels = [np.unique(values) for values in x.T]
        numbers = [place for place, distinct in enumerate(levels) if len(distinct) > 2]
        count = min(int(np.clip(np.sqrt(len(x)) / 4, LEAST_RAMPS, MOST_RAMPS)), ALL_RAMPS // max(len(numbers), 1))
        ramps = []
        for place in numbers if count > 1 else ():
            edges = levels[place]
            if len(edges) > count + 1:
                edges = np.unique(np.quantile(x[:, place], np.linspace(0, 1, count + 1), method="nearest"))
            ramps += [(place, start, end - start) for start, end in pairwise(edges)]

        layer = cls(x.shape[1], len(ramps))
        for buffer, values in zip((layer.sources, layer.starts, layer.widths), zip(*ramps, strict=True), strict=False):
            buffer.assign(np.array(values))
        low, median, high = np.quantile(x, [0.25, 0.5, 0.75], axis=0)
        spans = np.ptp(x, axis=0)
        scales = np.where(spans > 0, spans / FLAG_HEIGHT, 1)
        scales[numbers] = np.where(high > low, high - low, spans / 2)[numbers]
        layer.scaler.offset.assign(median)
        layer.scaler.scale.assign(scales)
        layer.means.assign(layer(x[:5000]).mean(axis=0))
        return layer

    def forward(self, x: Tensor) -> Tensor:
        scaled = mg.clip(self.scaler(x), -1e6, 1e6)  # so that the square cannot overflow
        parts = [scaled / mg.sqrt(1 + (scaled / REACH) ** 2)]
        if len(self.sources):
            numbers = mg.take(x, self.sources, axis=-1)
            parts.append(RAMP_HEIGHT * mg.clip((numbers - self.starts) / self.widths, 0, 1))
        return mg.concatenate(parts, axis=-1) - self.means


class Members(nn.Module):
    """Perceptrons side by side, from (members, rows, features), or (rows, features), to (members, rows, outputs).

    `shapes` has (members, inputs, outputs) for each layer. Each feature has a learned gain, which can switch it off.
    """

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        weights = [mg.random.normal(shape, std=shape[1] ** -0.5) for shape in shapes]
        weights[-1] = weights[-1] / 10  # so that training starts near the baseline
        self.weights = [nn.Parameter(weight) for weight in weights]
        self.biases = [nn.Parameter(mg.zeros((members, 1, outputs))) for members, _, outputs in shapes]
        self.gain_shifts = nn.Parameter(mg.zeros((*shapes[0][:2], 1)))
        self.dropout = nn.Dropout(DROPOUT)

    def gains(self) -> Tensor:
        return 1 + GAIN_SPEED * self.gain_shifts

    def forward(self, features: Tensor) -> Tensor:
        hidden = features @ (self.weights[0] * self.gains()) + self.biases[0]
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            hidden = self.dropout(mg.silu(hidden)) @ weight + bias
        return hidden


class Network(nn.Module):
    """From an encoder's inputs to the mean answer of the members: logits, or one number a row in the target's units."""

    def __init__(self, features: Features, members: Members, output: nn.Standardize) -> None:
        self.features, self.members, self.output = features, members, output

    @classmethod
    def shaped_for(cls, tensors: Mapping[str, np.ndarray]) -> Self:
        """A network that these stored tensors fit."""
        shapes = [tensors[name].shape for name in sorted(tensors) if name.startswith("members.weights.")]
        features = Features(tensors["features.scaler.offset"].size, tensors["features.sources"].size)
        offset = tensors["output.offset"]
        return cls(features, Members(shapes), nn.Standardize(offset.size, inverted=True, dtype=offset.dtype))

    def strengths(self) -> np.ndarray:
        """For each input, the sum of the squared weights that the first layer gives it and its ramps."""
        squares = ((self.members.weights[0] * self.members.gains()) ** 2).sum(axis=(0, 2)).numpy()
        inputs = np.arange(self.features.scaler.offset.size)
        return np.bincount(np.concatenate([inputs, self.features.sources.numpy()]), squares)

    def each(self, x: TensorLike) -> Tensor:
        """Each member's answers, before `output` scales them. `x` may have other rows for each, as in `Members`."""
        return self.members(self.features(as_tensor(x, FLOAT32, self.features.means.backend)))

    def forward(self, x: TensorLike) -> Tensor:
        return self.output(self.each(x).mean(axis=0).astype(self.output.offset.dtype))
