"""Find a delimited file's separator, title and header from its first rows."""

import contextlib
import itertools
import re
from collections import Counter
from typing import NamedTuple

from minigrad.data.cells import GAPS, clean_all, is_number, is_word
from minigrad.data.delimited import Row, first_rows

SEPARATORS = "\t;|,"  # in order of preference: a comma is the likeliest to be part of a cell
SAMPLE_BYTES = 1_000_000
_COMMENTS = re.compile(rb"\A(?:\s*#.*\n)+")


class Layout(NamedTuple):
    names: list[str]  # empty where the file gives none
    rows_above: int  # title and header rows
    counts_line: Row | None = None


def find_separator(text: bytes) -> str:
    """Choose the separator that gives the most even rows, and then the most numbers."""
    text = _COMMENTS.sub(b"", text[:SAMPLE_BYTES]) or text
    samples: dict[str, list[list[str]]] = {separator: [] for separator in SEPARATORS + " "}
    present = [separator for separator in samples if separator.encode() in text]
    if len(present) == 1 and present[0] not in " \t" and present[0].encode() in text.partition(b"\n")[0]:
        return present[0]
    for separator in {*present, " "}:
        with contextlib.suppress(ValueError):  # quotes seem misplaced under a wrong separator
            for _, fields in first_rows(text, separator):
                samples[separator].append(fields)
    row_count = max(map(len, samples.values()))
    scores = {separator: _score(sample) for separator, sample in samples.items()}
    best = max(SEPARATORS, key=scores.__getitem__)
    even_rows, _ = scores[best]
    spaced_rows, spaced_numbers = scores[" "]

    # Spaces also occur inside cells, so they need more evidence than the others.
    if 2 * even_rows < row_count and spaced_rows > even_rows:
        return " " if spaced_numbers or spaced_rows == row_count else best
    with_commas = (field for fields in samples[" "] for field in fields if "," in field)
    if best == "," and spaced_rows > even_rows and all(map(is_number, with_commas)):
        return " "
    unsplit = (any(map(_starts_with_two_numbers, fields)) for fields in samples[best])
    return " " if best in "\t," and spaced_rows >= even_rows and 2 * sum(unsplit) > row_count else best


def comment_lines(text: bytes, separator: str) -> list[int]:
    """The lines at the top that start with #, but for those that are the table's header or rows."""
    if not (match := _COMMENTS.match(text)):
        return []
    below = [fields for _, fields in first_rows(b"\n" * match[0].count(b"\n") + text[match.end() :], separator)]
    has_numbers = [any(map(is_number, clean_all(fields))) for fields in below]
    header_follows = any(has_numbers) and not has_numbers[0]

    def is_comment(line: str) -> bool:
        fields = line.split(None if separator == " " else separator)
        is_prose = line.startswith("# ") and (separator == " " or separator + " " in line)
        return header_follows or is_prose or len(fields) != _usual_width(below)

    lines = match[0].decode().split("\n")[:-1]
    return [number for number, line in enumerate(lines, 1) if below and is_comment(line.strip())]


