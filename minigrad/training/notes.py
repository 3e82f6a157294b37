"""What training notes on a model, which `mg.save` writes into its files and `mg.load` brings back."""

from types import MethodType
from typing import Any

from minigrad.staging.jit import JittedModule


def holder_of(model: Any) -> Any:
    """What carries the notes: for a method its object, and for a result of `jit` the module inside."""
    model = model.__self__ if isinstance(model, MethodType) else model
    return model.module if isinstance(model, JittedModule) else model


def read_note(model: Any, name: str) -> Any:
    from minigrad.storage import carried  # here, so that `import minigrad` stays light

    return carried.parts_of(holder_of(model))["notes"].get(name)


def write_note(model: Any, name: str, note: Any) -> None:
    """A note of `None` removes the name."""
    from minigrad.storage import carried

    carried.keep(holder_of(model), carried.parts_of(holder_of(model), notes={name: note}))
