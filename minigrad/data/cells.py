"""What the text of a cell means: a gap, a number, an amount with a unit, a duration or a date."""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Iterable, Set
from datetime import UTC, datetime

import numpy as np

GAPS = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL"})
TRUTHS = {"false": 0, "true": 1}
CURRENCIES = "$€£¥₹₩"
DAY = 86_400  # seconds


def _number_pattern(decimal: str, group: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}'\u2019 \xa0\u202f]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})"
    digits = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return rf"[-+\u2212]?(?:{digits}(?:[eE][-+]?\d+)?|(?ai:inf|infinity|nan))"


# These three are keyed by the decimal mark.
_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_NUMBERS = {mark: re.compile(rf"(?:(?:{number})?\0)*+") for mark, number in _NUMBER.items()}
_TO_PLAIN = {
    ".": str.maketrans("\u2212", "-", ",'\u2019 \xa0\u202f"),
    ",": str.maketrans("\u2212,", "-.", ".'\u2019 \xa0\u202f"),
}
_ANY_NUMBER = re.compile("|".join(_NUMBER.values()))
_AMOUNT = re.compile(
    rf"([-+\u2212(]?)([A-Z]{{0,2}}[{CURRENCIES}])?\s?"  # a sign and a currency
    r"([-+\u2212]?[\d.,'\s]*\d)"
    rf"(\s?[%{CURRENCIES}]|\s[^\W\d]+)?([-)]?)"  # a symbol or a word, and an accountant's sign
)
_DURATION = re.compile(r"(?:(-?\d+) days?,? ?\+?)?(?:(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?)?")
_ISO_DATES = re.compile(r"(?:(?:\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?)?\0)*+")
_DAY_AND_TIME = re.compile(r"(.+?)(?:[T ,]+(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([AaPp][Mm])?(?: UTC)?)?")


def clean(cell: str) -> str:
    """Remove differences that cannot be seen: padding, and accents stored apart from their letters."""
    return unicodedata.normalize("NFC", cell.strip("\0").strip())


def clean_all(cells: list[str], gaps: Set[str] = frozenset()) -> list[str]:
    """Clean the cells, and empty those that mean a gap."""
    joined = "\n".join(cells)
    cells = list(map(str.strip if "\0" not in joined and unicodedata.is_normalized("NFC", joined) else clean, cells))
    return cells if gaps.isdisjoint(cells) else ["" if cell in gaps else cell for cell in cells]


def fold(text: str) -> str:
    """What is left of a name without its letter case, its spacing and a full stop at its end."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split()).rstrip(".")


def is_number(cell: str) -> bool:
    """Say whether the cell is a number, under either decimal mark."""
    return cell not in GAPS and _ANY_NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return cell not in GAPS and not is_number(cell)


def decimal_marks(cells: list[str]) -> list[str]:
    """The decimal marks under which every cell is a number or empty."""
    joined = "\0".join(cells) + "\0"
    return [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(joined)]


def to_numbers(cells: list[str], decimal: str) -> np.ndarray:
    """Convert cells that `decimal_marks` accepts. An empty one is NaN."""
    plain = "\0".join(cells).translate(_TO_PLAIN[decimal]).split("\0") if cells else []
    return np.array([cell or "nan" for cell in plain], np.float64)


def are_codes(cells: list[str]) -> bool:
    """Say whether these are digits that numbers would spoil: with leading zeros, or too long for float64."""
    longest = max(map(len, cells), default=0)
    if longest > 15 and any(cell.lstrip("+-").isdecimal() and abs(float(cell)) >= 2**53 for cell in cells):
        return True
    padded = {cell for cell in cells if cell[:1] == "0" and cell != "0"}
    if not padded or not "".join(cells).isdecimal():
        return False
    return longest > 2 or not {cell[1] for cell in padded}.isdisjoint(cells)  # 01 to 12 alone are numbers


def split_unit(cell: str) -> tuple[str, str]:
    """Take "-$1,200", "($1,200)" or "$1,200-" apart into "-1,200" and "$". Any other cell comes back whole."""
    match = _AMOUNT.fullmatch(cell)
    if not match or (match[1] == "(") != (match[5] == ")"):
        return cell, ""
    sign = "-" if match[1] == "(" else match[1] + match[5]
    return sign + match[3], (match[2] or "") + (match[4] or "").strip()


def is_total(cell: str) -> bool:
    return cell.lower().rstrip(":") in ("total", "totals", "grand total", "sum")


def to_duration(cell: str) -> float | None:
    """The seconds in "1:30", "1:30:05" or "2 days 01:30:05"."""
    if not cell or not (match := _DURATION.fullmatch(cell)):
        return None
    return sum(float(part or 0) * seconds for part, seconds in zip(match.groups(), (DAY, 3600, 60, 1), strict=True))


def to_date(cell: str, day_first: bool) -> float | None:
    """The seconds since 1970. A time with no zone counts as UTC."""
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(cell)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    match = _DAY_AND_TIME.fullmatch(cell) if len(cell) < 50 else None
    if not match or (midnight := _midnight(match[1], day_first)) is None:
        return None
    hours, minutes, seconds = (float(part or 0) for part in match.group(2, 3, 4))
    if match[5]:
        hours = hours % 12 + 12 * (match[5].lower() == "pm")
    return midnight + 3600 * hours + 60 * minutes + seconds


def iso_dates(cells: list[str]) -> np.ndarray | None:
    """Convert all at once, as `to_date` would, if every cell is like 2024-01-31 09:30 or empty."""
    if _ISO_DATES.fullmatch("\0".join(cells) + "\0"):
        with contextlib.suppress(ValueError):
            return (np.array(cells, "datetime64[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return None


def date_orders(cells: list[str]) -> list[str]:
    """The orders that make every cell a date or empty: "day" or "month" first, or "" if it does not matter."""
    if iso_dates(cells) is not None:
        return [""]
    telling = any(re.match(r"\d\d?[-/ ]\d", cell) for cell in cells)
    orders = ["month", "day"] if telling else [""]
    return [order for order in orders if all(to_date(cell, order == "day") is not None for cell in cells if cell)]


@functools.lru_cache(maxsize=50_000)
def _midnight(day: str, day_first: bool) -> float | None:
    layouts = ["%d %m %Y" if day_first or "." in day else "%m %d %Y", "%Y %m %d", "%d %b %Y", "%d %B %Y"]
    layouts += ["%b %d %Y", "%B %d %Y", "%d %b %y"]
    if "/" in day or re.fullmatch(r"\d\d\.\d\d\.\d\d", day):  # 1.2.10 and 10-11-12 are more often codes
        layouts.append(layouts[0].replace("Y", "y"))
    if re.fullmatch(r"(19|20)\d\d-\d\d", day):
        layouts.append("%Y %m")
    for layout in layouts:
        with contextlib.suppress(ValueError):
            return datetime.strptime(re.sub(r"[-/., ]+", " ", day), layout).replace(tzinfo=UTC).timestamp()
    return None


def numeric_gaps(missing: Iterable[str]) -> np.ndarray:
    """The numbers among the cells that mean a gap."""
    return to_numbers([gap for gap in missing if "," not in gap and "." in decimal_marks([gap])], ".")
