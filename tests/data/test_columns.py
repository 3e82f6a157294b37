"""Each kind of column gives the same inputs from a file, a frame or a record."""

import datetime
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from minigrad.data import Encoder, drop_missing, read_table, split

DAYS = pd.date_range("2023-01-01", periods=731)


@pytest.fixture
def file(tmp_path):
    def file(content):
        (tmp_path / "t.csv").write_text(content, "utf-8")
        return tmp_path / "t.csv"

    return file


def fitted(table, *target, **options):
    """An encoder that has been through a file."""
    return Encoder.from_config(json.loads(json.dumps(Encoder(*target, **options).fit(table).to_config())))


def encoded(values, **options):
    return fitted({"a": values}, **options).inputs({"a": values})


@pytest.mark.parametrize(
    "layout", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d %H:%M", "%d-%b-%Y", "%B %d, %Y %I:%M %p"]
)
def test_dates_as_text_are_dates(layout):
    text, expected = list(DAYS.strftime(layout)), encoded(DAYS.to_numpy())
    encoder = fitted({"a": text})
    np.testing.assert_array_equal(encoder.inputs({"a": text}), expected)
    for one in text[32], datetime.date(2023, 2, 2), DAYS[32], "2023-02-02T01:00+01:00":
        np.testing.assert_array_equal(encoder.inputs({"a": one}), expected[32:33])


def test_the_features_of_a_date():
    encoder = fitted({"a": DAYS})
    row = dict(zip(encoder.feature_names, encoder.inputs({"a": "2024-01-02"})[0], strict=True))
    assert (len(row), row["a"], row["a: Tuesday"], row["a: Monday"]) == (10, 1, 1, 0)
    assert row["a: cos(year)"] > 0.99 and encoder.inputs({"a": None})[0, 0] == 0
    with pytest.raises(ValueError, match=r"held dates.*'5'"):
        encoder.inputs({"a": 5})


def test_an_unclear_order_of_day_and_month():
    with pytest.raises(ValueError, match="day_first="):
        encoded(["01/02/2024", "01/03/2024"])
    assert encoded(["01/02/2024", "01/03/2024"], day_first=True)[:, 0].tolist() == [0, 29]
    encoder = fitted({"a": ["2024-02-01"]})
    assert encoder.inputs({"a": ["02/01/2024", "31/01/2024"]}).tolist() == [[-30], [-1]]
    with pytest.raises(ValueError, match="the day or the month"):
        encoder.inputs({"a": "02/01/2024"})


@pytest.mark.parametrize("values", [1.7e9 + np.arange(600), 20240101 + np.arange(30), 5.4e6 + np.arange(99) / 99])
def test_large_close_numbers_stay_distinct(values):
    assert len(np.unique(encoded(values))) == len(values)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["$1,200", "-$3", "($4.50)", "NA"], [1200, -3, -4.5, -3]),
        (["1.200,5 €", "3 €"], [1200.5, 3]),
        (["12%", "50 %"], [0.12, 0.5]),
        (["3 kg", "4"], [3, 4]),
        (["1.5", "NA", "2.5"], [1.5, 2, 2.5]),
        (pd.to_timedelta([1, 90], "s"), [1, 90]),
        ([datetime.timedelta(1, 5), datetime.timedelta(0, 60)], [86405, 60]),
        (["TRUE", "false", "True", ""], [1, 0, 1, 1]),
    ],
)
def test_what_counts_as_a_number(values, expected):
    np.testing.assert_array_equal(encoded(values)[:, 0], np.float32(expected))


def test_another_unit_is_refused():
    assert fitted({"a": [1, 2]}).inputs({"a": "$3"}) == 3
    with pytest.raises(ValueError, match=r"held numbers.*'€3'"):
        fitted({"a": ["$1", "$2"]}).inputs({"a": "€3"})


def test_declared_categories_and_what_decode_gives():
    table = pd.DataFrame({"a": pd.Categorical([10, 20, 500]), "b": [0, 1, 1], "c": [True, False, True]})
    assert fitted(table, "b").feature_names == ["a=10", "a=20", "a=500", "c"]
    assert fitted(table, "a").decode([2, 0]).tolist() == [500, 10]
    assert fitted(table, "c").decode([1, 0]).tolist() == [True, False]
    binary = fitted(table, "b", categorical="b")
    assert binary.decode([0, 1]).tolist() == binary.decode([[-2.0], [0.3]]).tolist() == [0, 1]
    with pytest.raises(ValueError, match="logit"):
        binary.decode(np.linspace(0, 1, 20))


