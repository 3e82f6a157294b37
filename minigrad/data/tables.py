"""`read_table`: from a user's file to a dict of columns."""

import os
import re
from collections.abc import Collection, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from minigrad.data import sources
from minigrad.data.arrow import read_parquet
from minigrad.data.cells import GAPS, decimal_marks
from minigrad.data.delimited import Body, first_rows
from minigrad.data.downloads import local_file
from minigrad.data.frames import Coded, Origin, Table, as_names, gaps_in, require_columns
from minigrad.data.inference import infer_columns
from minigrad.data.layout import comment_lines, find_layout, find_separator
from minigrad.data.records import read_records

_FRACTION = re.compile(r" *-?\d*\.\d+([eE][-+]?\d+)? *")
_Columns = tuple[dict[str, np.ndarray], dict[str, str]]  # the values of each column, and its decimal mark


class _Options(NamedTuple):
    separator: str | None
    header: bool | None
    decimal: str | None
    missing: list[str]
    text: list[str] | bool
    keep_empty_rows: bool

    def is_text(self, name: str) -> bool:
        return self.text if isinstance(self.text, bool) else name in self.text

    def infer(self, columns: Any, line_of: Any) -> _Columns:
        return infer_columns(columns, line_of, self.missing, set(filter(self.is_text, columns)), self.decimal)


def read_table(
    path_or_url: str | os.PathLike[str],
    *,
    separator: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    missing: str | Iterable[str | float] = (),
    text: str | Iterable[str] | bool = (),
    skip_lines: Collection[int] = (),
    encoding: str | None = None,
    sheet: str | None = None,
    keep_empty_rows: bool = False,
) -> Table:
    """Read CSV, TSV, space-aligned text, JSON records, JSON Lines, Excel or Parquet, of up to 1 GB, also from gzip.

    Returns a dict from column name to an array of shape (rows,): float64 with NaN for a gap where every
    cell is a number, otherwise `str` objects with "" for a gap. Unnamed columns are `column_1`, ...
    A URL is downloaded once and cached. The options are only needed where an error asks for them:

    - `separator`: the character between fields; " " is any run of spaces and tabs.
    - `header`: whether the first row holds the column names.
    - `decimal`: "." or ",", for numbers like 1,234 that can be read either way.
    - `missing`: more cells that mean a gap, beside the empty cell, NA, ?, null and their like.
    - `text`: columns to keep as written, such as postal codes; True for all.
    - `skip_lines`: numbers of lines to leave out, counted from 1.
    - `encoding`: the file's encoding, where it should not be detected.
    - `sheet`: the name of a workbook's sheet, if it is not the first.
    - `keep_empty_rows`: whether a row of empty cells amid the data is a row of gaps, rather than left out.

    >>> path = getfixture("tmp_path") / "cars.csv"
    >>> _ = path.write_text("name;mpg\\nvolvo;19,5\\nsaab;NA\\n")
    >>> mg.data.read_table(path)
    Table of 2 rows and 2 columns
          name   mpg
      0  volvo  19.5
      1   saab   nan
    """
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise ValueError(f"separator must be one character, and no quote or line end; got {separator!r}")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ','; got {decimal!r}")
    source = os.fspath(path_or_url)
    as_text = text if isinstance(text, bool) else as_names(text)
    options = _Options(separator, header, decimal, as_names(missing), as_text, keep_empty_rows)
    try:
        with local_file(source) as path:
            content = sources.read_bytes(path)
            if content.startswith(sources.WORKBOOKS):
                content = sources.sheet_as_text(content, sheet)
                options = options._replace(separator="\t", decimal=decimal or ".")
            elif not content.startswith(sources.PARQUET):
                content = sources.plain_text(content, encoding)
            elif skip_lines:
                raise ValueError("a Parquet file has no lines to skip; leave the rows out after reading it")
            is_json = source.lower().removesuffix(".gz").endswith((".json", ".jsonl"))
            return _read(_without_lines(content, skip_lines), is_json, options)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def _read(content: bytes, is_json: bool, options: _Options, **changes: Any) -> Table:
    options, decimal = options._replace(**changes), options.decimal or "."
    if content.startswith(sources.PARQUET):
        columns, decimals = options.infer(read_parquet(content, options.is_text), lambda row: row + 1)
    elif options.separator is None and (is_json or re.match(rb"\s*(\{|\[\s*[\[\]{])", content)):
        cells, lines = read_records(content.decode())
        if not cells:
            raise ValueError("the file has no rows of data")
        columns, decimals = options.infer(cells, lines.__getitem__)
    else:
        columns, decimals = _read_delimited(content, options)
        decimal = options.decimal or ""  # in the other formats, a number has a point
    require_columns(columns, [] if isinstance(options.text, bool) else options.text)
    again, text = partial(_read, content, is_json, options), list(filter(options.is_text, columns))
    return Table(columns, Origin(again, decimal or None, decimals, options.missing, text))


