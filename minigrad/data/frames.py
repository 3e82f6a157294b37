"""One view of tables, pandas and Polars frames, lists and arrays. Neither library is imported."""

from collections.abc import Collection, Iterable, Mapping
from numbers import Number
from typing import Any

import numpy as np

from minigrad.autodiff.operands import unmasked

Table = dict[str, np.ndarray]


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


def to_table(data: Any, names: list[str] | None = None) -> Table:
    """Give the named columns, or all, of a dict or frame: each holds numbers, or text with "" for a gap."""
    key_of = column_keys(data)
    names = list(key_of) if names is None else names
    require_columns(key_of, names)
    table = {name: to_column(data[key_of[name]]) for name in names}
    shapes = {name: values.shape for name, values in table.items()}
    if len(set(shapes.values())) != 1 or any(len(shape) != 1 for shape in shapes.values()):
        raise ValueError(f"a table needs columns, all flat and equally long; got the shapes {shapes}")
    return table


def to_column(data: Any) -> np.ndarray:
    """Give an array of numbers with NaN for a gap or, failing that, of text with "" for a gap."""
    values = np.asarray(data := unmasked(data))
    if values.dtype.kind in "biufc":
        return values
    if hasattr(data, "isna"):
        gaps = np.asarray(data.isna())  # pandas' NA cannot be compared
    elif values.dtype.kind in "mM":
        gaps = np.isnat(values)
    else:
        values = np.asarray(data, object)  # as NumPy text, a NaN among words would become the word "nan"
        gaps = np.equal(values, np.array(None)) | (values != values)
    present = values[~gaps]
    if values.dtype == object and all(isinstance(value, Number | np.bool_) for value in present):
        column = np.full(values.shape, np.nan)
        column[~gaps] = present
    else:
        column = np.full(values.shape, "", object)
        column[~gaps] = [str(value) for value in present]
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
    if values.dtype == object:
        example = next(filter(None, values.flat), "")
        raise ValueError(f"{name} holds text, such as {example!r}; mg.data.Encoder turns text into numbers")
    return values
