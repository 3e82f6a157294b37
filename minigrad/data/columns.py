"""`Column`: what an encoder knows of one column, and how it turns that column's cells into inputs."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from minigrad.data import cells
from minigrad.data.cells import DAY, GAPS, TRUTHS, fold
from minigrad.data.frames import coded, gaps_in
from minigrad.data.text import GAP, aligned, printable

FLOAT32_MAX = float(np.finfo(np.float32).max)
CYCLES = {"year": 365.2425 * DAY, "hour": DAY}  # each gives a sine and a cosine, and has this period in seconds
WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
UNSEEN = -1
MOST_LISTED = 100
_ANSWERS = TRUTHS | {"no": 0, "yes": 1}


@dataclasses.dataclass(frozen=True)
class Column:
    """One column of the training table.

    `kind` is "number", "truth", "date", "category" or "left out", and `note` says in words what was done or why.
    `read` gives one number a row, and `encode` turns those into the inputs `x[:, column.inputs]`.
    """

    name: str
    kind: str
    note: str = ""
    start: int = 0  # its first place among the inputs
    fill: float = 0.0  # stands for a gap
    offset: float = 0.0  # is taken from a number or a date
    parts: list[str] = dataclasses.field(default_factory=list)  # of a date: "year", "weekday" and "hour"
    categories: list[str] = dataclasses.field(default_factory=list)
    holds: str = "text"  # what the categories are: "text", "numbers" or "truths"
    has_others: bool = False  # whether training had rare categories beside these
    spellings: list[str] = dataclasses.field(default_factory=list)  # training's other ways to write the categories
    marks_gaps: bool = False  # whether its last input is 1 for a gap, and otherwise 0
    # How the cells of the training table were read.
    missing: list[str] = dataclasses.field(default_factory=list)
    as_text: bool = False  # NA is a word
    decimal: str = ""
    unit: str = ""
    date_order: str = ""  # "day" or "month" first, where training showed it
    exact: bool = False  # from a version 1 file: a category matches only its own spelling

    def __repr__(self) -> str:
        return f"<Column {printable(self.name)}: {self.description}>"

    @property
    def description(self) -> str:
        """The note, fit to be printed."""
        return "left out: it " * (self.kind == "left out") + printable(self.note or self.kind, 200)

    @property
    def feature_names(self) -> list[str]:
        if self.kind in ("category", "left out"):
            return [f"{self.name}={category}" for category in self.categories]
        names = [self.name]
        for part in self.parts:
            labels = WEEKDAYS if part == "weekday" else [f"sin({part})", f"cos({part})"]
            names += [f"{self.name}: {label}" for label in labels]
        return names + [f"{self.name}: gap"] * self.marks_gaps

    @property
    def inputs(self) -> slice:
        return slice(self.start, self.start + len(self.feature_names))

    def read(self, values: np.ndarray) -> np.ndarray:
        """Give float64, with NaN for a gap: a number, 0 or 1, seconds since 1970, or a category's place or -1."""
        if self.kind == "category":
            found = coded(values.tolist()) if values.dtype == object else np.unique(values, return_inverse=True)
            return self._places(np.array(found[0], values.dtype))[found[1]]
        if values.dtype == object:
            distinct, codes = coded(values.tolist())
            numbers = self.parse(self.without_gaps(distinct))[codes]
        elif (values.dtype.kind == "M") != (self.kind == "date") and not gaps_in(values).all():
            numbers = self.parse([label(value) if value == value else "" for value in values])
        else:
            numbers = to_floats(values)
        if self.missing:
            numbers = np.where(np.isin(numbers, cells.numeric_gaps(self.missing)), np.nan, numbers)
        too_large = np.flatnonzero(np.abs(numbers) > FLOAT32_MAX)
        if len(too_large):
            place = f"{numbers[too_large[0]]} in row {too_large[0]} (counted from 0)"
            raise ValueError(f"column {self.name!r} has {place}, beyond float32; correct it, or empty the cell")
        return numbers

    def encode(self, numbers: np.ndarray, out: np.ndarray) -> None:
        """Write the inputs for what `read` gave into `out`, which holds zeros."""
        if self.kind == "category":
            known = np.flatnonzero(numbers >= 0)
            out[known, numbers[known].astype(np.intp)] = 1
            return
        if self.marks_gaps:
            out[:, -1] = np.isnan(numbers)
        numbers = np.where(np.isnan(numbers), self.fill, numbers)
        out[:, 0] = (numbers - self.offset) / (DAY if self.kind == "date" else 1)
        place = 1
        for part in self.parts:
            if part == "weekday":
                out[np.arange(len(out)), place + weekdays(numbers)] = 1
            else:
                angles = numbers % CYCLES[part] * (2 * np.pi / CYCLES[part])
                out[:, place], out[:, place + 1] = np.sin(angles), np.cos(angles)
            place += 7 if part == "weekday" else 2

    def without_gaps(self, written: list[str]) -> list[str]:
        return cells.clean_all(written, frozenset() if self.as_text else GAPS.union(self.missing))

    def parse(self, written: list[str]) -> np.ndarray:
        """Give the numbers or dates that the cells spell."""
        if self.kind == "date":
            if (seconds := cells.iso_dates(written)) is not None:
                return seconds
            day_first = self._date_order(written) == "day"
            return self._each(written, lambda cell: cells.to_date(cell, day_first))
        if self.unit == "seconds" or not (marks := cells.decimal_marks(written)):
            if not (marks := cells.decimal_marks(plain := [self._plain(cell) for cell in written])):
                self._each(plain, lambda cell: 0.0 if (self.decimal or ".") in cells.decimal_marks([cell]) else None)
            percent = np.array([cell.endswith("%") for cell in written], bool)
            return self._numbers(plain, marks) / np.where(percent, 100, 1)
        return self._numbers(written, marks)

    def _date_order(self, written: list[str]) -> str:
        orders = [self.date_order] if self.date_order else cells.date_orders(written)
        for cell in written if len(orders) > 1 else ():
            if cells.to_date(cell, False) != cells.to_date(cell, True):
                fix = "write the dates like 2024-01-31, or train with day_first=True or day_first=False"
                raise ValueError(f"column {self.name!r}: {cell!r} may start with the day or the month; {fix}")
        return orders[0] if orders else ""

    def _plain(self, cell: str) -> str:
        """The cell without its unit; a truth value or a duration as a number."""
        if self.unit == "seconds" and (seconds := cells.to_duration(cell)) is not None:
            return f"{seconds:f}"
        number, unit = cells.split_unit(cell)
        fits = unit in ("", self.unit) or (not self.unit and unit in cells.CURRENCIES)
        return number if number != cell and fits else str(_ANSWERS.get(cell.lower(), cell))

    def _numbers(self, plain: list[str], marks: list[str]) -> np.ndarray:
        doubtful = len(marks) > 1 and not self.decimal and next((cell for cell in plain if "," in cell), None)
        if doubtful:
            fix = "read the table with read_table(..., decimal=',') or decimal='.'"
            raise ValueError(f"column {self.name!r}: {doubtful!r} may hold decimals or thousands; {fix}")
        return cells.to_numbers(plain, self.decimal if self.decimal in marks else marks[0])

    def _each(self, written: list[str], convert: Callable[[str], float | None]) -> np.ndarray:
        numbers = [convert(cell) if cell else np.nan for cell in written]
        if None in numbers:
            held = {"date": "dates", "truth": "truth values"}.get(self.kind, "numbers")
            raise ValueError(
                f"column {self.name!r} held {held} in training, but now has {written[numbers.index(None)][:60]!r}; "
                "correct it, or empty the cell"
            )
        return np.array(numbers, np.float64)

    def _places(self, distinct: np.ndarray) -> np.ndarray:
        """Match by spelling; failing that, by number or without letter case, where that fits just one category."""
        place_of: dict[Any, float] = {category: place for place, category in enumerate(self.categories)}
        labels = ["" if gap else label(value) for value, gap in zip(distinct, gaps_in(distinct), strict=True)]
        if self.exact:
            return np.array([place_of.get(cell, UNSEEN) if cell else np.nan for cell in labels], np.float64)
        by_number = distinct.dtype != object or self.holds != "text"

        def key(cell: str) -> str:
            if by_number and (marks := cells.decimal_marks([cell])):
                return label(cells.to_numbers([cell], self.decimal if self.decimal in marks else marks[0])[0])
            return str(_ANSWERS.get(fold(cell), fold(cell))) if by_number else fold(cell)

        places = np.array([place_of.get(cell, UNSEEN) for cell in labels], np.float64)
        unmatched = np.flatnonzero(places == UNSEEN)
        alike: dict[str, float] = {} if self.as_text else dict.fromkeys(map(key, self.missing), np.nan)
        for category, place in place_of.items() if len(unmatched) else ():
            alike[key(category)] = UNSEEN if key(category) in alike else place
        for index, cell in zip(unmatched, self.without_gaps([labels[index] for index in unmatched]), strict=True):
            places[index] = place_of.get(cell, alike.get(key(cell), UNSEEN)) if cell else np.nan
        return places

    @classmethod
    def from_config(cls, config: Any) -> Self:
        """Rebuild a column from the dict of its fields."""
        types = {name: type(value) for name, value in vars(cls("", "")).items()}
        if isinstance(config, dict) and all(type(value) is types.get(name) for name, value in config.items()):
            column = dataclasses.replace(cls("", ""), **config)
            if (
                column.kind in ("number", "truth", "date", "category", "left out")
                and all(map(are_names, (column.parts, column.categories, column.spellings, column.missing)))
                and bool(column.categories) == (column.kind == "category")
                and set(column.parts) <= ({"weekday", *CYCLES} if column.kind == "date" else set())
                and (column.holds != "numbers" or "." in cells.decimal_marks(column.categories))
                and abs(column.fill) <= FLOAT32_MAX >= abs(column.offset)
            ):
                return column
        raise ValueError(f"the encoder's config has an invalid column: {config!r:.80}")


