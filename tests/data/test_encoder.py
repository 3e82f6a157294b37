import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from minigrad.data import Encoder

TRAIN = {"mass": [1.0, None, 2.0, 9.0], "sex": ["m", "f", None, "f"], "kind": ["gull", "auk", "gull", "tern"]}
X = np.float32([[1, 0, 1], [2, 1, 0], [2, 0, 0], [9, 1, 0]])


@pytest.fixture
def encoder():
    return Encoder("kind").fit(TRAIN)


@pytest.mark.parametrize(
    "make", [dict, pd.DataFrame, pl.DataFrame, lambda t: pd.DataFrame(t).astype({"sex": "category"})]
)
def test_features_and_classes(make):
    encoder = Encoder("kind").fit(make(TRAIN))
    x, y = encoder.transform(make(TRAIN))
    np.testing.assert_array_equal(x, X, strict=True)
    np.testing.assert_array_equal(y, np.int64([1, 0, 1, 2]), strict=True)
    assert encoder.feature_names == ["mass", "sex=f", "sex=m"]
    assert encoder.decode(y).tolist() == encoder.decode(np.eye(3)[y]).tolist() == TRAIN["kind"]


def test_new_rows_are_matched_by_name_and_filled_from_training(encoder):
    x, y = encoder.transform({"note": ["a", "b"], "sex": [np.nan, np.nan], "mass": [np.nan, 100]})
    assert (x.tolist(), y) == ([[2, 0, 0], [100, 0, 0]], None)


def test_an_unseen_category_is_zeros_with_a_warning(encoder):
    with pytest.warns(UserWarning, match="'sex'.*'x'"):
        assert encoder.inputs({"mass": [1], "sex": ["x"]}).tolist() == [[1, 0, 0]]


def test_numeric_targets():
    table = {"a": [1, 2], "b": [3, 4], "c": [10, 2]}
    _, y = Encoder("b", features="a").fit(table).transform(table)
    np.testing.assert_array_equal(y, np.float32([3, 4]), strict=True)
    assert Encoder(["c", "b"]).fit(table).transform(table)[1].tolist() == [[10, 3], [2, 4]]


def test_numbers_as_categories():
    encoder = Encoder("c", categorical=["a", "c"]).fit({"a": [1.0, 2.5], "c": [10, 2]})
    assert (encoder.feature_names, encoder.class_names) == (["a=1", "a=2.5"], ["2", "10"])
    x, y = encoder.transform({"a": ["2.5"], "c": [10.0]})
    assert (x.tolist(), y.tolist()) == ([[0, 1]], [1])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"mass": [1]}, "no column 'sex'"),
        ({"mass": ["heavy"], "sex": ["f"]}, "'mass' held numbers.*heavy"),
        ({"mass": [np.inf], "sex": ["f"]}, "'mass' has inf in row 0"),
        ({"mass": [1], "sex": ["f"], "kind": [""]}, "missing in row 0.*drop_missing"),
        ({"mass": [1], "sex": ["f"], "kind": ["emu"]}, "'emu'.*not in training"),
        (X, "expected a dict"),
    ],
)
def test_tables_that_cannot_be_transformed(encoder, table, message):
    with pytest.raises(ValueError, match=message):
        encoder.transform(table)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Encoder("kind").inputs(TRAIN), "not fitted"),
        (lambda: Encoder("kind", ["mass", "kind"]), "only once"),
        (lambda: Encoder("type").fit(TRAIN), "no column 'type'"),
        (lambda: Encoder(["kind", "mass"]).fit(TRAIN), "all be numeric"),
        (lambda: Encoder("a").fit({"a": [1]}), "no column left"),
        (lambda: Encoder().fit({"a": [np.nan]}), "'a' has no values"),
        (lambda: Encoder().fit({"id": [f"n{n}" for n in range(99)]}), "99 different texts"),
        (lambda: Encoder("mass").fit(TRAIN).decode([0]), "no classes"),
    ],
)
def test_misuse(action, message):
    with pytest.raises(ValueError, match=message):
        action()


@pytest.mark.parametrize("predictions", [[-1], [3], [0.5], [[1, 2]], [[1, np.nan, 0]]])
def test_predictions_that_name_no_class(encoder, predictions):
    with pytest.raises(ValueError, match="labels from 0 to 2"):
        encoder.decode(predictions)


def test_the_config_survives_json(encoder):
    loaded = Encoder.from_config(json.loads(json.dumps(encoder.to_config(), sort_keys=True, allow_nan=False)))
    x, y = loaded.transform(TRAIN)
    np.testing.assert_array_equal(x, X)
    assert loaded.decode(y).tolist() == TRAIN["kind"]


@pytest.mark.parametrize(
    "change",
    [
        {"extra": 1},
        {"features": []},
        {"features": [["a", "1"]]},
        {"features": [["a", float("nan")]]},
        {"features": [["a", ["x", "x"]]]},
        {"features": [["a", 1], ["a", 2]]},
        {"targets": "kind"},
        {"targets": []},
        {"class_names": [1, 2]},
    ],
)
def test_a_damaged_version_1_config(change):
    with pytest.raises(ValueError, match=r"config|only once"):
        Encoder.from_config({"features": [["a", 1]], "targets": ["kind"], "class_names": ["x"]} | change)


@pytest.mark.parametrize(
    "column",
    [{"kind": "word"}, {"fill": "1"}, {"fill": float("nan")}, {"parts": ["year"]}, {"categories": ["x"]}, {"z": 1}],
)
def test_a_damaged_column(column):
    with pytest.raises(ValueError, match="invalid column"):
        Encoder.from_config({"columns": [{"name": "a", "kind": "number"} | column], "targets": []})


def test_gaps_are_marked_only_in_columns_that_had_some_in_training():
    encoder = Encoder(mark_gaps=True).fit({"a": [1, None, 3], "b": [4, 5, 6], "c": ["x", "", "x"]})
    encoder = Encoder.from_config(encoder.to_config())
    assert encoder.feature_names == ["a", "a: gap", "b", "c=x"]
    assert encoder.inputs({"a": [None, 7], "b": [None, 1], "c": ["x", ""]}).tolist() == [[2, 1, 5, 1], [7, 0, 1, 0]]


def test_an_empty_column_is_left_out_and_not_marked():
    encoder = Encoder(mark_gaps=True, drop_useless=True).fit({"a": [1, 2], "b": [None, None]})
    assert encoder.columns[1].note == "has no values to learn from"


def test_an_accountants_negative_numbers_are_numbers_but_bracketed_labels_are_not():
    table = {"a": ["1.5", "(2.5)", "3.5-"], "b": ["$1", "($2)", "$3-"], "c": ["(1)", "(2)", "(1)"]}
    assert Encoder().fit(table).inputs(table).tolist() == [[1.5, 1, 1, 0], [-2.5, -2, 0, 1], [-3.5, -3, 1, 0]]


def test_a_row_of_totals_is_no_new_row_unless_training_had_that_category(tmp_path):
    (path := tmp_path / "new.csv").write_text("plan,cost\nbasic,1\nbasic,2\nTotal,3\n")
    assert len(Encoder().fit({"plan": ["basic", "Total"], "cost": [1, 2]}).inputs(path)) == 3
    with pytest.raises(ValueError, match=r"line 4.*row of totals"):
        Encoder().fit({"cost": [1, 2]}).inputs(path)