def _score(sample: list[list[str]]) -> tuple[int, float]:
    width = _usual_width(sample)
    if width < 2:
        return 0, 0.0
    even = [fields for fields in sample if len(fields) == width]
    some = even[:: 1 + len(even) // 10]
    numbers = sum(is_number(field.strip()) for fields in some for field in fields)
    return len(even), numbers / (width * len(some))


def _starts_with_two_numbers(field: str) -> bool:
    words = field.split(maxsplit=2)[:2]
    return len(words) == 2 and all(map(is_number, words))


def _usual_width(sample: list[list[str]]) -> int:
    """The commonest number of fields. Short rows count for less, as they are often titles and notes."""
    counts = Counter(map(len, sample))
    return max(counts, key=lambda width: counts[width] * min(width, 3), default=0)


def _extent(fields: list[str]) -> int:
    """The number of fields up to the last that is not empty."""
    if fields and fields[-1]:
        return len(fields)
    return max((index + 1 for index, field in enumerate(fields) if field), default=0)


def find_layout(rows: list[Row], header: bool | None) -> Layout:
    """Work out the column names and where the data starts, from the first rows."""
    sample = [clean_all(fields) for _, fields in rows]
    width = _usual_width(sample)
    extent = max(_extent(fields) for fields in sample if len(fields) == width)
    first, body = sample[0], sample[1:]
    if header is False:
        return Layout([""] * len(first), 0)
    if _has_row_numbers(first, body):
        return Layout(["", *first], 1)

    start = 0
    if header is None:
        fitting = (index for index, fields in enumerate(sample) if not _is_title(fields, width, extent))
        start = next(fitting, 0)
        for index, fields in enumerate(sample[: start + 1]):
            if _is_counts_line(counts := fields[: _extent(fields)], extent):
                return Layout([""] * width, index + 1, (rows[index][0], counts))
    title, first, body = sample[:start], sample[start], sample[start + 1 :]
    if header is None:
        header = _is_header(rows[start][0], first, body)
    # What stands above is surely a title only if a header follows it. Otherwise it may be a faulty row.
    has_numbers = title and any(is_number(field) for fields in body for field in fields)
    for (line, _), fields in zip(rows, title, strict=False):
        if not (fields[0].startswith("#") or (header and (has_numbers or _extent(fields) == 1))):
            raise ValueError(
                f"line {line} does not fit the {width} fields of the rows below; correct it, or pass "
                f"skip_lines=[{line}] if it is a title, or separator= if the rows are split wrongly"
            )
    if not header:
        return Layout([""] * width, start)
    return Layout(first[: max(_extent(first), extent)], start + 1)


def _is_title(fields: list[str], width: int, extent: int) -> bool:
    if len(fields) < extent or _extent(fields) > width:
        return True
    return 2 * _extent(fields) <= extent and not is_number(fields[0])  # padded, as spreadsheets save titles


def _has_row_numbers(first: list[str], body: list[list[str]]) -> bool:
    """R writes no name above its column of row numbers."""
    numbered = all(
        len(fields) == len(first) + 1 and fields[0] == str(number) and fields[-1]
        for number, fields in enumerate(body, 1)
    )
    return numbered and len(body) > 1 and len(first) > 1 and all(map(is_word, first))


def _is_counts_line(fields: list[str], width: int) -> bool:
    """TensorFlow's and scikit-learn's data files open with: rows, features, then the name of each class."""
    has_counts = len(fields) > 3 and fields[0].isdecimal() and fields[1] == str(width - 1)
    return has_counts and all(map(is_word, fields[2:]))


def _is_header(line: int, first: list[str], body: list[list[str]]) -> bool:
    """A header has words above columns of numbers or, where all is text, words that do not recur below."""
    if not body:
        return not any(map(is_number, first))
    columns = list(zip(first, itertools.zip_longest(*body, fillvalue=""), strict=False))
    words = any(is_word(cell) and sum(map(is_number, below)) > sum(map(is_word, below)) for cell, below in columns)
    numbers = sum(map(is_number, first))
    recurring = sum(cell in below for cell, below in columns if cell not in GAPS)
    if not numbers and (words or not recurring):
        return True
    numbers_as_names = _counts_up(first) and not _counts_up(body[0])
    if not words and not numbers_as_names and (numbers or 2 * recurring >= len(first)):
        return False
    raise ValueError(
        f"line {line} may be column names or a row of data ({', '.join(first)[:80]}); pass header=True or header=False"
    )


def _counts_up(fields: list[str]) -> bool:
    """Say whether the row's numbers run like the column names 0, 1, 2 or 2019, 2020."""
    numbers = [field for field in fields if is_number(field)]
    if len(numbers) < 2 or not all(number.isdecimal() and len(number) <= 4 for number in numbers):
        return False
    values = [int(number) for number in numbers]
    if values == list(range(len(values))):
        return len(values) > 2
    return values == sorted(set(values)) and values[0] >= 1900 and values[-1] <= 2100
