"""`Encoder`: from tables to the arrays that a model trains on."""

import copy
import warnings
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from minigrad.data.frames import as_names, column_keys, gaps_in, require_columns, to_array, to_table

MAX_CATEGORIES = 1000
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class Encoder:
    """Learn from a training table how to turn any table with those columns into `x` and `y`.

    `target` is the column to predict, or a list of numeric ones. `features` are the input columns: all
    others unless given. A numeric feature stays one column, with its gaps filled by the training median.
    A text feature becomes one 0/1 column for each training category; a gap is all zeros, and so is a new
    category, with a warning. Columns in `categorical` count as text even if they hold numbers.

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
        target: str | Iterable[str] = (),
        features: str | Iterable[str] | None = None,
        *,
        categorical: str | Iterable[str] = (),
    ) -> None:
        self.targets = as_names(target)
        self.features = None if features is None else as_names(features)
        self.categorical = as_names(categorical)
        self.class_names: list[str] | None = None
        # For each feature, the value that fills its gaps, or its categories.
        self._learned: dict[str, float | list[str]] = {}
        chosen = self.targets + (self.features or [])
        if len(set(chosen)) < len(chosen):
            raise ValueError(f"a column can be a target or a feature only once; got {chosen}")

    def fit(self, table: Any) -> Self:
        """Learn medians, categories and class names from the training rows, and return the encoder."""
        columns = to_table(table, None if self.features is None else self.features + self.targets)
        require_columns(columns, self.targets + self.categorical)
        learned = {name: self._learn(name, values) for name, values in columns.items()}
        targets = [learned.pop(name) for name in self.targets]
        classes = [target for target in targets if isinstance(target, list)]
        if not learned:
            raise ValueError("there is no column left to be a feature")
        if classes and len(targets) > 1:
            raise ValueError(f"several targets must all be numeric; got {self.targets}")
        self._learned = learned
        self.class_names = classes[0] if classes else None
        return self

    def _learn(self, name: str, values: np.ndarray) -> float | list[str]:
        present = values[~gaps_in(values)]
        if not len(present):
            raise ValueError(f"column {name!r} has no values to learn from; leave it out with features=[...]")
        if values.dtype != object and name not in self.categorical:
            return float(np.median(_numbers(name, values)[~gaps_in(values)]))
        categories = sorted(set(present.tolist()))
        mostly_unique = len(categories) > max(50, len(present) / 2)
        if (mostly_unique or len(categories) > MAX_CATEGORIES) and name not in self.categorical:
            raise ValueError(
                f"column {name!r} has {len(categories)} different texts, such as {categories[0]!r}; "
                f"leave it out with features=[...], or pass categorical=[{name!r}] if they are categories"
            )
        return [_label(category) for category in categories]

    def _fitted(self) -> dict[str, float | list[str]]:
        if not self._learned:
            raise ValueError("the encoder is not fitted; call encoder.fit(training_table) first")
        return self._learned

    @property
    def feature_names(self) -> list[str]:
        """The name of each column of `x`."""
        names = []
        for name, learned in self._fitted().items():
            names += [f"{name}={category}" for category in learned] if isinstance(learned, list) else [name]
        return names

    def inputs(self, table: Any) -> np.ndarray:
        """Give `x`: float32, of shape (rows, len(feature_names)). The table needs no target column."""
        parts = []
        for name, values in to_table(table, list(self._fitted())).items():
            learned = self._learned[name]
            if not isinstance(learned, list):
                parts.append(np.nan_to_num(_numbers(name, values), nan=learned)[:, None])
                continue
            codes = _codes(values, learned)
            unseen = values[(codes < 0) & ~gaps_in(values)]
            if len(unseen):
                message = f"column {name!r} has categories not seen in training, such as {_label(unseen[0])!r}"
                warnings.warn(f"{message}; they are encoded as all zeros", stacklevel=2)
            parts.append(codes[:, None] == np.arange(len(learned)))
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def transform(self, table: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """Give `x` and `y`. `y` is None if the table has no target column.

        Classes give int64 labels of shape (rows,). Numbers give float32, (rows,) or (rows, targets).
        """
        x = self.inputs(table)
        if not set(self.targets) & set(column_keys(table)):
            return x, None
        targets = [self._target(name, values) for name, values in to_table(table, self.targets).items()]
        return x, targets[0] if len(targets) == 1 else np.stack(targets, axis=1)

    def _target(self, name: str, values: np.ndarray) -> np.ndarray:
        gaps = np.flatnonzero(gaps_in(values))
        if len(gaps):
            raise ValueError(
                f"the target {name!r} is missing in row {gaps[0]}; remove such rows with "
                f"mg.data.drop_missing(table, {name!r}), or call encoder.inputs(table) to predict them"
            )
        if self.class_names is None:
            return _numbers(name, values).astype(np.float32)
        codes = _codes(values, self.class_names)
        if (codes < 0).any():
            label = _label(values[np.argmin(codes)])
            raise ValueError(f"the class {label!r} of {name!r} was not in training, which had {self.class_names}")
        return codes

    def decode(self, predictions: Any) -> np.ndarray:
        """Give class names for labels of shape (rows,), or for logits or probabilities (rows, classes)."""
        if self.class_names is None:
            raise ValueError("the encoder has no classes; fit it on a text target or one listed in categorical=")
        labels, count = to_array(predictions, "predictions"), len(self.class_names)
        if labels.ndim == 2 and labels.shape[1] == count and not np.isnan(labels).any():
            labels = labels.argmax(axis=1)
        if labels.ndim > 1 or not np.isin(labels, range(count)).all():
            raise ValueError(f"expected labels from 0 to {count - 1}, or {count} scores a row without NaN")
        return np.array(self.class_names, object)[labels.astype(np.int64)]

    def to_config(self) -> dict[str, Any]:
        """Give everything that was learned, as plain JSON data."""
        # Pairs, since the order of the features matters and JSON's objects need not keep it.
        features = [[name, learned] for name, learned in self._fitted().items()]
        return copy.deepcopy({"features": features, "targets": self.targets, "class_names": self.class_names})

    @classmethod
    def from_config(cls, config: Any) -> Self:
        """Rebuild an encoder from `to_config()`. Anything else is a ValueError."""
        match copy.deepcopy(config):
            case {"features": [_, *_] as features, "targets": targets, "class_names": classes, **rest} if not rest:
                pass
            case _:
                raise ValueError("an encoder's config has features, targets and class_names, and nothing else")
        for feature in features:
            match feature:
                case [str(), int() | float() as fill] if abs(fill) <= _FLOAT32_MAX:
                    pass
                case [str(), [_, *_] as categories] if _are_names(categories):
                    pass
                case _:
                    raise ValueError(f"the encoder's config has an invalid feature: {feature!r:.80}")
        if not _are_names(targets):
            raise ValueError("the targets in the encoder's config are not a list of distinct names")
        if classes is not None and not (_are_names(classes) and classes and len(targets) == 1):
            raise ValueError("the class_names in the encoder's config are not distinct names for one target")
        categorical = [name for name, learned in features if isinstance(learned, list)]
        categorical += targets if classes else []
        encoder = cls(targets, [name for name, _ in features], categorical=categorical)
        encoder._learned = dict(features)
        encoder.class_names = classes
        return encoder


def _are_names(names: Any) -> bool:
    is_text = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return is_text and len(set(names)) == len(names)


def _label(value: Any) -> str:
    """Name a category, so that 3, 3.0 and "3" are the same one."""
    return value if isinstance(value, str) else str(int(value) if float(value).is_integer() else value)


def _codes(values: np.ndarray, categories: list[str]) -> np.ndarray:
    """Give each value's position among the categories, or -1."""
    code_of = {category: code for code, category in enumerate(categories)}
    return np.array([code_of.get(_label(value), -1) for value in values.tolist()], np.int64)


def _numbers(name: str, values: np.ndarray) -> np.ndarray:
    try:
        numbers = np.where(gaps_in(values), np.nan, values).astype(np.float64)
    except ValueError as error:
        raise ValueError(f"column {name!r} held numbers in training, but now has text: {error}") from None
    too_large = np.flatnonzero(np.abs(numbers) > _FLOAT32_MAX)
    if len(too_large):
        raise ValueError(f"column {name!r} has {numbers[too_large[0]]} in row {too_large[0]}, beyond float32")
    return numbers
