"""The layers that most models are made of."""

import math
from collections.abc import Iterator
from typing import Any, Self

from minigrad.autodiff import Tensor, random, zeros
from minigrad.autodiff.formulas import Ops, Values, formula
from minigrad.autodiff.operands import FLOAT32, FLOAT64, TensorLike, as_tensor, floating, operand_for
from minigrad.autodiff.ops.indexing import take_rows
from minigrad.autodiff.ops.shapes import affine
from minigrad.autodiff.variable import Parameter
from minigrad.backends import Shape
from minigrad.nn.activations import Activation, activation_of, name_of
from minigrad.nn.checks import amount_of, count_of, indices_of
from minigrad.nn.init import Initialiser, glorot_uniform
from minigrad.nn.module import Layer

FLOAT32_WHOLE = 2**24  # float32 holds every whole number up to this one


def part_of(name: str, value: int, parts_name: str, parts: int) -> int:
    """`value // parts`, for two settings of which the second must divide the first."""
    part, rest = divmod(count_of(name, value), count_of(parts_name, parts))
    if rest:
        raise ValueError(f"{name} must be a multiple of {parts_name}, but {value} is not a multiple of {parts}")
    return part


def _misfit(shape: Shape, inputs: int) -> str:
    """Why an input does not fit a dense layer, and what to type."""
    if len(shape) < 2:
        advice = "for one number a row use x.reshape(-1, 1)" + ("" if inputs == 1 else ", with Dense(1, ...)")
    elif len(shape) > 2 and math.prod(shape[1:]) == inputs:
        advice = "put mg.nn.Flatten() before this layer"
    else:
        advice = f"make this layer Dense({shape[-1]}, ...)" + (", or pass x.T" if shape[-2] == inputs else "")
    return f"expected shape (rows, {inputs}), not {shape}; {advice}"


class Dense(Layer):
    """`activation(x @ weight + bias)`, from (..., inputs) to (..., outputs).

    `weight` has shape (inputs, outputs), and `bias` starts at zero. An activation is a name or a function.

    >>> mg.nn.Dense(4, 10, activation="relu")(np.ones((32, 4))).shape
    (32, 10)
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        activation: str | Activation | None = None,
        bias: bool = True,
        init: Initialiser = glorot_uniform,
    ) -> None:
        self.weight = Parameter(init((count_of("inputs", inputs), count_of("outputs", outputs))))
        self.bias = Parameter(zeros(outputs)) if bias else None
        self.activation = None if activation is None else activation_of(activation)

    def forward(self, x: TensorLike) -> Tensor:
        weight = self.weight.value()
        x = as_tensor(x, weight.dtype, weight.backend)
        if x.shape[-1:] != weight.shape[:1]:
            raise ValueError(_misfit(x.shape, len(weight)))
        y = x @ weight if self.bias is None else affine(x, weight, self.bias.value())
        return y if self.activation is None else self.activation(y)

    def config(self) -> dict[str, Any]:
        inputs, outputs = self.weight.shape
        activation = name_of(self.activation)
        return {"inputs": inputs, "outputs": outputs, "activation": activation, "bias": self.bias is not None}


class Sequential(Layer):
    """Layers applied in order. A function, or the name of an activation, can stand for a layer.

    >>> model = mg.nn.Sequential(mg.nn.Dense(4, 10), "tanh").append(mg.nn.Dense(10, 3))
    >>> model(np.ones((5, 4))).shape, model[:2](np.ones((5, 4))).shape
    ((5, 3), (5, 10))
    """

    def __init__(self, *layers: str | Activation) -> None:
        self.layers = [activation_of(layer) for layer in layers]

    def forward(self, x: Any, *others: Any) -> Any:
        """Any further inputs go to the first layer."""
        for layer in self.layers:
            x, others = layer(x, *others), ()
        return x

    def append(self, layer: str | Activation) -> Self:
        self.layers = [*self.layers, activation_of(layer)]
        return self

    def __setitem__(self, index: int, layer: str | Activation) -> None:
        if self.layers[index] is not layer:
            layers = list(self.layers)
            layers[index] = activation_of(layer)
            self.layers = layers

    def __delitem__(self, index: int | slice) -> None:
        layers = list(self.layers)
        del layers[index]
        self.layers = layers

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self.layers[index]
        part = Sequential(*self.layers[index])
        part.training = self.training
        return part

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def config(self) -> dict[str, Any]:
        """The layers themselves, and built-in activations by name. They are passed back by position."""
        return {"layers": [name_of(layer) for layer in self.layers]}

    def _own_line(self) -> str:
        return f"{type(self).__name__}({len(self)} layer{'s' * (len(self) != 1)})"

    def _parts_to_show(self) -> list[tuple[Any, Any]]:
        return list(enumerate(self.layers))


@formula
def _thinned(ops: Ops, x: Values, kept: Values, scale: float) -> tuple[Any, ...]:
    def thin(values: Values, _: Values = None) -> Values:  # it is linear, and its own gradient rule
        return ops.where(kept, values * scale, 0)

    return thin(x), thin


class Dropout(Layer):
    """In training, zero each element with probability `p` and divide the others by `1 - p`. Otherwise, nothing.

    >>> sorted(set(mg.nn.Dropout(0.5)(mg.ones(100)).tolist()))
    [0.0, 2.0]
    """

    def __init__(self, p: float = 0.5) -> None:
        self.p = amount_of("p", p, 1)

    def forward(self, x: TensorLike) -> Tensor:
        x = floating(x)
        if not self.training or self.p == 0:
            return x
        return _thinned(x, random.survivors(x, self.p), 1 / (1 - self.p) if self.p < 1 else 0)

    def config(self) -> dict[str, Any]:
        return {"p": self.p}


class Embedding(Layer):
    """`weight[ids]`: a learned vector for each id from 0 to `count` - 1, so (...) gives (..., size).

    `weight` has shape (count, size), and starts standard normal. Ids may be floats, if they are whole.

    >>> mg.nn.Embedding(10, 4)([[1, 2, 9]]).shape
    (1, 3, 4)
    """

    def __init__(self, count: int, size: int, init: Initialiser = random.normal) -> None:
        self.weight = Parameter(init((count_of("count", count), count_of("size", size))))

    def forward(self, ids: TensorLike) -> Tensor:
        weight = self.weight.value()
        count, size = weight.shape

        def error(value: float) -> Exception:
            if value % 1:
                return ValueError(f"an Embedding takes whole numbers, not {value}")
            return IndexError(f"index {int(value)} is out of range for an Embedding of size {count}")

        ids = as_tensor(ids, FLOAT64 if isinstance(ids, float | list | tuple) else None, weight.backend)
        if ids.dtype is FLOAT32 and count > FLOAT32_WHOLE:
            raise ValueError(f"float32 cannot tell ids above {FLOAT32_WHOLE:,} apart; pass them as int64 or float64")
        ids = indices_of(operand_for(weight, ids), count, error)
        return take_rows(weight, ids.flatten()).reshape(*ids.shape, size)

    def config(self) -> dict[str, Any]:
        return {"count": self.weight.shape[0], "size": self.weight.shape[1]}


class Flatten(Layer):
    """Each row as one vector: (n, a, b, ...) gives (n, a * b * ...).

    >>> mg.nn.Flatten()(mg.ones((5, 2, 3))).shape
    (5, 6)
    """

    def forward(self, x: TensorLike) -> Tensor:
        x = as_tensor(x)
        return x.reshape(*x.shape[:1], math.prod(x.shape[1:]))