def _without_lines(content: bytes, numbers: Collection[int]) -> bytes:
    """Blank the lines, so that the others keep their numbers."""
    if not numbers:
        return content
    lines = content.split(b"\n", max(*numbers, 0))
    for number in numbers:
        if not 1 <= number <= len(lines):
            raise ValueError(f"skip_lines has {number}, but the lines run from 1 to {len(content.splitlines())}")
        lines[number - 1] = b""
    return b"\n".join(lines)


def _read_delimited(content: bytes, options: _Options) -> _Columns:
    separator = options.separator or find_separator(content)
    content = _without_lines(content, comment_lines(content, separator))
    sample = list(first_rows(content, separator))
    if not sample:
        raise ValueError("the file is empty")
    layout = find_layout(sample, options.header)
    names = _unique_names(layout.names)
    above, rows = sample[: layout.rows_above], sample[layout.rows_above :]
    if not rows:
        raise ValueError("the file has no rows of data")
    lines_above = max((line + "".join(fields).count("\n") for line, fields in above), default=0)
    if options.keep_empty_rows:  # but for those below the data, where a spreadsheet's cells were once used
        end = content.find(b"\n", len(content.rstrip(b" \n" + separator.encode())))
        content = content if end < 0 else content[: end + 1]
    body = Body(content, lines_above, separator, names, GAPS.union(options.missing), options.keep_empty_rows)
    # Arrow converts the columns that begin with fractions. Whole numbers may turn out to be codes, like 007.
    starts = zip(names, zip(*(fields for _, fields in rows[:10]), strict=False), strict=False)
    floats = {name for name, cells in starts if any(map(_FRACTION.fullmatch, cells)) and not options.is_text(name)}
    cells = body.cells(floats)
    spelled = (column.cells for column in cells.values() if isinstance(column, Coded))
    if floats and (options.decimal == "," or any(map(_has_number_with_comma, spelled))):
        cells = body.cells()  # beside commas, 1.234 may be no fraction
    table, decimals = options.infer(cells, body.line_of)
    for given, name in zip(layout.names[:0:-1], names[:0:-1], strict=True):
        if given or not gaps_in(table[name]).all():
            break
        del table[name]  # only a separator at the end of each line made this column
    if layout.counts_line:
        last = list(table)[-1]
        table[last] = _class_names(table[last], *layout.counts_line)
    return table, decimals


def _has_number_with_comma(cells: list[str]) -> bool:
    return bool(decimal_marks([next((cell.strip() for cell in cells if "," in cell), "no comma")]))


def _unique_names(given: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for position, name in enumerate(given, 1):
        name = name or f"column_{position}"
        while name in names:
            name = f"{name}_{position}"
        names[name] = None
    return list(names)


def _class_names(labels: np.ndarray, line: int, counts_line: list[str]) -> np.ndarray:
    row_count, _, *classes = counts_line
    fix = f"correct the file, or pass skip_lines=[{line}] to ignore that line"
    if len(labels) != int(row_count):
        raise ValueError(f"line {line} promises {row_count} rows, but there are {len(labels)}; {fix}")
    known = np.isin(labels, [str(label) if labels.dtype == object else label for label in range(len(classes))])
    if not known.all():
        row = np.argmin(known)
        raise ValueError(f"data row {row + 1} has class {labels[row]}, which line {line} does not name; {fix}")
    return np.array(classes, object)[labels.astype(np.int64)]
