"""Names and numbers as people read them."""

from collections.abc import Callable, Iterable, Sequence

MOST_CLASSES, MOST_COLUMNS = 12, 10  # that a report or a table shows
GAP = "..."  # stands for the rows or columns that are not shown


def printable(text: str, width: int = 40) -> str:
    """A user's text, short and with nothing that a terminal would act on."""
    text = text if text.isprintable() else repr(text)
    return text if len(text) <= width else f"{text[: width - 3]}..."


def aligned(rows: Sequence[Sequence[str]], justify: Callable[[str, int], str] = str.rjust) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [[row[0].ljust(widths[0]), *map(justify, row[1:], widths[1:])] for row in rows]
    return "\n".join(("  " + "  ".join(line)).rstrip() for line in lines)


def ends(count: int, each: int) -> list[int | None]:
    """The first and last few of so many places, with None for those between."""
    return [*range(count)] if count <= 2 * each + 1 else [*range(each), None, *range(count - each, count)]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def brief(number: float) -> str:
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e12 else f"{number:.4g}"


def unused(names: Iterable[str], taken: Iterable[str]) -> list[str]:
    """The names, each with enough underscores after it to differ from those that are taken."""
    found, used = [], set(taken)
    for name in names:
        while name in used:
            name += "_"
        found.append(name)
        used.add(name)
    return found
