"""Activations by name."""

from collections.abc import Callable
from typing import Any, TypeAlias

from minigrad import autodiff

Activation: TypeAlias = Callable[..., Any]

_NAMES = ("relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "tanh", "sigmoid", "sin", "softmax", "log_softmax")
ACTIVATIONS: dict[str, Activation] = {name: getattr(autodiff, name) for name in _NAMES}


def activation_of(given: str | Activation) -> Activation:
    """The function that a name stands for, or the function given."""
    if isinstance(given, str) and given in ACTIVATIONS:
        return ACTIVATIONS[given]
    if isinstance(given, type):
        raise ValueError(f"{given.__name__} is a class; make one with {given.__name__}(...)")
    if isinstance(given, list | tuple):
        raise ValueError("layers are given one by one, as in Sequential(*layers)")
    if not callable(given):
        raise ValueError(f"{given!r} is not a layer, a function or one of {', '.join(ACTIVATIONS)}")
    return given


def name_of(function: Activation | None) -> Any:
    """The name of a built-in activation. Anything else is returned as it is."""
    return next((name for name, known in ACTIVATIONS.items() if known is function), function)
