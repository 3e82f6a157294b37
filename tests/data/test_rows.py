import numpy as np
import pandas as pd
import polars as pl
import pytest

from minigrad.data import drop_missing, split

LABELS = np.array([0] * 40 + [1] * 40 + [2] * 20)


def test_rows_stay_paired_and_none_is_lost():
    x = np.arange(100)
    x_train, x_test, y_train, y_test = split(x, list(2 * x))
    assert len(x_test) == 20
    assert sorted([*x_train, *x_test]) == list(x)
    assert [*y_train, *y_test] == [*2 * x_train, *2 * x_test]


def test_the_seed_decides():
    first, again, other = (split(np.arange(100), seed=seed)[1].tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_in_order():
    train, test = split(np.arange(5), test_size=2, shuffle=False)
    assert (train.tolist(), test.tolist()) == ([0, 1, 2], [3, 4])


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame])
def test_stratified_tables_keep_their_type(make, shuffle):
    table = make({"kind": [f"class {label}" for label in LABELS], "label": LABELS})
    train, test = split(table, stratify="kind", shuffle=shuffle)
    assert type(train) is type(test) is type(table)
    assert np.bincount(test["label"]).tolist() == [8, 8, 4]


@pytest.mark.parametrize("seed", range(5))
def test_every_class_is_trained_on(seed):
    labels = np.array([0] * 8 + [1, 2])
    train, test = split(labels, stratify=labels, test_size=0.6, seed=seed)
    assert (set(train), len(test)) == ({0, 1, 2}, 6)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([LABELS, LABELS[1:]], {}, "same number of rows"),
        ([LABELS, 0.2], {}, "options by name"),
        ([[1]], {}, "does not split 1 rows"),
        *[([LABELS], {"test_size": size}, "does not split") for size in (0, 1.0, 2.5, 100, np.nan)],
        ([LABELS], {"stratify": [0, 1]}, "one label for each"),
        ([LABELS], {"stratify": range(100)}, "100 classes"),
        ([{"a": LABELS}], {"stratify": "b"}, "no column 'b'"),
    ],
)
def test_bad_splits(data, options, message):
    with pytest.raises(ValueError, match=message):
        split(*data, **options)


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame])
def test_drop_missing(make):
    table = make({"id": [0, 1, 2, 3], "mass": [1.0, np.nan, 3.0, 4.0], "sex": ["f", "m", None, ""]})
    assert list(drop_missing(table)["id"]) == [0]
    assert list(drop_missing(table, "mass")["id"]) == [0, 2, 3]
    assert list(drop_missing(table, ["id", "sex"])["id"]) == [0, 1]
