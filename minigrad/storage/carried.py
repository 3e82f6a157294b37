"""What a model takes along from one file to the next: its encoder, its notes and the names of its columns."""

import json
from collections.abc import Mapping
from typing import Any

from minigrad.data import Encoder
from minigrad.nn import Module
from minigrad.storage.archive import Archive

ATTRIBUTE = "_carried"  # it holds JSON text, so copies of a model share nothing that can change


def parts_of(model: Module, encoder: Encoder | None = None, notes: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The parts of a file that the model carries, with a new encoder or notes in place of the old."""
    parts = json.loads(vars(model).get(ATTRIBUTE, '{"notes": {}}'))
    if encoder is not None:
        parts["encoder"] = encoder.to_config()
    parts["notes"] = {name: note for name, note in {**parts["notes"], **(notes or {})}.items() if note is not None}
    return parts


def parts_in(archive: Archive) -> dict[str, Any]:
    """The parts of a file that its model will carry."""
    parts = {"notes": archive.part("notes")}
    if not isinstance(parts["notes"], dict):
        raise ValueError("its notes are damaged")
    if "encoder" in archive.metadata:
        parts["encoder"] = archive.part("encoder")
    return parts


def keep(model: Module, parts: dict[str, Any]) -> None:
    if parts != parts_of(model):
        vars(model)[ATTRIBUTE] = json.dumps(parts)


def columns_in(archive: Archive) -> list[list[Any] | None] | None:
    names = archive.part("columns")
    if names is not None and not isinstance(names, list):
        raise ValueError("the names of its columns are damaged")
    return names
