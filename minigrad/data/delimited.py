"""UTF-8 text whose fields are split by a separator, or aligned with spaces.

Arrow parses it. Python's `csv` reads the first rows, finds a faulty line, and evens out rows that Arrow would refuse.
"""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from minigrad.data.arrow import TEXT, Cells, to_cells
from minigrad.data.frames import Coded

# The line on which a row starts, and its fields.
Row = tuple[int, list[str]]
SAMPLE_ROWS = 100
_SAMPLE_FIELDS = 10_000


def split_rows(text: bytes, separator: str, keep_empty: bool = False) -> Iterator[Row]:
    """Yield the rows that are not blank. The separator " " stands for any run of spaces and tabs."""
    lines: Iterator[str] = io.TextIOWrapper(io.BytesIO(text), "utf-8", "ignore", newline="\n")
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for fields in reader:
            if "".join(fields).strip() or (keep_empty and len(fields) > 1):
                yield line, fields
            line = reader.line_num + 1
    except csv.Error as error:
        problem = "a quote is misplaced or never closed, or a cell is too long"
        raise ValueError(f"line {line}: {problem} ({error})") from None


def first_rows(text: bytes, separator: str) -> Iterator[Row]:
    """Yield a sample of the rows, which is shorter if they are very wide."""
    fields = 0
    for count, row in enumerate(itertools.islice(split_rows(text, separator), SAMPLE_ROWS), 1):
        yield row
        fields += len(row[1])
        if fields > _SAMPLE_FIELDS and count >= 10:
            return


@dataclass
class Body:
    """The rows of data in a text: all that follows its first `lines_above` lines."""

    text: bytes
    lines_above: int
    separator: str
    names: list[str]
    gaps: Collection[str]
    keep_empty: bool

    def rows(self) -> Iterator[Row]:
        return (row for row in split_rows(self.text, self.separator, self.keep_empty) if row[0] > self.lines_above)

    def line_of(self, row: int) -> int:
        return next(itertools.islice(self.rows(), row, None), (row + 1 + self.lines_above, []))[0]

    def cells(self, floats: Collection[str] = ()) -> Cells:
        """Give each column's cells. Those in `floats` are numbers, if all of them can be."""
        if self.separator != " " and self.separator.isascii() and _has_plain_quotes(self.text, self.separator):
            with contextlib.suppress(pa.ArrowInvalid):
                columns = self._parse(self.text, self.lines_above, self.separator, floats)
                if self.keep_empty or not _may_have_empty_row(columns):
                    return columns
        even = io.StringIO()
        writer = csv.writer(even, lineterminator="\n")
        writer.writerows(_trim(row, len(self.names), self.separator) for row in self.rows())
        with contextlib.suppress(pa.ArrowInvalid):
            return self._parse(even.getvalue().encode(), 0, ",", floats)
        return self._parse(even.getvalue().encode(), 0, ",", (), block_size=2**31 - 1)

    def _parse(self, text: bytes, skip: int, delimiter: str, floats: Collection[str], block_size: int = 0) -> Cells:
        keep_blank = self.keep_empty and len(self.names) == 1  # in a table of one column, a blank line is a row
        block_size = min(block_size or 2**20 + 2000 * len(self.names), len(text) + 1)
        reading = ReadOptions(column_names=self.names, skip_rows=skip, block_size=block_size)
        parsing = ParseOptions(delimiter=delimiter, newlines_in_values=b'"' in text, ignore_empty_lines=not keep_blank)
        types = {name: pa.float64() if name in floats else TEXT for name in self.names}
        converting = ConvertOptions(column_types=types, null_values=list(self.gaps), check_utf8=False)
        return to_cells(read_csv(pa.BufferReader(text), reading, parsing, converting))


def _has_plain_quotes(text: bytes, separator: str) -> bool:
    """Say whether all quotes enclose whole fields. Arrow would let a stray one swallow the rows after it."""
    inside = rf"[^\n{re.escape(separator)}]"
    pattern = rf'(?:[^"]*+(?<!{inside})(?:"[^"]*+")++(?!{inside}))*+[^"]*+'
    return b'"' not in text or bool(re.fullmatch(pattern.encode(), text))


def _may_have_empty_row(columns: Cells) -> bool:
    empty = np.array(True)
    for column in sorted(columns.values(), key=lambda column: isinstance(column, Coded)):
        if isinstance(column, Coded):
            empty = empty & (np.fromiter(map(len, map(str.strip, column.cells)), int) == 0)[column.codes]
        else:
            empty = empty & np.isnan(column)
        if not empty.any():
            return False
    return True


def _trim(row: Row, width: int, separator: str) -> list[str]:
    """Remove surplus empty fields: those at the end, and those made by tabs that were repeated to align."""
    line, fields = row
    if len(fields) >= width and not "".join(fields[width:]).strip():
        return fields[:width]
    filled = [field for field in fields if field]
    if not filled or (separator == "\t" and len(filled) == width):
        return filled or [""] * width
    raise ValueError(
        f"line {line} has {len(fields)} fields where the table has {width}; correct it, "
        f"pass skip_lines=[{line}] to leave it out, or separator= if {separator!r} is not the separator"
    )
