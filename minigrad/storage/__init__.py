"""Saving and loading. `docs/files.md` describes the format."""

from minigrad.storage.archive import Archive
from minigrad.storage.atomic import write_atomically
from minigrad.storage.files import load, load_encoder, notes_of, read_notes, read_score, save, to_archive

__all__ = [
    "Archive",
    "load",
    "load_encoder",
    "notes_of",
    "read_notes",
    "read_score",
    "save",
    "to_archive",
    "write_atomically",
]
