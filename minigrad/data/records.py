"""JSON records, in one array or one to a line."""

import itertools
import json
import re
from array import array
from collections.abc import Iterator
from typing import Any

from minigrad.data.arrow import coded_from_bytes
from minigrad.data.cells import clean
from minigrad.data.frames import Coded

_BLOCK_ROWS = 500  # few enough for the cells to stay in the processor's cache
_VALUE_START = re.compile(r"[^\s,]")
_LITERALS = {None: "", True: "true", False: "false"}


def read_records(text: str) -> tuple[dict[str, Coded], array]:
    """Give the cells of each key, and the line of each record. A key that a record lacks is a gap."""
    records = _records(text)
    columns: dict[str, bytearray] = {}  # each cell is followed by the byte 0
    lines = array("i")
    while block := list(itertools.islice(records, _BLOCK_ROWS)):
        starts, rows = zip(*block, strict=True)
        keys = dict.fromkeys(itertools.chain(columns, *rows))
        if (len(lines) + len(rows)) * len(keys) > 10 * len(text) + 1_000_000:
            raise ValueError(f"the records share too few keys to be a table ({len(keys):,} by line {starts[-1]})")
        for key in keys:
            if key not in columns:
                columns[key] = bytearray(len(lines))
            cells = "\0".join([row.get(key, "") for row in rows]) + "\0"
            if cells.count("\0") > len(rows):
                raise ValueError(f"by line {starts[-1]}, a value of {key!r} holds the character NUL; remove it")
            columns[key] += cells.encode()
        lines.extend(starts)
    if len(set(map(clean, columns))) < len(columns):
        raise ValueError("two keys differ only in spaces or in how accents are stored")
    return {clean(key): coded_from_bytes(cells) for key, cells in columns.items()}, lines


def _records(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Decode one record at a time, which keeps memory low and gives each its line."""
    # Numbers stay text here, so that they become floats by the same rules as in any other file.
    decoder = json.JSONDecoder(object_pairs_hook=_flat, parse_float=str, parse_int=str, parse_constant=str)
    position = _next_value(text, 0)
    in_array = text.startswith("[", position)
    position = _next_value(text, position + in_array)
    line, counted = 1, 0
    while position < len(text) and text[position] != "]":
        line += text.count("\n", counted, position)
        counted = position
        if text[position] != "{":
            raise ValueError(f'line {line}: expected a JSON record, like {{"name": 1}}')
        try:
            record, end = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {line}: the record is not valid JSON: {error}") from None
        except RecursionError:
            raise ValueError(f"line {line}: the record is nested; a table needs flat records") from None
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
        yield line, record
        position = _next_value(text, end)
    if text[position:].strip() != ("]" if in_array else ""):
        raise ValueError(f"after line {line}: the JSON array is cut short, or something follows it")


def _next_value(text: str, position: int) -> int:
    return found.start() if (found := _VALUE_START.search(text, position)) else len(text)


def _flat(pairs: list[tuple[str, Any]]) -> dict[str, str]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError("the record has the same key twice")
    for key, value in pairs:
        if type(value) is not str:
            if isinstance(value, list | dict):
                raise ValueError(f"the value of {key!r} is nested; a table needs flat records")
            record[key] = _LITERALS[value]
    return record
