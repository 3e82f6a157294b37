"""`Encoder`: from tables to the arrays that a model trains on."""

import itertools
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np

from minigrad.data import cells, learning
from minigrad.data.columns import UNSEEN, Column, are_names, describe, label
from minigrad.data.frames import Table, as_names, column_keys, gaps_in, require_columns, to_array, to_table
from minigrad.data.text import counted

Names = str | Iterable[str]


class Encoder:
    """Learn from a training table how to turn any table with those columns into `x` and `y`.

    `target` is the column to predict, or a list of numeric ones. `features` are the input columns: unless given, all
    others but those in `exclude`. A number or a truth value stays one column, with its gaps filled by the training
    median. A date becomes features of time. Text becomes one 0/1 column for each training category; a gap is all
    zeros, and so is a new category, with a warning. Columns in `categorical` are categories whatever they hold.

    `day_first` settles dates like 01/02/2024. `drop_useless` leaves out identifiers, and empty or constant columns.
    `max_categories` keeps only that many of a feature's categories, the commonest. `mark_gaps` adds a 0/1 input to each
    number, truth value or date that has gaps in training.
    After `fit`, `columns` and `target_columns` describe what was done with each column.

    >>> table = {"mass": [3.0, np.nan, 5.0], "sex": ["f", "m", "f"], "kind": ["gull", "auk", "gull"]}
    >>> encoder = mg.data.Encoder(target="kind").fit(table)
    >>> x, y = encoder.transform(table)
    >>> encoder.feature_names, x[1].tolist()
    (['mass', 'sex=f', 'sex=m'], [4.0, 0.0, 1.0])
    >>> encoder.class_names, y.tolist(), encoder.decode(y).tolist()
    (['auk', 'gull'], [1, 0, 1], ['gull', 'auk', 'gull'])
    """

    def __init__(
        self,
        target: Names = (),
        features: Names | None = None,
        *,
        categorical: Names = (),
        exclude: Names = (),
        day_first: bool | None = None,
        drop_useless: bool = False,
        max_categories: int | None = None,
        mark_gaps: bool = False,
    ) -> None:
        self.targets = as_names(target)
        self.features = None if features is None else as_names(features)
        self.categorical, self.exclude = as_names(categorical), as_names(exclude)
        self.day_first, self.drop_useless, self.max_categories = day_first, drop_useless, max_categories
        self.mark_gaps = mark_gaps
        self.columns: list[Column] = []
        self.target_columns: list[Column] = []
        chosen = self.targets + (self.features or [])
        if len(set(chosen)) < len(chosen) or set(self.targets) & set(self.exclude):
            raise ValueError(f"a column can be a target, a feature or excluded only once; got {chosen + self.exclude}")
        if max_categories is not None and max_categories < 1:
            raise ValueError(f"max_categories must be at least 1; got {max_categories}")

    def __repr__(self) -> str:
        if not self.columns:
            return f"Encoder(target={self.targets}), not fitted"
        sizes = f"{counted(len(self.columns), 'column')} to {counted(self.columns[-1].inputs.stop, 'input')}"
        targets = f"\nTo predict:\n{describe(self.target_columns)}" if self.target_columns else ""
        return f"Encoder from {sizes}:\n{describe(self.columns)}{targets}"

    def fit(self, table: Any) -> Self:
        """Learn each column's kind, median or categories from the training rows, and return the encoder."""
        table = as_table(table)
        keys = column_keys(table)
        present = list(keys)
        targets, categorical = find_names(present, self.targets), find_names(present, self.categorical)
        exclude = find_names(present, self.exclude)
        names = present if self.features is None else find_names(present, self.features)
        origin = table.origin if isinstance(table, Table) else None
        table = Table({name: table[key] for name, key in keys.items()}, origin)
        if len({len(table[name]) for name in names + targets}) > 1:
            raise ValueError("a table needs columns that are equally long")
        columns = [
            Column(name, "left out", "is excluded")
            if name in exclude
            else self._learn_feature(table, name, name in categorical, present)
            for name in names
            if name not in targets
        ]
        if all(column.kind == "left out" for column in columns):
            reasons = "".join(f"; {column.name!r} {column.note}" for column in columns[:5])
            advice = "; pass features=[...] to use a column anyway" if self.drop_useless else ""
            raise ValueError(f"there is no column left to be a feature{reasons}{advice}")
        target_columns = [self._learn_target(table, name, name in categorical) for name in targets]
        if len(targets) > 1 and any(column.categories for column in target_columns):
            raise ValueError(f"several targets must all be numeric; got {targets}")
        self.columns, self.targets, self.target_columns = _end_to_end(columns), targets, target_columns
        return self

    def _learn(self, table: Any, name: str, categorical: bool) -> tuple[Column, np.ndarray]:
        values = to_table({name: table[name]})[name]
        column = Column(name, "", date_order={None: "", True: "day", False: "month"}[self.day_first])
        if origin := table.origin:
            column = replace(column, missing=sorted(set(origin.missing)), as_text=name in origin.text)
            column = replace(column, decimal=origin.decimals.get(name, ""))
        # Among a frame's declared categories, NA may be Namibia.
        dtype = str(getattr(table[name], "dtype", ""))
        if dtype.lower().startswith(("categor", "enum")) or (categorical and not origin):
            categorical, column = True, replace(column, as_text=True)
        return learning.learn(column, values, categorical), values

    def _learn_feature(self, table: Any, name: str, categorical: bool, present: list[str]) -> Column:
        column, values = self._learn(table, name, categorical)
        if column.kind == "left out":
            if not self.drop_useless:
                raise ValueError(f"column {name!r} {column.note}; leave it out with exclude=[{name!r}]")
            return column
        if not categorical and self.features is None:  # a column that the user has chosen is always kept
            if learning.is_index(column, values, present):
                return Column(name, "left out", "is an unnamed index of the rows")
            if self.drop_useless and (reason := learning.why_useless(column, values)):
                return Column(name, "left out", reason)
        if self.max_categories and len(column.categories) > self.max_categories:
            return learning.commonest_categories(column, values, self.max_categories)
        if not categorical:
            _check_categories(column, values, f"leave it out with exclude=[{name!r}]")
        if self.mark_gaps and not column.categories and np.isnan(column.read(values)).any():
            return replace(column, marks_gaps=True, note=f"{column.note}; gaps are marked")
        return column

    def _learn_target(self, table: Any, name: str, categorical: bool) -> Column:
        column, values = self._learn(table, name, categorical)
        is_label = values.dtype == object and column.unit.isalpha() and len(set(values)) <= 20  # like "2 stars"
        if (column.kind == "truth" or is_label) and len(self.targets) == 1:
            column, values = self._learn(table, name, categorical=True)
        if column.kind in ("left out", "date"):
            raise ValueError(f"the target {name!r} {'holds dates' if column.kind == 'date' else column.note}")
        if not categorical:
            _check_categories(column, values, "choose another target")
            keys = list(map(cells.fold, column.categories))
            if len(set(keys)) < len(keys):
                alike = [category for category, key in zip(column.categories, keys, strict=True) if keys.count(key) > 1]
                fix = f"spell them alike, or pass categorical=[{name!r}] if they differ"
                raise ValueError(f"the classes {alike} of {name!r} may be the same; {fix}")
        return replace(column, offset=0.0, note=column.note if column.categories else "a number")

    @property
    def feature_columns(self) -> list[Column]:
        """The `columns` that are not left out."""
        if not self.columns:
            raise ValueError("the encoder is not fitted; call encoder.fit(training_table) first")
        return [column for column in self.columns if column.kind != "left out"]

    @property
    def feature_names(self) -> list[str]:
        """The name of each column of `x`."""
        return [name for column in self.feature_columns for name in column.feature_names]

    @property
    def class_names(self) -> list[str] | None:
        """The name of each class, or None if the target is no category."""
        return next((list(column.categories) for column in self.target_columns if column.categories), None)

    def rows(self, table: Any, **options: Any) -> Any:
        """Give new rows as a table or frame. A path is read as in training, with any `options` of `read_table`."""
        options = {"missing": self.feature_columns[0].missing, "keep_empty_rows": True} | options
        try:
            return as_table(table, **options)
        except ValueError:  # the file alone leaves a doubt about its cells, which the training table may settle
            written = as_table(table, **options | {"text": True})
            known = {category for column in self.columns + self.target_columns for category in column.categories}
            if any(cells.is_total(values[-1]) and values[-1] not in known for values in written.values()):
                raise
            return written

    def inputs(self, table: Any) -> np.ndarray:
        """Give `x`: float32, of shape (rows, len(feature_names)). `table` may also be a path, or records."""
        return self.encode(self.read(table))

    def read(self, table: Any, columns: Iterable[Column] | None = None) -> dict[str, np.ndarray]:
        """Give each of `columns`, by default the features, as `Column.read` does: before gaps are filled."""
        columns = self.feature_columns if columns is None else list(columns)
        found = {}
        for column, values in zip(columns, _values(self.rows(table), columns), strict=True):
            found[column.name] = numbers = column.read(values)
            warns_of_new = column.categories and not column.has_others and column.name not in self.targets
            if warns_of_new and (numbers == UNSEEN).any():
                example = label(values[np.argmax(numbers == UNSEEN)])
                message = f"column {column.name!r} has categories not seen in training, such as {example!r}"
                warnings.warn(f"{message}; they are encoded as all zeros", stacklevel=3)
        return found

    def encode(self, numbers: Mapping[str, np.ndarray]) -> np.ndarray:
        """Give `x` for what `read` gave."""
        used = self.feature_columns
        x = np.zeros((len(numbers[used[0].name]), used[-1].inputs.stop), np.float32)
        for column in used:
            column.encode(numbers[column.name], x[:, column.inputs])
        return x

    def transform(self, table: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """Give `x` and `y`. `y` is None if the table has no target column.

        Classes give int64 labels of shape (rows,). Numbers give float32, (rows,) or (rows, targets).
        """
        table = as_table(table, missing=self.feature_columns[0].missing)
        x = self.inputs(table)
        features = {column.name for column in self.columns}
        others = {cells.fold(name) for name in column_keys(table) if name not in features}
        if others.isdisjoint(map(cells.fold, self.targets)):
            return x, None
        targets = list(map(_target, self.target_columns, _values(table, self.target_columns)))
        return x, targets[0] if len(targets) == 1 else np.stack(targets, axis=1)

    def decode(self, predictions: Any) -> np.ndarray:
        """Give the classes, as the training table had them, for labels (rows,) or for scores (rows, classes).

        With two classes, one logit a row will do.
        """
        if (names := self.class_names) is None:
            raise ValueError("the encoder has no classes; fit it on a text target or one listed in categorical=")
        labels, count = to_array(predictions, "predictions"), len(names)
        is_one_score = labels.shape[1:] == (1,) or (labels.ndim == 1 and labels.dtype.kind == "f")
        if labels.ndim == 2 and labels.shape[1] == count and not np.isnan(labels).any():
            labels = labels.argmax(axis=1)
        elif count == 2 and is_one_score and not np.isnan(labels).any():
            if len(labels) >= 10 and labels.min() >= 0 and labels.max() <= 1 and (labels % 1).any():
                raise ValueError("one score a row must be a logit; for probabilities, call decode(scores > 0.5)")
            labels = labels.ravel() > 0
        if labels.ndim > 1 or not np.isin(labels, range(count)).all():
            raise ValueError(f"expected labels from 0 to {count - 1}, or {count} scores a row without NaN")
        classes = np.array(names, object)
        if self.target_columns[0].holds == "truths":
            classes = classes == "True"
        elif self.target_columns[0].holds == "numbers":
            classes = np.array([int(name) if name.lstrip("-").isdecimal() else float(name) for name in names])
        return classes[labels.astype(np.int64)]

    def to_config(self) -> dict[str, Any]:
        """Give everything that was learned, as plain JSON data."""
        _ = self.feature_columns  # refuses an encoder that is not fitted
        usual = asdict(Column("", ""))

        def fields(column: Column) -> dict[str, Any]:
            return {key: value for key, value in asdict(column).items() if value != usual[key] and key != "start"}

        return {"columns": list(map(fields, self.columns)), "targets": list(map(fields, self.target_columns))}

    @classmethod
    def from_config(cls, config: Any) -> Self:
        """Rebuild an encoder from `to_config()`, also from that of a version 1 file. Anything else is a ValueError."""
        match _from_version_1(config):
            case {"columns": list(features), "targets": list(targets), **rest} if not rest:
                columns = list(map(Column.from_config, features))
                target_columns = list(map(Column.from_config, targets))
            case _:
                raise ValueError("an encoder's config has a list of columns, a list of targets, and nothing else")
        used = [column.name for column in columns if column.kind != "left out"]
        if not used or (len(target_columns) > 1 and any(column.categories for column in target_columns)):
            raise ValueError("the encoder's config has no feature, or classes beside another target")
        categorical = [column.name for column in columns + target_columns if column.categories]
        encoder = cls([column.name for column in target_columns], used, categorical=categorical)
        encoder.columns, encoder.target_columns = _end_to_end(columns), target_columns
        return encoder


def _end_to_end(columns: list[Column]) -> list[Column]:
    """The columns, each with the place of its first input."""
    starts = itertools.accumulate((len(column.feature_names) for column in columns), initial=0)
    return [replace(column, start=start) for column, start in zip(columns, starts, strict=False)]


def _from_version_1(config: Any) -> Any:
    """A version 1 file has, for each feature, its name and either its median or its categories."""

    def column(pair: Any) -> Any:
        match pair:
            case [name, int() | float() as fill] if abs(fill) < 1e39:
                return {"name": name, "kind": "number", "fill": float(fill), "exact": True}
            case [name, categories]:
                return {"name": name, "kind": "category", "categories": categories, "exact": True}

    match config:
        case {"features": list(features), "targets": targets, "class_names": classes, **rest} if not rest:
            if are_names(targets) and (classes is None or (targets and isinstance(classes, list))):
                pairs = [[name, 0 if classes is None else classes] for name in targets]
                return {"columns": list(map(column, features)), "targets": list(map(column, pairs))}
    return config


def _check_categories(column: Column, values: np.ndarray, fix: str) -> None:
    if learning.too_many_categories(column, values):
        raise ValueError(
            f"column {column.name!r} has {len(column.categories)} different texts, such as "
            f"{column.categories[0][:60]!r}; {fix}, or pass categorical=[{column.name!r}] if they are categories"
        )


def _target(column: Column, values: np.ndarray) -> np.ndarray:
    numbers, name = column.read(values), column.name
    if np.isnan(numbers).any():
        row = np.isnan(numbers).argmax()
        if not gaps_in(values)[row]:
            fix = f"remove such rows, or pass categorical=[{name!r}] if it is a class"
            raise ValueError(f"the target {name!r} is {label(values[row])!r} in row {row}, which means a gap; {fix}")
        raise ValueError(
            f"the target {name!r} is missing in row {row}; remove such rows with "
            f"mg.data.drop_missing(table, {name!r}), or call encoder.inputs(table) to predict them"
        )
    if column.categories and (numbers == UNSEEN).any():
        example = label(values[numbers.argmin()])
        raise ValueError(f"the class {example!r} of {name!r} was not in training, which had {column.categories}")
    return numbers.astype(np.int64 if column.categories else np.float32)


def as_table(data: Any, **options: Any) -> Any:
    """Take a table or frame as it is, and make one of a file, a record, or a list of records."""
    if isinstance(data, str | os.PathLike):
        from minigrad.data.tables import read_table

        return read_table(data, **options)
    if hasattr(data, "iloc") and data.ndim == 1:
        data = data.to_dict()
    values = data.values() if isinstance(data, Mapping) else ()
    if values and all(isinstance(value, str) or not isinstance(value, Iterable) for value in values):
        data = [data]
    if isinstance(data, list | tuple) and data and all(isinstance(record, Mapping) for record in data):
        names = dict.fromkeys(name for record in data for name in record)
        return {name: [record.get(name) for record in data] for name in names}
    return data


def find_names(present: list[str], names: list[str]) -> list[str]:
    """Give the table's name for each of these, which may differ in letter case or spacing."""
    wanted, found = set(names), {name: name for name in present}
    if not wanted <= found.keys():
        spare = [name for name in present if name not in wanted]
        keys = list(map(cells.fold, spare))
        for name in wanted - found.keys():
            if keys.count(key := cells.fold(name)) == 1 and spare[keys.index(key)] in found:
                found[name] = found.pop(spare[keys.index(key)])
    require_columns(present, [name for name in names if name not in found])
    return [found[name] for name in names]


def _values(table: Any, columns: list[Column]) -> list[np.ndarray]:
    """Give the table's values for each column; as its file spells them, if that was read another way."""
    names = find_names(list(column_keys(table)), [column.name for column in columns])
    found = to_table(table, names)
    if not (origin := isinstance(table, Table) and table.origin):
        return list(found.values())
    for column, (name, values) in zip(columns, found.items(), strict=True):
        is_text = values.dtype == object
        if column.exact:  # version 1 read 007 as 7
            if is_text and name not in origin.text and "".join(values).isdecimal() and max(map(len, values)) < 16:
                found[name] = cells.to_numbers(values.tolist(), ".")
        elif column.categories and column.holds == "text":
            if name not in origin.text and (not is_text or (column.as_text and gaps_in(values).any())):
                found[name] = table.as_written(name)
        elif not is_text and not origin.decimal and (column.decimal == ",") != (origin.decimals.get(name) == ","):
            found[name] = table.as_written(name) if column.decimal else values
        if found[name] is not values and not column.as_text:
            found[name][gaps_in(values)] = "" if found[name].dtype == object else np.nan
    return list(found.values())
