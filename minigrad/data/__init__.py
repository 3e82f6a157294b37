"""Tables, splits and batches."""

import importlib
from typing import TYPE_CHECKING, Any

from minigrad.data.batches import batches
from minigrad.data.frames import to_array
from minigrad.data.rows import drop_missing, split
from minigrad.hints import no_attribute

if TYPE_CHECKING:
    from minigrad.data.encoder import Encoder
    from minigrad.data.tables import read_table

__all__ = ["Encoder", "batches", "drop_missing", "read_table", "split", "to_array"]
_IMPORTED_ON_USE = {"Encoder": "encoder", "read_table": "tables"}


def __getattr__(name: str) -> Any:
    if name in _IMPORTED_ON_USE:
        return getattr(importlib.import_module(f"{__name__}.{_IMPORTED_ON_USE[name]}"), name)
    no_attribute("module 'minigrad.data'", name)


def __dir__() -> list[str]:
    return [*globals(), *_IMPORTED_ON_USE]
