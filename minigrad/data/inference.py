"""Decide which of a file's columns are numbers, and under which decimal mark."""

import itertools
from collections.abc import Callable, Collection, Mapping

import numpy as np

from minigrad.data.cells import GAPS, are_codes, clean_all, decimal_marks, is_number, is_total, numeric_gaps, to_numbers
from minigrad.data.frames import Coded


class _CellError(Exception):
    """Holds a cell and what is wrong with it, until its line and column can be added."""


def infer_columns(
    columns: Mapping[str, np.ndarray | Coded],
    line_of: Callable[[int], int],
    missing: list[str],
    text: Collection[str],
    decimal: str | None,
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Give each column's values, and its decimal mark where the file shows one."""
    gaps, gap_numbers = GAPS.union(missing), numeric_gaps(missing)
    table = {name: column for name, column in columns.items() if not isinstance(column, Coded)}
    spelled, marks = {}, {name: ["."] for name in table}
    for name, column in columns.items():
        if isinstance(column, Coded) and name in text:
            table[name] = np.array(clean_all(column.cells), object)[column.codes]
        elif isinstance(column, Coded):
            spelled[name] = Coded(clean_all(column.cells, gaps), column.codes)
            marks[name] = decimal_marks(spelled[name].cells)
    shown = {fitting[0] for fitting in marks.values() if len(fitting) == 1}
    usual = decimal or (min(shown) if len(shown) == 1 else None)
    decimals = {name: fitting[0] if len(fitting) == 1 else usual for name, fitting in marks.items()}
    for name, (cells, codes) in spelled.items():
        try:
            if not marks[name]:
                _check_text(cells, codes)
            if not marks[name] or are_codes(cells):
                table[name] = np.array(cells, object)[codes]
                continue
            if len(marks[name]) > 1 and not decimal:
                decimals[name] = _doubtful_mark(cells, shown) or usual
            table[name] = to_numbers(cells, decimals[name] or ".")[codes]
        except _CellError as error:
            cell, problem = error.args
            line = line_of(int(np.argmax(codes == cells.index(cell))))
            advice = f"{problem.format(line=line)}, or text=[{name!r}] to keep the column as text"
            raise ValueError(f"line {line}, column {name!r}: {cell[:60]!r} {advice}") from None
    for values in table.values():
        if len(gap_numbers) and values.dtype != object:
            values[np.isin(values, gap_numbers)] = np.nan
    return {name: table[name] for name in columns}, {name: mark for name, mark in decimals.items() if mark}


def _doubtful_mark(cells: list[str], shown: set[str]) -> str | None:
    """Settle numbers like 1,234 by the marks that other columns show."""
    doubtful = next((cell for cell in cells if "," in cell or "." in cell), None)
    if not doubtful:
        return None
    # Files do mix the two marks, so a point is never taken for thousands on other columns' evidence.
    candidates = shown if "," in doubtful else shown | {"."}
    if len(candidates) != 1:
        raise _CellError(doubtful, "may hold decimals or thousands; pass decimal=',' or decimal='.'")
    return min(candidates)


def _check_text(cells: list[str], codes: np.ndarray) -> None:
    """Refuse a text column that looks like numbers with a few faults, or that ends in a row of totals."""
    last = cells[codes[-1]]
    if is_total(last) and codes[-1] not in codes[:-1]:
        raise _CellError(last, "seems to start a row of totals; pass skip_lines=[{line}] to leave it out")

    most_words = max(2, len(codes) // 20)
    all_words = (index for index, cell in enumerate(cells) if cell and not is_number(cell))
    words = list(itertools.islice(all_words, most_words + 1))
    if not words:
        odd = next(cell for cell in cells if "." not in decimal_marks([cell]))
        raise _CellError(odd, "has another decimal mark than other cells; correct it or pass skip_lines=[{line}]")
    if len(words) > most_words or not (numbers := [index for index, cell in enumerate(cells) if is_number(cell)]):
        return
    counts = np.bincount(codes, minlength=len(cells))
    number_count, word_count = counts[numbers].sum(), counts[words].sum()
    rare_words = word_count < number_count and word_count <= max(2, number_count / 20)
    words_for_gaps = len(words) <= 2 and len(numbers) > 20
    if rare_words or words_for_gaps:
        fix = "pass missing=[...] if it marks a gap, skip_lines=[{line}] to leave the row out"
        raise _CellError(cells[words[0]], f"is not a number; {fix}")
