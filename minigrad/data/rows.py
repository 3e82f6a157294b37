"""Choosing rows: for training and testing, and without gaps."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from minigrad.data.frames import Table, as_names, gaps_in, to_column, to_table


def split(
    *data: Any, test_size: float = 0.2, seed: int = 0, stratify: Any = None, shuffle: bool = True
) -> tuple[Any, ...]:
    """Split the rows of tables, frames or arrays alike, into a training and a test part of each.

    `test_size` is a fraction, or a whole number of rows. `stratify`, a column's name or one label a row,
    keeps each class's share in both parts. With `shuffle=False` the last rows are the test part.

    >>> x, y = np.arange(10), np.arange(10) % 2
    >>> x_train, x_test, y_train, y_test = mg.data.split(x, y, stratify=y)
    >>> len(x_train), sorted(y_test.tolist())
    (8, [0, 1])
    """
    if not data or any(np.isscalar(part) for part in data):
        raise ValueError("split takes tables or arrays, then options by name, as in split(x, y, test_size=0.2)")
    lengths = [_row_count(part) for part in data]
    if len(set(lengths)) > 1:
        raise ValueError(f"everything to split must have the same number of rows; got {lengths}")
    count = lengths[0]
    is_fraction = 0 < test_size < 1
    test_count = max(1, round(test_size * count)) if is_fraction else test_size
    if not (isinstance(test_count, int | np.integer) and 0 < test_count < count):
        raise ValueError(f"test_size={test_size} does not split {count} rows into two parts")

    order = np.random.default_rng(seed).permutation(count) if shuffle else np.arange(count)
    if stratify is None:
        in_test = np.arange(count) >= count - test_count
    else:
        labels = to_table(data[0], [stratify])[stratify] if isinstance(stratify, str) else to_column(stratify)
        if labels.shape != (count,):
            raise ValueError(f"stratify needs one label for each of {count} rows; got the shape {labels.shape}")
        in_test = _last_of_each_class(labels[order], int(test_count))
    return tuple(_take(part, rows) for part in data for rows in (order[~in_test], order[in_test]))


def _last_of_each_class(labels: np.ndarray, test_count: int) -> np.ndarray:
    """Mark `test_count` rows, in proportion to the classes, and leave each class a row to train on."""
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if test_count > len(labels) - len(sizes):
        raise ValueError(f"stratify has {len(sizes)} classes, too many to keep a training row of each")
    by_class = np.argsort(classes, kind="stable")
    from_end = np.empty(len(labels))
    from_end[by_class] = np.repeat(np.cumsum(sizes), sizes) - np.arange(len(labels))
    # The k-th last row of a class of n is due when the test share reaches (k - 1/2) / n.
    due = np.where(from_end == sizes[classes], np.inf, (from_end - 0.5) / sizes[classes])
    in_test = np.zeros(len(labels), bool)
    in_test[np.argsort(due, kind="stable")[:test_count]] = True
    return in_test


def drop_missing(table: Any, columns: str | Iterable[str] | None = None) -> Any:
    """Return the table or frame without the rows that have a gap in `columns`, or in any column.

    >>> mg.data.drop_missing({"mpg": [18, np.nan, 15], "name": ["ford", "saab", ""]}, "mpg")["mpg"]
    array([18., 15.])
    """
    checked = to_table(table, None if columns is None else as_names(columns))
    has_gap = np.any([gaps_in(values) for values in checked.values()], axis=0)
    return _take(table, np.flatnonzero(~has_gap))


def _row_count(data: Any) -> int:
    return len(next(iter(to_table(data).values()))) if isinstance(data, Mapping) else len(data)


def _take(data: Any, rows: np.ndarray) -> Any:
    if isinstance(data, Mapping):
        columns = {name: values[rows] for name, values in zip(data, to_table(data).values(), strict=True)}
        return Table(columns, data.origin, data.file_rows(rows)) if isinstance(data, Table) else columns
    if isinstance(data, list | tuple | range):
        return to_column(data)[rows]
    return data.iloc[rows] if hasattr(data, "iloc") else data[rows]
