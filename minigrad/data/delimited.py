"""Rows of text whose fields are split by a separator, or aligned with spaces."""

import io
import itertools
from collections.abc import Iterator

from minigrad.data.columns import BLOCK_ROWS, Block

# The line on which a row starts, and its fields.
Row = tuple[int, list[str]]
_CHUNK_CHARACTERS = 65_536


def split_rows(text: str, separator: str) -> Iterator[Row]:
    """Yield the rows that are not blank. The separator " " stands for any run of spaces and tabs."""
    import csv

    lines: Iterator[str] = itertools.chain.from_iterable(_chunks(text))
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for fields in reader:
            if fields and (fields[0].strip() or "".join(fields).strip()):
                yield line, fields
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"line {line}: a quote is misplaced or never closed, or a cell is too long ({error})"
        ) from None


def row_blocks(rows: Iterator[Row], names: list[str], separator: str) -> Iterator[Block]:
    """Yield the rows in blocks, each with one field for every name."""
    while block := list(itertools.islice(rows, BLOCK_ROWS)):
        lines = [line for line, _ in block]
        fields = [row[1] if len(row[1]) == len(names) else _trim(row, len(names), separator) for row in block]
        yield lines, dict(zip(names, zip(*fields, strict=True), strict=True))


def _trim(row: Row, width: int, separator: str) -> list[str]:
    """Remove surplus empty fields: those at the end, and those made by tabs that were repeated to align."""
    line, fields = row
    if len(fields) > width and not "".join(fields[width:]).strip():
        return fields[:width]
    filled = [field for field in fields if field]
    if separator == "\t" and len(filled) == width:
        return filled
    raise ValueError(
        f"line {line} has {len(fields)} fields where the table has {width}; correct it, "
        f"pass skip_lines=[{line}] to leave it out, or separator= if {separator!r} is not the separator"
    )


def _chunks(text: str) -> Iterator[io.StringIO]:
    # One StringIO for the whole text would take four bytes a character.
    start = 0
    while start < len(text):
        end = text.find("\n", start + _CHUNK_CHARACTERS) + 1 or len(text)
        yield io.StringIO(text[start:end])
        start = end
