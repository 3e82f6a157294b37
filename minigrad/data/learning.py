"""Work out from a column's training cells what kind it is, and how to encode it."""

import re
from dataclasses import replace
from itertools import compress

import numpy as np

from minigrad.data import cells
from minigrad.data.cells import DAY, TRUTHS, fold
from minigrad.data.columns import CYCLES, Column, label, to_floats
from minigrad.data.frames import coded, gaps_in

MAX_CATEGORIES = 1000
_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?(id|key|uuid)|no\.?|#|index|row[\W_]?(names?|number)?)|.*[a-z](Id|ID)")


def learn(column: Column, values: np.ndarray, categorical: bool) -> Column:
    """Complete `column`, which says only how its cells were read."""
    empty = replace(column, kind="left out", note="has no values to learn from")
    if gaps_in(values).all():
        return empty
    if values.dtype == object:
        distinct, codes = coded(values.tolist())
        written = column.without_gaps(distinct)
        present = list(filter(None, written))
        if not present:
            return empty
        if all(cell.lower() in TRUTHS for cell in present):
            column = replace(column, kind="truth")
        elif categorical or column.as_text or not (found := _spelled_kind(column, written)):
            counts = zip(distinct, written, np.bincount(codes).tolist(), strict=True)
            return _categories(column, {cell: count for cell, cleaned, count in counts if cleaned})
        else:
            column = found
        numbers = column.read(np.array(distinct, object))[codes]
    else:
        kind = {"b": "truth", "M": "date"}.get(values.dtype.kind, "number")
        column = replace(column, kind=kind, unit="seconds" if values.dtype.kind == "m" else "")
        numbers = values if categorical and kind != "truth" else column.read(values)
    numbers = numbers[~gaps_in(numbers)]
    if not len(numbers):
        return empty
    if categorical:
        holds = "truths" if column.kind == "truth" else "text" if values.dtype.kind in "mM" else "numbers"
        names = [str(bool(value)) if holds == "truths" else label(value) for value in np.unique(numbers)]
        return replace(column, kind="category", categories=names, holds=holds, note=f"{len(names)} categories")
    return _dates(column, numbers) if column.kind == "date" else _numbers(column, numbers)


def _spelled_kind(column: Column, written: list[str]) -> Column | None:
    """The column as one of numbers or of dates, if all its cells spell such."""
    present = list(filter(None, written))
    if marks := cells.decimal_marks(present):
        few_digits_alone = len(written) <= 50 and "".join(present).isdecimal() and all(written)
        if few_digits_alone or cells.are_codes(present):
            return None
        return replace(column, kind="number", decimal=marks[0] if len(marks) == 1 else column.decimal)
    if all(cells.to_duration(cell) is not None for cell in present):
        return replace(column, kind="number", unit="seconds")
    if all(cells.is_number(cells.split_unit(cell)[0]) for cell in present):
        plain, units = zip(*map(cells.split_unit, present), strict=True)
        is_amount = len(set(units) - {""}) == 1 if any(units) else any(map(cells.is_number, present))  # not (1), (2)
        if is_amount and (marks := cells.decimal_marks(list(plain))):
            unit = max(units)
            usual = "." if unit.endswith(tuple("$£¥₹₩")) else column.decimal
            return replace(column, kind="number", unit=unit, decimal=marks[0] if len(marks) == 1 else usual)
    orders = cells.date_orders(present)
    order = column.date_order or (orders[0] if len(orders) == 1 else "")
    return replace(column, kind="date", date_order=order) if orders else None


def _numbers(column: Column, numbers: np.ndarray) -> Column:
    median, spread = float(np.median(numbers)), np.ptp(numbers)
    note = "0 or 1" if column.kind == "truth" else "a number"
    note += {"": "", "%": " (100% is 1)"}.get(column.unit, f" in {column.unit}")
    # float32 keeps seven digits, too few for numbers that differ only in their last ones.
    is_far = 0 < spread < abs(median) and (np.abs(numbers).max() > 2**24 or abs(median) > 1e4 * spread)
    note += f", less {median:.15g}" * bool(is_far)
    note += f"; a gap counts as {median:.15g}" if is_far else f"; a gap counts as {median:.6g}"
    return replace(column, fill=median, offset=median if is_far else 0.0, note=note)


