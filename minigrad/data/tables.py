"""`read_table`: from a user's file to a dict of columns."""

import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

import numpy as np

from minigrad.data.cells import GAPS
from minigrad.data.columns import Block, build_table
from minigrad.data.delimited import row_blocks, split_rows
from minigrad.data.downloads import local_file
from minigrad.data.frames import Table, as_names, gaps_in
from minigrad.data.layout import SAMPLE_ROWS, find_layout, find_separator
from minigrad.data.records import record_blocks
from minigrad.data.sources import read_text


def read_table(
    path_or_url: str | os.PathLike[str],
    *,
    separator: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    missing: str | Iterable[str | float] = (),
    text: str | Iterable[str] = (),
    skip_lines: Collection[int] = (),
    encoding: str | None = None,
) -> Table:
    """Read CSV, TSV, space-aligned text, JSON records or JSON Lines, of up to 1 GB.

    Returns a dict from column name to an array of shape (rows,): float64 with NaN for a gap where every
    cell is a number, otherwise `str` objects with "" for a gap. Unnamed columns are `column_1`, ...
    A URL is downloaded once and cached. The options are only needed where an error asks for them:

    - `separator`: the character between fields; " " is any run of spaces and tabs.
    - `header`: whether the first row holds the column names.
    - `decimal`: "." or ",", for numbers like 1,234 that can be read either way.
    - `missing`: more cells that mean a gap, beside the empty cell, NA, ?, null and their like.
    - `text`: columns to keep as written, such as postal codes.
    - `skip_lines`: numbers of lines to leave out, counted from 1.
    - `encoding`: the file's encoding, where it should not be detected.

    >>> path = getfixture("tmp_path") / "cars.csv"
    >>> _ = path.write_text("name;mpg\\nvolvo;19,5\\nsaab;NA\\n")
    >>> mg.data.read_table(path)
    {'name': array(['volvo', 'saab'], dtype=object), 'mpg': array([19.5,  nan])}
    """
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise ValueError(f"separator must be one character, and no quote or line end; got {separator!r}")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ','; got {decimal!r}")
    source = os.fspath(path_or_url)
    build = partial(build_table, gaps=GAPS.union(as_names(missing)), text=as_names(text), decimal=decimal)
    try:
        with local_file(source) as path:
            content = _without_lines(read_text(path, encoding), skip_lines)
            if "\0" in content[:8]:
                raise ValueError("this is not plain text; unpack it, export it as CSV, or pass encoding=")
            if re.match(r"\s*<(!doctype|html|\?xml)", content, re.IGNORECASE):
                raise ValueError("this is a web page or XML, not a table; use the link to the raw file")
            is_json = source.lower().endswith((".json", ".jsonl")) or re.match(r"\s*(\{|\[\s*[\[\]{])", content)
            if is_json and separator is None:
                return build(lambda: record_blocks(content))
            return _read_delimited(content, build, separator, header)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def _without_lines(content: str, numbers: Collection[int]) -> str:
    """Blank the lines, so that the others keep their numbers."""
    if not numbers:
        return content
    lines = content.split("\n")
    for number in numbers:
        if not 1 <= number <= len(lines):
            raise ValueError(f"skip_lines has {number}, but the lines run from 1 to {len(lines)}")
        lines[number - 1] = ""
    return "\n".join(lines)


def _read_delimited(content: str, build: Callable[..., Table], separator: str | None, header: bool | None) -> Table:
    separator = separator or find_separator(content)
    sample = list(itertools.islice(split_rows(content, separator), SAMPLE_ROWS))
    if not sample:
        raise ValueError("the file is empty")
    layout = find_layout(sample, header)
    names = _unique_names(layout.names)

    def blocks() -> Iterator[Block]:
        rows = itertools.islice(split_rows(content, separator), layout.rows_above, None)
        return row_blocks(rows, names, separator)

    table = build(blocks)
    for given, name in zip(layout.names[:0:-1], names[:0:-1], strict=True):
        if given or not gaps_in(table[name]).all():
            break
        del table[name]  # only a separator at the end of each line made this column
    if layout.counts_line:
        last = list(table)[-1]
        table[last] = _class_names(table[last], *layout.counts_line)
    return table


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
    known = np.isin(labels, range(len(classes)))
    if not known.all():
        row = np.argmin(known)
        raise ValueError(f"data row {row + 1} has class {labels[row]}, which line {line} does not name; {fix}")
    return np.array(classes, object)[labels.astype(np.int64)]