def test_spellings_of_a_class():
    assert fitted({"a": [1, 2], "k": ["2 stars", "3 stars"]}, "k").class_names == ["2 stars", "3 stars"]
    table = {"a": range(5), "k": ["AUK", "auk", "auk.", "auk", "gull"]}
    encoder = fitted(table, "k")
    assert (encoder.class_names, encoder.transform(table)[1].tolist()) == (["auk", "gull"], [0, 0, 0, 0, 1])
    assert encoded(["AA", "Aa", "aa"]).tolist() == np.eye(3).tolist()
    with pytest.raises(ValueError, match="may be the same"):
        Encoder("k").fit({"a": [1, 2], "k": ["M", "m"]})


def test_new_rows_are_read_as_the_training_rows_were(file):
    train = read_table(file("cost;t;dept\n1.234,5;-999;01\n2.500;4;NA\n3;6;1\n3;6;1\n"), missing=[-999], text=["dept"])
    encoder = fitted(split(drop_missing(train, "cost"), test_size=1, shuffle=False)[0])
    path, expected = file("Cost;T;DEPT\n2.500;-999;01\n7;1;NA\n"), [[2500, 5, 1, 0, 0], [7, 1, 0, 0, 1]]
    records = [{"cost": "2.500", "t": -999, "dept": "01"}, {"cost": 7, "t": 1, "dept": "NA"}]
    for new in path, read_table(path), records, pd.read_csv(path, sep=";", dtype=str, keep_default_na=False):
        assert encoder.inputs(new).tolist() == expected
    assert encoder.inputs(split(read_table(path), test_size=1, shuffle=False)[1]).tolist() == expected[1:]
    changed = read_table(path)
    changed["Cost"] *= 2
    assert encoder.inputs(changed)[:, 0].tolist() == [5, 14]
    assert encoder.inputs(file("cost;t;dept\n1,250;1;1\n"))[0, 0] == 1.25
    assert encoder.inputs(file('{"cost": 1.125, "t": 1, "dept": "1"}'))[0, 0] == 1.125


@pytest.mark.parametrize("first", [read_table, pd.read_csv, pl.read_csv])
@pytest.mark.parametrize("second", [read_table, pd.read_csv, pl.read_csv, str])
def test_any_reader_gives_the_same_inputs(file, first, second):
    path = file(",ok,n,day,y\n0,True,1.5,2024-01-01,False\n1,False,NA,2024-01-03,True\n2,,2.5,2024-01-02,True\n")
    x, y = fitted(first(path), "y").transform(second(path))
    assert (x.tolist(), y.tolist()) == ([[1, 1.5, -1], [0, 2, 1], [0.5, 2.5, 0]], [0, 1, 1])


def test_a_file_gets_one_answer_for_each_row(file):
    assert fitted({"a": [1, 3], "b": [5, 7]}).inputs(file("a,b\n1,1\n,\n\n4,4\n")).tolist() == [[1, 1], [2, 6], [4, 4]]
    assert fitted({"a": [1, 3]}).inputs(file("a\n\n1\n\n4\n\n")).tolist() == [[2], [1], [2], [4]]


def test_columns_say_what_was_done():
    rows = np.arange(120)
    table = {"user_id": 7 * rows, "name": [f"n{n}" for n in rows], "same": 0 * rows, "none": [None] * 120}
    table |= {"secret": rows % 5, "town": ["a", "a", "b", "b", "c"] * 24, "mass": rows / 2}
    encoder = fitted(table, exclude="secret", drop_useless=True, max_categories=2)
    assert [column.kind for column in encoder.columns] == ["left out"] * 5 + ["category", "number"]
    assert all(column.note for column in encoder.columns)
    assert [column.inputs for column in encoder.columns[5:]] == [slice(0, 2), slice(2, 3)]
    assert encoder.inputs({"town": "c", "mass": 1}).tolist() == [[0, 0, 1]]
    np.testing.assert_array_equal(encoder.read({"town": ["b", "c", ""], "mass": [1] * 3})["town"], [1, -1, np.nan])


def test_a_version_1_encoder_matches_as_it_did(file):
    features = [["code", ["7", "8"]], ["ok", ["False", "NA", "True"]], ["t", 1.7e9]]
    encoder = Encoder.from_config({"features": features, "targets": ["y"], "class_names": ["0", "1"]})
    encoder = Encoder.from_config(encoder.to_config())
    assert encoder.inputs(read_table(file("code,ok,t\n007,True,\n"))).tolist() == [[1, 0, 0, 0, 1, 1.7e9]]
    with pytest.warns(UserWarning, match="'true'"):
        assert encoder.inputs({"code": [8, 8], "ok": ["true", "NA"], "t": [1, 1]})[:, 2:5].tolist() == [
            [0, 0, 0],
            [0, 1, 0],
        ]
    assert encoder.decode([1]).tolist() == ["1"]


def test_na_in_a_frame_is_a_class_only_if_asked():
    table = {"a": [1, 2], "land": ["NA", "US"]}
    with pytest.raises(ValueError, match=r"'NA' in row 0.*categorical="):
        fitted(table, "land").transform(table)
    assert fitted(table, "land", categorical="land").transform(table)[1].tolist() == [0, 1]
