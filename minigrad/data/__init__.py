"""Tables, splits and batches."""

from minigrad.data.batches import batches
from minigrad.data.encoder import Encoder
from minigrad.data.frames import to_array
from minigrad.data.rows import drop_missing, split
from minigrad.data.tables import read_table

__all__ = ["Encoder", "batches", "drop_missing", "read_table", "split", "to_array"]
