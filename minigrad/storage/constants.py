"""Plain tensors and NumPy arrays in a module's attributes, such as random features, on which its output may depend."""

from collections.abc import Mapping

import numpy as np

from minigrad.autodiff import Tensor, tensor
from minigrad.nn import Module

PREFIXES = TENSOR, ARRAY = "tensor/", "array/"


def collect(model: Module) -> dict[str, np.ndarray]:
    found = {}
    for name, _, _, value in _attributes(model):
        if type(value) is Tensor:
            found[TENSOR + name] = value.numpy()
        elif type(value) is np.ndarray and value.dtype.char in "?bBhHiIlLqQfd":
            found[ARRAY + name] = np.array(value, value.dtype.newbyteorder("="), order="C")
    return found


def restore(model: Module, stored: Mapping[str, np.ndarray]) -> None:
    """A file can replace only what is a tensor, an array or None in the model too."""
    devices = [parameter.device for parameter in model.parameters()]
    for name, module, attribute, value in _attributes(model):
        if value is None or type(value) in (Tensor, np.ndarray):
            if TENSOR + name in stored:
                device = value.device if type(value) is Tensor else next(iter(devices), None)
                setattr(module, attribute, tensor(stored[TENSOR + name], device=device))
            elif ARRAY + name in stored:
                setattr(module, attribute, stored[ARRAY + name].copy())


def _attributes(model: Module) -> list[tuple[str, Module, str, object]]:
    return [
        (f"{path}.{attribute}".removeprefix("."), module, attribute, value)
        for path, module in model.named_modules()
        for attribute, value in vars(module).items()
    ]
