"""What a prompt or a notebook shows of a value: brief, and with users' text as plain text."""

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

import minigrad as mg
from minigrad.data.frames import Table

HOSTILE = "<b>\x1b[2J\n" + "long " * 100
WIDE = Table({f"column {place}": np.arange(5000.0) + place for place in range(300)})
WORDS = Table({HOSTILE: np.array([HOSTILE, "b"] * 50, object), "y": np.arange(100.0)})


@pytest.mark.parametrize(
    ("make", "telling"),
    [
        (lambda: mg.History({"loss": [*range(1000)], HOSTILE: [0.5] * 1000}), ["1,000 epochs", "999"]),
        (lambda: mg.History(), ["0 epochs"]),
        (lambda: mg.callbacks.EarlyStopping(patience=3), ["EarlyStopping(", "patience=3"]),
        (lambda: mg.metrics.Mean(), ["Mean: nan over 0 values"]),
        (lambda: WIDE, ["5,000 rows and 300 columns", "column 0", "column 299", "5298"]),
        (lambda: WORDS, ["<b>", "99"]),
        (lambda: Table({"added": [1, 2], "shorter": 3}), ["2 rows", "shorter"]),
        (lambda: Table(), ["0 rows"]),
        (lambda: mg.data.Encoder("y"), ["not fitted"]),
        (lambda: mg.data.Encoder("y").fit(WORDS), ["1 column to 2 inputs", "To predict"]),
        (lambda: mg.data.Encoder("y").fit(WORDS).columns[0], ["2 categories"]),
    ],
)
def test_a_value_is_shown_briefly_and_as_text(make, telling, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    value = make()
    shown, _ = DisplayFormatter().format(value)
    text = repr(value)
    assert shown == {"text/plain": text} and len(text) < 1200 and "\x1b" not in text
    assert [part for part in telling if part not in text] == []
