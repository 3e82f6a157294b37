"""What the text of one cell means: a gap, a number or a word."""

import re
import unicodedata

GAPS = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL"})


def _number_pattern(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}'\u2019 \xa0\u202f]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return re.compile(rf"[-+\u2212]?(?:{digits}(?:e[-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE)


# Both are keyed by the decimal mark.
NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PLAIN = {
    ".": str.maketrans("\u2212", "-", ",'\u2019 \xa0\u202f"),
    ",": str.maketrans("\u2212,", "-.", ".'\u2019 \xa0\u202f"),
}


def clean(cell: str) -> str:
    """Remove differences that cannot be seen: padding, and accents stored apart from their letters."""
    return unicodedata.normalize("NFC", cell.strip("\0").strip())


def is_number(cell: str) -> bool:
    """Say whether the cell is a number, under either decimal mark."""
    return cell not in GAPS and bool(NUMBER["."].fullmatch(cell) or NUMBER[","].fullmatch(cell))


def is_word(cell: str) -> bool:
    return cell not in GAPS and not is_number(cell)


def to_number(cell: str, decimal: str) -> float:
    """Convert a cell that matches `NUMBER[decimal]`."""
    return float(cell.translate(_TO_PLAIN[decimal]))