def are_names(names: Any) -> bool:
    is_text = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return is_text and len(set(names)) == len(names)


def label(value: Any) -> str:
    """Name a category, so that 3, 3.0 and "3" are the same one."""
    if isinstance(value, str | np.datetime64 | np.timedelta64):
        return str(value)
    return str(int(value) if float(value).is_integer() else float(value))


def to_floats(values: np.ndarray) -> np.ndarray:
    """Give numbers as float64, and dates and durations in seconds."""
    if values.dtype.kind == "M":
        values = values - np.datetime64(0, "s")
    return values / np.timedelta64(1, "s") if values.dtype.kind == "m" else values.astype(np.float64, copy=False)


def weekdays(seconds: np.ndarray) -> np.ndarray:
    return (seconds // DAY + 3).astype(np.intp) % 7  # 1970 began on a Thursday


def describe(columns: list[Column]) -> str:
    """A line for each column. Of very many, those that are left out come first."""
    listed = columns
    if len(columns) > MOST_LISTED:
        listed = sorted(columns, key=lambda column: column.kind != "left out")[:MOST_LISTED]
    notes = [[printable(column.name), column.description] for column in listed]
    if more := len(columns) - len(listed):
        notes.append([GAP, f"and {more:,} more, in encoder.columns"])
    return aligned(notes, str.ljust)
