"""One view of tables, pandas and Polars frames, lists and arrays. Neither library is imported."""

import itertools
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff.operands import unmasked
from minigrad.data.text import GAP, MOST_COLUMNS, aligned, counted, ends, printable

CELL_WIDTH = 20  # the most characters that a table shows of a name or a text
NOTEBOOK_WIDTH = 110


class Coded(NamedTuple):
    """A column as its distinct cells, and the position among them of each row's."""

    cells: list[Any]
    codes: np.ndarray


def coded(cells: list[Any]) -> Coded:
    code_of: dict[Any, int] = defaultdict(itertools.count().__next__)
    codes = np.fromiter(map(code_of.__getitem__, cells), np.int32, len(cells))
    return Coded(list(code_of), codes)


@dataclass
class Origin:
    """How a table was read from its file, and the means to read that again."""

    read: Callable[..., "Table"]
    decimal: str | None  # given by the user or the format
    decimals: dict[str, str]  # the decimal mark of each column, where the file shows it
    missing: list[str]
    text: list[str]

    @cached_property
    def read_and_written(self) -> tuple["Table", "Table"]:
        return self.read(), self.read(text=True)


class Table(dict[str, np.ndarray]):
    """The dict of columns that `read_table` returns. It knows its origin, which an `Encoder` follows."""

    def __init__(self, columns: Any = (), origin: Origin | None = None, rows: np.ndarray | None = None) -> None:
        super().__init__(columns)
        self.origin, self._rows = origin, rows

    def copy(self) -> "Table":
        return Table(self, self.origin, self._rows)

    def file_rows(self, rows: np.ndarray) -> np.ndarray:
        """The places of these rows among those that were read."""
        return rows if self._rows is None else self._rows.take(rows, mode="clip")

    def as_written(self, name: str) -> np.ndarray:
        """The column as its file spells it, unless it has been changed since."""
        values = to_column(self[name])
        if self.origin is None or name not in self.origin.read_and_written[0]:
            return values
        rows = self.file_rows(np.arange(len(values)))
        read, written = (table[name].take(rows, mode="clip") for table in self.origin.read_and_written)
        same = read.dtype == values.dtype and np.array_equal(read, values, equal_nan=read.dtype != object)
        return written if same else values

    def __repr__(self) -> str:
        """The size, the first and last rows, and as many of the first and last columns as fit in a line."""
        columns = [(printable(str(name), CELL_WIDTH), np.atleast_1d(values)) for name, values in self.items()]
        count = max((len(values) for _, values in columns), default=0)
        rows, width = ends(count, 3), shutil.get_terminal_size((NOTEBOOK_WIDTH, 0)).columns
        numbers = ["", *(GAP if row is None else str(row) for row in rows)]
        for each in range(MOST_COLUMNS, 0, -1):
            chosen = [(GAP, None) if place is None else columns[place] for place in ends(len(columns), each)]
            shown = [[name, *(_cell(values, row) for row in rows)] for name, values in chosen]
            text = aligned(list(zip(numbers, *shown, strict=True)))
            if len(text.partition("\n")[0]) <= width:
                break
        return f"Table of {counted(count, 'row')} and {counted(len(columns), 'column')}\n{text}".rstrip()


def _cell(values: np.ndarray | None, row: int | None) -> str:
    if values is None or row is None:
        return GAP
    value = values[row] if row < len(values) else ""
    return f"{value:.10g}" if isinstance(value, float) else printable(str(value), CELL_WIDTH)


def is_table(data: Any) -> bool:
    """Say whether `data` has named columns: a dict or a frame."""
    return isinstance(data, Mapping) or hasattr(data, "columns")


def as_names(names: Any) -> list[str]:
    """Accept one name where a list is expected."""
    is_many = isinstance(names, Iterable) and not isinstance(names, str)
    return [str(name) for name in (names if is_many else [names])]


def require_columns(present: Collection[str], names: Iterable[str]) -> None:
    for name in names:
        if name not in present:
            raise ValueError(f"there is no column {name!r}; the columns are {list(present)}")


def column_keys(data: Any) -> dict[str, Any]:
    """Map each column's name to its key, which in a dict or a pandas frame need not be text."""
    if not is_table(data):
        raise ValueError(f"expected a dict of columns, or a pandas or Polars frame; got {type(data).__name__}")
    keys = list(data if isinstance(data, Mapping) else data.columns)
    key_of = {str(key): key for key in keys}
    if len(key_of) < len(keys):
        raise ValueError(f"two columns have the same name: {keys}")
    return key_of


def to_table(data: Any, names: list[str] | None = None) -> dict[str, np.ndarray]:
    """Give the named columns, or all, of a dict or frame, each as `to_column` gives it."""
    key_of = column_keys(data)
    names = list(key_of) if names is None else names
    require_columns(key_of, names)
    table = {name: to_column(data[key_of[name]]) for name in names}
    shapes = {name: values.shape for name, values in table.items()}
    if len(set(shapes.values())) != 1 or any(len(shape) != 1 for shape in shapes.values()):
        raise ValueError(f"a table needs columns, all flat and equally long; got the shapes {shapes}")
    return table


def to_column(data: Any) -> np.ndarray:
    """Give an array of numbers or times with NaN or NaT for a gap or, failing that, of text with "" for a gap."""
    data = unmasked(data)
    is_text = isinstance(data, list) and data and isinstance(data[0], str)
    values = np.asarray(data, object if is_text else None)  # NumPy's text would pad every cell to the longest
    if values.dtype.kind in "biufcmM":
        return values
    if values.dtype != object:
        values = np.asarray(data, object)  # as NumPy text, a NaN among words would become the word "nan"
    types = set(map(type, values.flat))
    if types == {str}:
        return values
    if types in ({bool}, {int}) and (whole := np.array(values.tolist())).dtype != object:
        return whole
    if hasattr(data, "isna"):
        gaps = np.asarray(data.isna())
    else:  # pandas' NA is known by its text, as it cannot be compared
        found = [value is None or repr(value) == "<NA>" or value != value for value in values.flat]
        gaps = np.array(found, bool).reshape(values.shape)
    present = values[~gaps]
    if all(isinstance(value, Number | np.bool_) for value in present):
        column = np.full(values.shape, np.nan)
        column[~gaps] = present
    else:
        column = np.full(values.shape, "", object)
        column[~gaps] = list(map(str, present))
    return column


def gaps_in(column: np.ndarray) -> np.ndarray:
    return column == "" if column.dtype == object else np.isnan(column)


def to_array(data: Any, name: str = "the data") -> np.ndarray:
    """Give the numbers in a table, a pandas or Polars frame or Series, a list or an array.

    A table or frame gives the shape (rows, columns), in its own order of columns. Dtypes are kept, gaps
    become NaN, and a numeric array is not copied. Text is an error, in which `name` stands for `data`.

    >>> mg.data.to_array({"a": [1, 2], "b": [0.5, None]})
    array([[1. , 0.5],
           [2. , nan]])
    """
    if is_table(data):
        columns = [to_array(values, f"column {key!r} of {name}") for key, values in to_table(data).items()]
        return np.stack(columns, axis=1)
    values = to_column(data)
    if values.dtype.kind in "OmM":
        example = next(filter(None, map(str, values.flat)), "")
        raise ValueError(f"{name} holds text, such as {example!r}; mg.data.Encoder turns text into numbers")
    return values
