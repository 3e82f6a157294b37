"""Lining up the columns and rows of frames, and the notes by which a model and its files remember the columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MethodType
from typing import Any

from minigrad.data.frames import column_keys, is_table
from minigrad.staging.jit import JittedModule
from minigrad.training.model import modules_of

Names = list[Any] | None
TARGETS_NOTE = "target_columns"  # a model's note with the names of the columns of `y`
START_AFRESH = "to go by position, pass an array; to train on other columns, first set model.column_names = None"


def holder_of(model: Any) -> Any:
    """What carries the notes: for a method its object, and for a result of `jit` the module inside."""
    model = model.__self__ if isinstance(model, MethodType) else model
    return model.module if isinstance(model, JittedModule) else model


def read_note(model: Any, name: str) -> Any:
    from minigrad.storage import carried  # here, so that `import minigrad` stays light

    return carried.parts_of(holder_of(model))["notes"].get(name)


def write_note(model: Any, name: str, note: Any) -> None:
    """A note of `None` removes the name."""
    from minigrad.storage import carried

    carried.keep(holder_of(model), carried.parts_of(holder_of(model), notes={name: note}))


def inputs_in_order(model: Any, x: Any) -> Any:
    """`x`, with the columns of its frames as the model was fitted on them."""
    if _has_index(x) and not is_table(x):
        return _row_in_order(x, getattr(holder_of(model), "column_names", None))
    parts = x if isinstance(x, tuple) else (x,)
    if len(parts) > 1 or isinstance(x, Mapping):
        require_same_row_order({"x": x})
    return _in_order(x, _fitted_names(model, parts), "x") if any(map(is_table, parts)) else x


class Columns:
    """The names of a model's columns: those that it was fitted on, or else the first that it is shown."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.inputs: list[Names] | None = None
        self.targets: Names = None

    def learn(self, x: Any, y: Any) -> None:
        parts = x if isinstance(x, tuple) else (x,)
        if self.inputs is None and any(map(is_table, parts)):
            self.inputs = _fitted_names(self.model, parts) or [_names(part) for part in parts]
        if self.targets is None and len(_names(y) or ()) > 1:  # a single column has no order
            self.targets = _noted_targets(self.model) or _names(y)

    def matched(self, x: Any, y: Any, prefix: str = "") -> tuple[Any, Any]:
        require_same_row_order({f"{prefix}x": x, f"{prefix}y": y})
        self.learn(x, y)
        return _in_order(x, self.inputs, f"{prefix}x"), _selected(y, self.targets, f"{prefix}y")

    def remember(self) -> None:
        """Leave the names with the model, which takes them into its files."""
        holder = holder_of(self.model)
        if (self.inputs is None and self.targets is None) or not hasattr(holder, "__dict__"):
            return
        write_note(holder, TARGETS_NOTE, self.targets or _noted_targets(holder))
        holder.column_names = self.inputs or getattr(holder, "column_names", None) or [None]


def _names(data: Any) -> Names:
    return list(column_keys(data)) if is_table(data) else None


def _fitted_names(model: Any, parts: Sequence[Any]) -> list[Names] | None:
    """The model's own names; or, if it wraps a module that was fitted on these very columns, that module's."""
    own = getattr(holder_of(model), "column_names", None)
    if own and any(own):
        return own
    given = [set(_names(part) or ()) for part in parts]
    inner = (module.column_names for module in modules_of(model) if module.column_names)
    return next((names for names in inner if [set(map(str, each or ())) for each in names] == given), None)


def _noted_targets(model: Any) -> Names:
    """Setting `column_names` to None forgets these too."""
    return None if getattr(holder_of(model), "column_names", None) is None else read_note(model, TARGETS_NOTE)


def _in_order(x: Any, names: list[Names] | None, label: str) -> Any:
    if not names:
        return x
    if not isinstance(x, tuple):
        return _selected(x, names[0], label)
    return tuple(_selected(part, names[i], f"{label}[{i}]") if i < len(names) else part for i, part in enumerate(x))


def _row_in_order(series: Any, names: list[Names] | None) -> Any:
    """A pandas Series whose labels are the names of the columns is one row, such as `frame.iloc[0]`."""
    if names and names[0] and len(series) == len(names[0]) and set(series.index) == set(names[0]):
        return series[names[0]]
    return series


def _selected(data: Any, names: Names, label: str) -> Any:
    if names is None or not is_table(data):
        return data
    key_of, names = column_keys(data), [str(name) for name in names]
    if missing := [name for name in names if name not in key_of]:
        raise ValueError(f"{label} lacks the columns {missing} that the model is fitted on; {START_AFRESH}")
    return data if names == list(key_of) else {name: data[key_of[name]] for name in names}


def require_same_row_order(named: Mapping[str, Any]) -> None:
    """Refuse pandas objects that have the same row labels in different orders. Rows are paired by position."""
    indexes = list(_indexes(named).items())
    for place, (name, index) in enumerate(indexes):
        for other_name, other in indexes[:place]:
            if index.equals(other):
                break
            if len(index) == len(other) and index.isin(other).all() and other.isin(index).all():
                raise ValueError(
                    f"{other_name} and {name} have their rows in different orders, by their pandas indexes; line them "
                    "up, as in y.loc[x.index], or pass y.to_numpy() to pair the rows by position"
                )


def _has_index(data: Any) -> bool:
    return hasattr(getattr(data, "index", None), "equals")


def _indexes(named: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, data in named.items():
        if isinstance(data, tuple | Mapping):
            parts = data.items() if isinstance(data, Mapping) else enumerate(data)
            found |= _indexes({f"{name}[{key!r}]": part for key, part in parts})
        elif _has_index(data):
            found[name] = data.index
    return found
