"""`Module`: a function with state, which it finds by itself."""

from typing import Any, Self

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.operands import as_dtype
from minigrad.autodiff.variable import Buffer, Parameter, Variable
from minigrad.backends import get_backend
from minigrad.hints import NotOnModels
from minigrad.nn.modes import mode_of, this_thread
from minigrad.nn.walk import Composite, Walk

SHOWN_PARTS = 20


class HoldsVariables(NotOnModels):
    """An object whose parameters and buffers cannot be overwritten by mistake."""

    def __setattr__(self, name: str, value: Any) -> None:
        if type(value) in (Tensor, np.ndarray) and isinstance(old := vars(self).get(name), Variable):
            kind = type(old).__name__
            raise TypeError(f"{name} is a {kind}: change its value with {name}.assign(...), or set it to a new {kind}")
        super().__setattr__(name, value)


class Module(HoldsVariables, Composite):
    """The base of layers and models. Define `forward`; the layers and parameters that it uses are found.

    >>> class Scale(mg.nn.Module):
    ...     def __init__(self):
    ...         self.factor = mg.nn.Parameter(2.0)
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> Scale()(3.0)
    tensor(6., requires_grad=True)
    """

    _training = True
    min_batch = 1  #: the fewest rows that a training batch may have
    column_names: list[list[Any] | None] | None = None  #: for each input, the names of the columns that `fit` was given

    @property
    def training(self) -> bool:
        """Whether it is in training mode. Inside `predict` or `evaluate`, it is not, for that thread alone."""
        return mode_of(self, this_thread.modes)

    @training.setter
    def training(self, training: bool) -> None:
        if this_thread.modes is None:
            self._training = training
        else:
            this_thread.modes.changed[id(self)] = self, training

    def forward(self, *inputs: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        try:
            return self.forward(*inputs, **options)
        except ValueError as error:
            _name_the_layer(error, self)
            raise

    def __repr__(self) -> str:
        """A line for itself; and if it has parts, the count of its parameters and a line for each of the first."""
        parts = [f"  {name}: {_line_of(part)}" for name, part in self._parts_to_show()]
        if not parts:
            return self._own_line()
        more = [f"  and {len(parts) - SHOWN_PARTS} more, which summary() lists"] if parts[SHOWN_PARTS:] else []
        count = sum(parameter.size for parameter in self.parameters())
        return "\n".join([f"{self._own_line()} with {count:,} parameters", *parts[:SHOWN_PARTS], *more])

    def _own_line(self) -> str:
        return type(self).__name__

    def _parts_to_show(self) -> list[tuple[Any, Any]]:
        return self.named_modules()[1:]

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        """Each parameter once, frozen or not, in order of assignment, under a name like `layers.0.weight`."""
        return Walk(self).of_kind(Parameter)

    def named_buffers(self) -> list[tuple[str, Buffer]]:
        return Walk(self).of_kind(Buffer)

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module, under the empty name, and each one inside it."""
        return Walk(self).of_kind(Module)

    def parameters(self) -> list[Parameter]:
        return [parameter for _, parameter in Walk(self).of_kind(Parameter)]

    def modules(self) -> list["Module"]:
        return [module for _, module in Walk(self).of_kind(Module)]

    def train(self, training: bool = True) -> Self:
        """Put this module and all inside it in training mode, in which they start.

        A frozen module that only a function or an object leads to, such as a teacher, keeps its mode.
        """
        walk = Walk(self)
        frozen = [part for _, part in walk.indirect() if training and isinstance(part, Module) and _is_frozen(part)]
        left_alone = {id(inner) for module in frozen for inner in module.modules()}
        for _, module in walk.of_kind(Module):
            if id(module) not in left_alone:
                module.training = training
        return self

    def eval(self) -> Self:
        """Leave training mode: `Dropout` does nothing, and `BatchNorm` uses its running statistics."""
        return self.train(False)

    def to(self, device: str) -> Self:
        """Move the parameters and buffers, in place. An optimizer that holds them follows."""
        device = get_backend(device).name
        for _, variable in Walk(self).of_kind(Variable):
            variable.convert(device)
        return self

    def astype(self, dtype: Any) -> Self:
        """Cast the parameters and the float buffers, in place. An optimizer that holds them follows."""
        if as_dtype(dtype).kind != "f":
            raise ValueError(f"a model is float32 or float64, not {as_dtype(dtype)}")
        for _, variable in Walk(self).of_kind(Variable):
            if variable.dtype.kind == "f":
                variable.convert(dtype=dtype)
        return self

    def freeze(self, frozen: bool = True) -> Self:
        """Stop the parameters from learning. `freeze(False)` lets them learn again."""
        for parameter in self.parameters():
            parameter.requires_grad = not frozen
        return self

    def summary(self) -> str:
        """A table of the modules, each with the number of weights in and under it."""
        rows = [("name", "layer", "parameters")]
        for name, module in Walk(self).of_kind(Module):
            rows.append((name, _line_of(module), f"{sum(p.size for p in module.parameters()):,}"))
        names, layers, counts = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [f"{name:{names}}  {layer:{layers}}  {count:>{counts}}" for name, layer, count in rows]
        total = sum(p.size for p in self.parameters())
        trainable = sum(p.size for p in self.parameters() if p.requires_grad)
        return _Text("\n".join([*lines, f"{total:,} parameters, {trainable:,} trainable"]))


class Layer(Module):
    """A built-in module: `type(layer)(**layer.config())` makes another like it, with new weights."""

    def config(self) -> dict[str, Any]:
        return {}

    def _own_line(self) -> str:
        settings = (f"{name}={value!r}" for name, value in self.config().items() if value is not None)
        return f"{type(self).__name__}({', '.join(settings)})"


class _Text(str):
    """Text that a REPL shows as `print` would."""

    def __repr__(self) -> str:
        return str(self)


def _line_of(part: Any) -> str:
    """One line for a module or a function."""
    if type(part).__repr__ is Module.__repr__:
        return part._own_line()
    return getattr(part, "__name__", None) or repr(part).partition("\n")[0]


def _is_frozen(module: Module) -> bool:
    parameters = module.parameters()
    return bool(parameters) and not any(parameter.requires_grad for parameter in parameters)


def _name_the_layer(error: ValueError, module: Module) -> None:
    """Start the message with the dotted name of the layer that raised it. Each enclosing module makes it longer."""
    if type(error) is ValueError:  # a subclass may need its arguments as they are
        culprit, label, message = vars(error).setdefault("origin", (id(module), _line_of(module), str(error)))
        for name, inner in Walk(module).of_kind(Module):
            if id(inner) == culprit:
                error.args = (f"in {name}, {label}: {message}" if name else f"in {label}: {message}",)
