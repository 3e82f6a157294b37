"""Reading a file of flowers: four measurements and a species in each row."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

import minigrad as mg

TRAIN_FILE = Path(__file__).with_name("train.csv")
TEST_FILE = Path(__file__).with_name("test.csv")

MEASUREMENTS = ("sepal length", "sepal width", "petal length", "petal width")
SPECIES = ("setosa", "versicolor", "virginica")
LONGEST = 1000  # centimetres: a larger number is a slip, not a flower


class Flowers(NamedTuple):
    measurements: np.ndarray  # float32 centimetres, of shape (flowers, 4)
    labels: np.ndarray  # positions in SPECIES, of shape (flowers,)


def read_flowers(path: Path) -> Flowers:
    rows = list(zip(*_five_columns(path, mg.data.read_table(path)), strict=True))
    measurements, labels = [], []
    for row, (*values, species) in enumerate(rows):
        try:
            measurements.append(parse_measurements(values))
            labels.append(_label(species))
        except ValueError as error:
            raise ValueError(f"{path}: {_place(path, row, len(rows))}: {error}") from None
    return Flowers(np.array(measurements, np.float32), np.array(labels, np.int64))


def parse_measurements(values: list[str]) -> list[float]:
    """The four measurements of one flower, as numbers."""
    if len(values) != len(MEASUREMENTS):
        raise ValueError(f"a flower has 4 measurements ({', '.join(MEASUREMENTS)}), but got {len(values)}")
    return [_centimetres(name, value) for name, value in zip(MEASUREMENTS, values, strict=True)]


def _centimetres(name: str, value: str) -> float:
    try:
        number = float(value)
    except ValueError:
        raise ValueError(f"the {name} is {value!r}, which is not a number") from None
    if np.isnan(number):
        raise ValueError(f"the {name} is missing")
    if not 0 <= number <= LONGEST:
        raise ValueError(f"the {name} is {number:g}, but must be from 0 to {LONGEST} centimetres")
    return number


def _label(species: object) -> int:
    """The number of a species that is written as 0, "setosa", "Setosa" or "Iris-setosa"."""
    name = re.sub(r"^iris[-_ ]|\.0$", "", str(species).lower())
    if name in ("", "nan"):
        raise ValueError("the species is missing")
    for label, known in enumerate(SPECIES):
        if name in (known, str(label)):
            return label
    raise ValueError(f"the species is {name!r}, but must be {', '.join(SPECIES)}, or 0, 1, 2 in their place")


def _five_columns(path: Path, table: dict[str, np.ndarray]) -> list[np.ndarray]:
    """Columns count by position, as the tutorial's files do not name them, unless a header names all five."""
    wanted = [*MEASUREMENTS, "species"]
    meanings = [" ".join(re.findall("sepal|petal|length|width|species", name.lower())) for name in table]
    columns = list(table.values())
    if all(meanings.count(name) == 1 for name in wanted):
        return [columns[meanings.index(name)] for name in wanted]
    if len(columns) != 5 or any(meaning not in name for meaning, name in zip(meanings, wanted, strict=True)):
        raise ValueError(f"{path}: expected 5 columns in the order {', '.join(wanted)}; found {list(table)}")
    return columns


def _place(path: Path, row: int, rows: int) -> str:
    """Where a row stands in its file. Headers vary in length, so this counts from the end."""
    content = path.read_bytes().replace(b"\0", b"")  # without them, UTF-16 has the line ends of other text
    if b"{" in content:
        return f"record {row + 1}"
    filled = [number for number, line in enumerate(content.splitlines(), 1) if line.strip(b' \t,;|"')]
    return f"line {filled[row - rows]}"
