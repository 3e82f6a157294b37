"""What a model takes along from one file to the next: its encoder and its notes."""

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
    names = ["notes", "encoder"] if "encoder" in archive.metadata else ["notes"]
    return {name: archive.part(name) for name in names}


def keep(model: Module, parts: dict[str, Any]) -> None:
    if parts != parts_of(model):
        vars(model)[ATTRIBUTE] = json.dumps(parts)