def _dates(column: Column, seconds: np.ndarray) -> Column:
    """Add the parts of time that the training rows cover."""
    middle, days = float(np.quantile(seconds, 0.5, method="lower")), np.ptp(seconds) / DAY
    dates = np.unique(seconds // DAY)
    varies = {
        "year": days > 300 and np.ptp(np.cos(dates * (2 * np.pi * DAY / CYCLES["year"]))) > 0.5,
        "weekday": days >= 13 and np.diff(dates).min() < 7,
        "hour": days > 1 and np.ptp(seconds % DAY) > 0,
    }
    parts = [part for part in varies if varies[part]]
    words = {"year": "the time of year", "weekday": "the weekday", "hour": "the time of day"}
    since = f"days since {np.datetime64(int(middle), 's')}".removesuffix("T00:00:00")
    note = ", ".join([since, *(words[part] for part in parts)])
    return replace(column, fill=middle, offset=middle, parts=parts, note=note)


def _categories(column: Column, totals: dict[str, int]) -> Column:
    """AUK, auk and auk. are one category, named by the commonest. Short ones, like Aa and AA, stay apart."""
    name_of: dict[str, str] = {}
    for cell in sorted(sorted(totals), key=totals.__getitem__, reverse=True):
        key = fold(cell)
        name_of.setdefault(key if len(key) > 2 or key == "no" else cell.strip(), cell)
    note = f"{len(name_of)} categories" + f", in {len(totals)} spellings" * (len(totals) > len(name_of))
    spellings = sorted(totals.keys() - name_of.values())
    return replace(column, kind="category", categories=sorted(name_of.values()), spellings=spellings, note=note)


def too_many_categories(column: Column, values: np.ndarray, limit: float = MAX_CATEGORIES) -> bool:
    count = len(column.categories)
    return count > 50 and (count > limit or 2 * count > int(np.sum(~gaps_in(values))))


def commonest_categories(column: Column, values: np.ndarray, count: int) -> Column:
    places = column.read(values)
    counts = np.bincount(places[places >= 0].astype(np.intp))
    kept = [column.categories[place] for place in sorted(np.argsort(-counts, kind="stable")[:count])]
    column = replace(column, categories=kept, has_others=True, note=f"the {count} commonest of {column.note}")
    is_kept = column.read(np.array(column.spellings, object)) >= 0
    return replace(column, spellings=list(compress(column.spellings, is_kept)))


def is_index(column: Column, values: np.ndarray, names: list[str]) -> bool:
    """Say whether this is the unnamed column of row labels that pandas and R write."""
    lacks_name = re.fullmatch(r"|Unnamed: 0(\.\d+)?|__index_level_0__", column.name)
    if not (lacks_name or (column.name == names[0] == "column_1" and names[1:2] not in ([], ["column_2"]))):
        return False
    return _are_whole(column, values) or len(column.categories) == len(values)


def why_useless(column: Column, values: np.ndarray) -> str:
    """Why a model can learn nothing from the column, if that is so."""
    if too_many_categories(column, values, limit=np.inf):
        return "has a different text in most rows, as names and identifiers do"
    numbers = column.read(values)
    is_gap = np.isnan(numbers)
    if np.ptp(numbers[~is_gap]) == 0 and not (column.categories and is_gap.any()):
        return "has the same value in every row"
    if _are_whole(column, values):
        distinct = len(np.unique(numbers))
        counts_rows = distinct == len(numbers) > 20 and numbers.min() in (0, 1) and numbers.max() <= len(numbers)
        if counts_rows or (_IDENTIFIER.fullmatch(column.name) and distinct > 0.9 * len(numbers)):
            return "numbers or identifies the rows"
    return ""


def _are_whole(column: Column, values: np.ndarray) -> bool:
    return column.kind == "number" and values.dtype != object and bool((to_floats(values) % 1 == 0).all())
