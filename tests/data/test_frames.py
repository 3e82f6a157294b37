import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from minigrad.data import to_array


def nullable_frame(columns):
    return pd.DataFrame(columns).convert_dtypes()


@pytest.mark.parametrize("make", [dict, pd.DataFrame, nullable_frame, pl.DataFrame])
def test_tables_become_arrays(make):
    table = make({"b": [1, None], "a": [0.5, 2.0], "c": [True, None]})
    np.testing.assert_array_equal(to_array(table), [[1, 0.5, 1], [np.nan, 2, np.nan]])
    with pytest.raises(ValueError, match="column 'kind' of x holds text, such as 'auk'"):
        to_array(make({"a": [1, 2], "kind": [None, "auk"]}), "x")


@pytest.mark.parametrize("make", [list, np.array, pd.Series, pl.Series])
def test_columns_keep_their_shape_and_dtype(make):
    np.testing.assert_array_equal(to_array(make([1, 2])), np.array([1, 2]), strict=True)
    with pytest.raises(ValueError, match="holds text"):
        to_array(make(["1", "2"]))


def test_arrays_are_not_copied():
    images = np.zeros((2, 3, 4), np.float32)
    assert to_array(images) is images


def test_malformed_tables():
    with pytest.raises(ValueError, match="equally long"):
        to_array({"a": [1], "b": [1, 2]})
    with pytest.raises(ValueError, match="same name"):
        to_array(pd.DataFrame([[1, 2]], columns=["a", "a"]))


def test_nothing_heavy_is_imported():
    code = "import sys, minigrad.data; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"pandas", "polars", "pyarrow", "requests", "rich", "charset_normalizer"} & set(modules.split())
