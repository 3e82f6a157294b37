"""From blocks of cells to typed columns, whichever format the cells came from."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from minigrad.data.cells import NUMBER, clean, is_number, to_number
from minigrad.data.frames import Table, require_columns

# The line on which each row starts, and the cells of those rows by column.
Block = tuple[list[int], dict[str, Sequence[str]]]
BLOCK_ROWS = 500  # few enough for the cells to stay in the processor's cache
EXACT_INTEGERS = 2**53


class Column:
    """A growing column: floats while every cell is a plain number, otherwise codes for its distinct cells."""

    def __init__(self, gaps: frozenset[str], spelled: bool) -> None:
        self.nan_for = dict.fromkeys(gaps, "nan")
        self.spelled = spelled
        self.numbers = array("d")
        self.codes = array("i")
        self.code_of: dict[str, int] = defaultdict(itertools.count().__next__)

    def extend(self, cells: Sequence[str]) -> None:
        if not self.spelled:
            try:
                self.numbers.frombytes(self._plain_numbers(cells).tobytes())
            except ValueError:
                self.spelled = True
        if self.spelled:
            self.codes.fromlist(list(map(self.code_of.__getitem__, cells)))

    def _plain_numbers(self, cells: Sequence[str]) -> np.ndarray:
        try:
            numbers = np.array(cells, np.float64)
        except ValueError:
            numbers = np.array(list(map(self.nan_for.get, cells, cells)), np.float64)
        # Python reads the label 2024_01 as a number, and rounds long identifiers.
        if "_" in "".join(cells) or (np.abs(numbers) >= EXACT_INTEGERS).any():
            raise ValueError("not plain numbers")
        return numbers


def build_table(
    blocks: Callable[[], Iterable[Block]], gaps: frozenset[str], text: Collection[str], decimal: str | None
) -> Table:
    """Read the blocks, and again where a column that began as plain numbers needs its spelling after all."""
    lines, columns = _gather(blocks(), gaps, text)
    require_columns(columns, text)
    spelled = [name for name, column in columns.items() if column.spelled]
    marks = {name: _decimal_marks(columns[name], gaps) for name in spelled if name not in text}
    if decimal == "," or [","] in marks.values():
        spelled = list(columns)  # beside decimal commas, 1.234 is no longer a plain number
    if any(columns[name].numbers for name in spelled):
        lines, columns = _gather(blocks(), gaps, spelled)
        marks = {name: _decimal_marks(columns[name], gaps) for name in spelled if name not in text}

    table = {name: np.asarray(column.numbers) for name, column in columns.items()}
    certain = {fitting[0] for fitting in marks.values() if len(fitting) == 1}
    if any((np.abs(np.modf(numbers)[0]) > 0).any() for numbers in table.values()):
        certain.add(".")
    for name in spelled:
        cells = [clean(cell) for cell in columns[name].code_of]
        codes = np.asarray(columns[name].codes)
        if name in text:
            table[name] = np.array(cells, object)[codes]
            continue
        cells = ["" if cell in gaps else cell for cell in cells]
        try:
            table[name] = _convert(cells, codes, marks[name], decimal, certain)[codes]
        except _CellError as error:
            cell, problem = error.args
            line = lines[np.argmax(codes == cells.index(cell))]
            advice = f"{problem.format(line=line)}, or text=[{name!r}] to keep the column as text"
            raise ValueError(f"line {line}, column {name!r}: {cell[:60]!r} {advice}") from None

    numeric_gaps = [to_number(gap, ".") for gap in gaps if NUMBER["."].fullmatch(gap) and "," not in gap]
    for values in table.values():
        if values.dtype == np.float64:
            values[np.isin(values, numeric_gaps)] = np.nan
    return table


class _CellError(Exception):
    """Holds a cell and what is wrong with it, until its line and column can be added."""


def _gather(blocks: Iterable[Block], gaps: frozenset[str], spelled: Collection[str]) -> tuple[array, dict[str, Column]]:
    lines = array("i")
    columns: dict[str, Column] = {}
    spelled = set(spelled)
    for block_lines, block in blocks:
        for name, cells in block.items():
            if name not in columns:
                columns[name] = Column(gaps, name in spelled)
                columns[name].extend([""] * len(lines))
            columns[name].extend(cells)
        lines.fromlist(block_lines)
    if not columns:
        raise ValueError("the file has no rows of data")
    return lines, columns


def _decimal_marks(column: Column, gaps: frozenset[str]) -> list[str]:
    """The decimal marks under which every cell of the column is a number or a gap."""
    return [
        mark
        for mark, pattern in NUMBER.items()
        if all(cell in gaps or pattern.fullmatch(cell) for cell in map(clean, column.code_of))
    ]


def _convert(
    cells: list[str], codes: np.ndarray, marks: list[str], decimal: str | None, file_marks: set[str]
) -> np.ndarray:
    """Give the value of each distinct cell. `file_marks` are the decimal marks seen elsewhere in the file."""
    if not marks:
        _check_text(cells, codes)
        return np.array(cells, object)
    doubtful = next((cell for cell in cells if "," in cell or "." in cell), None)
    if len(marks) == 1 or not doubtful:
        decimal = marks[0]
    elif decimal is None:
        # Files do mix the two marks, so a point is never taken for thousands on other columns' evidence.
        candidates = file_marks if "," in doubtful else file_marks | {"."}
        if len(candidates) != 1:
            raise _CellError(doubtful, "may hold decimals or thousands; pass decimal=',' or decimal='.'")
        (decimal,) = candidates
    numbers = np.array([to_number(cell, decimal) if cell else np.nan for cell in cells])
    large = np.flatnonzero(np.abs(numbers) >= EXACT_INTEGERS)
    if any(cells[index].lstrip("+-").isdecimal() for index in large):
        return np.array(cells, object)  # identifiers, whose last digits float64 would lose
    return numbers


def _check_text(cells: list[str], codes: np.ndarray) -> None:
    """Refuse a text column that looks like numbers with a few faults, or that ends in a row of totals."""
    counts = np.bincount(codes)
    last = cells[codes[-1]]
    if counts[codes[-1]] == 1 and last.lower().rstrip(":") in ("total", "totals", "grand total", "sum"):
        raise _CellError(last, "seems to start a row of totals; pass skip_lines=[{line}] to leave it out")

    numbers = [index for index, cell in enumerate(cells) if is_number(cell)]
    words = [index for index, cell in enumerate(cells) if cell and not is_number(cell)]
    if not words:
        odd = next(cell for cell in cells if cell and not NUMBER["."].fullmatch(cell))
        raise _CellError(odd, "has another decimal mark than other cells; correct it or pass skip_lines=[{line}]")
    number_count, word_count = counts[numbers].sum(), counts[words].sum()
    rare_words = word_count < number_count and word_count <= max(2, number_count / 20)
    words_for_gaps = len(words) <= 2 and len(numbers) > 20
    if rare_words or words_for_gaps:
        fix = "pass missing=[...] if it marks a gap, skip_lines=[{line}] to leave the row out"
        raise _CellError(cells[words[0]], f"is not a number; {fix}")
