"""Training and eval mode as one thread sees them: predicting in one thread cannot change training in another."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any


class OwnModes:
    """In its `with` block, modes that this thread sets go here and not on the module. `default` gives the rest."""

    def __init__(self, default: Callable[[Any], bool]) -> None:
        self.default = default
        self.changed: dict[int, tuple[Any, bool]] = {}  #: each module with its mode, by the module's `id`

    def __enter__(self) -> OwnModes:
        self.outer, this_thread.modes = this_thread.modes, self
        return self

    def __exit__(self, *exception: object) -> None:
        this_thread.modes = self.outer


class _ThisThread(threading.local):
    modes: OwnModes | None = None
    evaluated: Any = None  # the model that `predict` or `evaluate` is running


this_thread = _ThisThread()


def mode_of(module: Any, modes: OwnModes | None) -> bool:
    if modes is None:
        return module._training
    return modes.changed[id(module)][1] if id(module) in modes.changed else modes.default(module)
